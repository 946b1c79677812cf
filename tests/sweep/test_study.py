import optuna
import pytest

from oxherd.config.keys import as_settings
from oxherd.config.schema import Config
from oxherd.config.space import Range
from oxherd.sweep.importance import importances
from oxherd.sweep.study import Study
from oxherd.sweep.trial import BASELINE

SPACE = {"x": Range("uniform", (0.0, 1.0)), "n": Range("int", (8, 32), 8), "rule": Range("choice", ("a", "b"))}
UNCHANGED = as_settings(Config()) | {"x": 0.5, "n": 4, "rule": "c"}


@pytest.fixture
def reopen(tmp_path):
    studies = []

    def save_and_open_again(reduction=3):
        if studies:
            studies[-1].save()
        studies.append(Study(f"{tmp_path}/study.db", SPACE, UNCHANGED, 0, 1, reduction))
        return studies[-1]

    return save_and_open_again


def test_a_reopened_study_keeps_each_trials_values_and_never_draws_them_again(reopen):
    drawn = []
    for _ in range(4):
        study = reopen()
        drawn.append(study.params(study.add_trial()))
    assert [reopen().params(number) for number in range(5)] == [{}, *drawn]
    assert len({params["x"] for params in drawn}) == 4
    assert all(value in SPACE[key] for params in drawn for key, value in params.items())


def test_rungs_survive_a_restart_and_the_baseline_survives_everything(reopen):
    study = reopen()
    assert study.survives(study.add_trial(), 1, 0.5)
    study = reopen()
    assert not study.survives(study.add_trial(), 1, 0.4)
    assert study.survives(study.add_trial(), 1, 0.6)
    assert study.survives(BASELINE, 1, 0.0)
    unpruned = reopen(reduction=1)
    assert unpruned.survives(unpruned.add_trial(), 1, 0.0)


def test_the_best_challenger_goes_on_even_behind_the_baseline(reopen):
    study = reopen()
    study.survives(BASELINE, 1, 0.9)
    assert [study.survives(study.add_trial(), 1, fitness) for fitness in (0.2, 0.1, 0.3)] == [True, False, True]


def test_the_search_homes_in_and_importance_finds_the_setting_that_matters(reopen):
    study = reopen()
    assert importances(SPACE, study.trials()) == {}
    for _ in range(30):
        number = study.add_trial()
        survives = study.survives(number, 1, 1 - abs(study.params(number)["x"] - 0.8))
        study.end(number, "finished" if survives else "pruned")
    errors = [abs(trial.params["x"] - 0.8) for trial in study.trials()[1:]]
    assert sum(errors[-8:]) < 0.6 * sum(errors[:8])
    assert {"random", "nearby", "TPE"} <= {trial.origin for trial in study.trials()}
    assert next(iter(importances(SPACE, study.trials()))) == "x"


def test_optuna_opens_the_study_and_sees_true_states(reopen, tmp_path):
    study = reopen()
    study.survives(BASELINE, 1, 0.3)
    study.end(BASELINE, "finished")
    for state in ("pruned", "failed"):
        study.end(study.add_trial(), state)
    study.save()
    opened = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db")
    assert [trial.state.name for trial in opened.trials] == ["COMPLETE", "PRUNED", "FAIL"]
    assert opened.best_value == 0.3
