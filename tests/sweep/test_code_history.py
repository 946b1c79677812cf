"""A sweep that is repeated with changed code."""

import csv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
from mlflow import MlflowClient

import oxherd
from oxherd.cluster.connect import connect
from oxherd.code_version import code_version
from oxherd.sweep.code_history import code_history, record_start
from oxherd.sweep.study import Study
from oxherd.sweep.summary import leaderboard_csv, other_code_lines
from oxherd.sweep.trial import Trial


@pytest.fixture
def become(monkeypatch):
    def become_release(release):
        monkeypatch.setattr(oxherd, "__version__", release)
        code_version.cache_clear()
        return code_version()

    yield become_release
    code_version.cache_clear()


def test_earlier_code_counts_for_a_trial_only_if_its_checkpoint_is_continued(become, make_job, tmp_path):
    sweep, job = SimpleNamespace(study=Study(f"{tmp_path}/study.db", {}, {}, 0, 1, 1)), make_job()

    def start_under(release):
        code = become(release)
        record_start(sweep, "trial-000", job)
        return code

    start_under("1")
    second = start_under("2")
    Path(job.checkpoints).mkdir(parents=True)
    Path(job.checkpoints, "step").touch()
    third, _ = start_under("3"), start_under("3")
    assert code_history(sweep) == {"trial-000": [second, third]}


def test_trials_are_named_by_the_code_that_ran_them():
    now, finished = code_version(), Trial(0, "finished", {}, {}, {1: 0.1}, 1, None)
    versions = [["a"], ["a"], ["a"], ["a", now], ["a"], [now], ["unknown"], []]
    trials = [replace(finished, number=number, code_versions=codes) for number, codes in enumerate(versions)]

    assert other_code_lines(trials)[:-1] == [
        "Trials 0 to 2 and 4 came from other code (a).",
        "Trial 3 came partly from other code (a).",
        "Trial 6 came from other code (unknown).",
    ]
    assert other_code_lines([trials[5], trials[7]]) == []
    rows = list(csv.DictReader(leaderboard_csv(trials[2:6], {}).splitlines()))
    assert [row["other_code"] for row in rows] == ["yes", "partly", "yes", "no"]
    assert rows[1]["code_version"] == f"a {now}"


@pytest.mark.slow
@pytest.mark.long
def test_a_confirmation_compares_only_reruns_of_one_code(become, shapes, tmp_path):
    settings = {"data": shapes.location, "weights": "none", "image_size": 64, "batch_size": 12, "epochs": 1}
    settings |= {"storage": tmp_path, "name": "x", "threads": 1, "concurrency": 1, "reduction": 1, "confirm": 1}
    with connect():
        old = become("1")
        first = oxherd.tune(**settings, trials=2)
        study = optuna.load_study(study_name="sweep", storage=f"sqlite:///{tmp_path}/tune/x/study.db")
        study.set_user_attr("trial-000-seed-1", {"val": -1.0})  # any leader gains much over this baseline

        new = become("2")
        repeated = oxherd.tune(**settings)
        extended = oxherd.tune(**settings, trials=3)

    assert "other code" not in first.summary
    assert [(gain.baseline_mean, gain.code_version) for gain in repeated.confirmation] == [(-1, old)]
    assert f"All the reruns on fresh seeds came from other code ({old})." in repeated.summary

    assert [trial.code_versions for trial in extended.trials] == [[old], [old], [new]]
    assert f"Trials 0 and 1 came from other code ({old})." in extended.summary and "reruns" not in extended.summary
    assert [gain.code_version for gain in extended.confirmation] == [new, new]
    assert all(gain.baseline_mean >= 0 for gain in extended.confirmation)
    reruns = MlflowClient(extended.tracking_uri).search_runs(["1"], "run_name LIKE '%-seed-%'")
    assert sorted((run.data.tags["code_version"], run.info.run_name[:9]) for run in reruns) == [
        *((old, f"trial-00{number}") for number in range(2)),
        *((new, f"trial-00{number}") for number in range(3)),
    ]
