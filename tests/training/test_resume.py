"""Whatever ends a run, continuing it gives the weights of an unbroken one. The kills here are real."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import pytest
import safetensors.torch
import torch

from oxherd import OxherdError
from oxherd.config.keys import as_settings
from oxherd.data.sampling.augment import Augmenter
from oxherd.model.folder import read_model_folder
from oxherd.storage.claim import claim
from oxherd.training import checkpoint
from oxherd.training.events import Notice, Saved, Started
from oxherd.training.run_record import RunRecord, open_record
from tests.training.runs import ALONE, after_step, in_workers, of_kind, run

pytestmark = pytest.mark.slow

# Nine steps, evaluated after each three. Mosaic ends with step 5.
SETTINGS = {"epochs": 3, "augment.plain_epochs": 1.5, "optim.ema_decay": 0.9, "checkpoint_minutes": 1e-9}


@pytest.fixture(scope="module")
def unbroken_runs():
    return {}


@pytest.fixture
def assert_ends_as_if_unbroken(unbroken_runs, tmp_path_factory):
    def check(job):
        key = job.config.model_dump_json()
        if key not in unbroken_runs:
            unbroken_runs[key] = run(replace(job, folder=str(tmp_path_factory.mktemp("unbroken"))))[0]
        (resumed, events), unbroken = run(job), unbroken_runs[key]

        torch.testing.assert_close(resumed.tensors(), unbroken.tensors(), rtol=0, atol=0)
        best, unbroken_best = read_model_folder(job.best), read_model_folder(unbroken.job.best)
        torch.testing.assert_close(best.tensors, unbroken_best.tensors, rtol=0, atol=0)
        assert best.info == unbroken_best.info
        assert [(type(event), event.step) for event in resumed.history] == [(type(e), e.step) for e in unbroken.history]
        return events

    return check


def killed(work, *arguments):
    process = get_context("forkserver").Process(target=work, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def die_after(job, step):
    torch.set_num_threads(1)
    run(job, until=lambda event: after_step(step)(event) and os.kill(os.getpid(), signal.SIGKILL))


def die_writing(job, file):
    def put_in_place(partial, target, real_replace=Path.replace):
        if file in str(target):
            os.truncate(partial, partial.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return real_replace(partial, target)

    Path.replace = put_in_place
    die_after(job, None)


def stored(job):
    return sorted(Path(job.checkpoints).iterdir())


def first_step(events):
    return of_kind(events, Started)[0].step


@pytest.mark.parametrize(
    "settings", [{}, {"recipe": "paper", "augment.multiscale_up": 1}, {"optim.name": "adamw"}], ids=str
)
def test_stopping_within_an_epoch_loses_no_step(make_job, assert_ends_as_if_unbroken, settings):
    job = make_job(**SETTINGS | settings | {"checkpoint_minutes": 99})
    run(job, until=after_step(4))
    assert first_step(assert_ends_as_if_unbroken(job)) == 4


@pytest.mark.parametrize(
    ("saved_step", "killed_step"),
    [pytest.param(3, 5, marks=pytest.mark.long), (4, 6), pytest.param(6, 8, marks=pytest.mark.long)],
    ids=["before", "across", "after"],
)
def test_a_kill_around_the_end_of_mosaic(make_job, assert_ends_as_if_unbroken, saved_step, killed_step):
    job = make_job(**SETTINGS)
    run(job, until=after_step(saved_step))
    killed(die_after, replace(job, config=job.config.model_copy(update={"checkpoint_minutes": 99})), killed_step)
    assert first_step(assert_ends_as_if_unbroken(job)) == saved_step


@pytest.mark.parametrize("file", ["step-00000009", "best/model.safetensors", "best/model.json"])
def test_a_kill_in_the_middle_of_a_save(make_job, assert_ends_as_if_unbroken, file):
    job = make_job(**SETTINGS)
    run(job, until=after_step(8))
    killed(die_writing, job, file)
    assert list(Path(job.folder).rglob("*.partial"))
    assert first_step(assert_ends_as_if_unbroken(job)) == (8 if file.startswith("step") else 9)


@pytest.mark.parametrize("damage", ["one bit", pytest.param("cut short", marks=pytest.mark.long), "empty"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(make_job, assert_ends_as_if_unbroken, damage):
    job = make_job(**SETTINGS)
    run(job, until=after_step(7))
    before, newest = stored(job)
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes({"one bit": content, "cut short": newest.read_bytes()[:-1], "empty": b""}[damage])

    events = assert_ends_as_if_unbroken(job)
    assert f"step-{first_step(events):08}" in before.name and newest.name in of_kind(events, Notice)[0].text


def test_when_every_checkpoint_is_damaged_nothing_is_overwritten(make_job):
    job = make_job()
    run(job)
    for path in stored(job):
        path.write_bytes(b"")
    with pytest.raises(OxherdError, match=r"Every checkpoint .* is damaged.*--weights"):
        run(job)
    assert read_model_folder(job.best).info.step > 0


def test_a_checkpoint_holds_the_whole_state_and_a_newer_format_is_refused(make_job, monkeypatch):
    job = replace(make_job(**SETTINGS | {"epochs": 1}), lineage={"run_id": "abc"})
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        run(job)
    saved = safetensors.torch.load_file(stored(job)[-1])
    record = json.loads(saved.pop("record").numpy().tobytes())
    assert {key.partition("/")[0] for key in saved} == {"network", "average", "optimizer", "step"}
    assert (record["run_id"], record["progress"]["steps"]) == ("abc", 3) and "step/loss_scale" in saved
    with pytest.raises(OxherdError, match="newer Oxherd"):
        run(job)


def test_the_timer_saves_within_an_epoch_and_two_checkpoints_are_kept(make_job):
    job = make_job(checkpoint_minutes=1e-9)
    saved = [event.step for event in of_kind(run(job)[1], Saved)]
    assert saved[0] == 1 and [int(path.name.split("-")[1]) for path in stored(job)] == saved[-2:]


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_a_clear_error_and_the_last_checkpoint_survives(make_job, assert_ends_as_if_unbroken, tmp_path):
    job, ballast = make_job("disk/run", **SETTINGS), tmp_path / "disk" / "ballast"
    with small_disk(tmp_path / "disk", 64):
        run(job, until=after_step(4))
        ballast.write_bytes(bytes(os.statvfs(job.folder).f_bavail * 4096 - 2**20))
        with pytest.raises(OxherdError, match=r"Cannot write .*No space left on device\. Free some space"):
            run(job)
        assert not list(Path(job.folder).rglob("*.partial"))
        ballast.unlink()
        assert first_step(assert_ends_as_if_unbroken(job)) == 4


def trained_samples(job, world=ALONE, until_step=None):
    """Each sample that this worker draws: its position, and its pixels' sum."""
    samples, real_draw = [], Augmenter.draw

    def draw(self, position, plain, canvas):
        labels = real_draw(self, position, plain, canvas)
        samples.append((position, int(canvas.sum())))
        return labels

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Augmenter, "draw", draw)
        run(job, world, until=after_step(until_step))
    return samples


def test_resuming_on_another_worker_count_sees_exactly_the_remaining_samples(make_job, tmp_path):
    everything = trained_samples(make_job("unbroken"))
    grown, shrunk = make_job("grown"), make_job("shrunk")
    first_on_one = trained_samples(grown, until_step=2)
    calls = {"rest": (trained_samples, grown, {}), "first": (trained_samples, shrunk, {"until_step": 2})}
    ranks = in_workers(2, tmp_path, calls)
    first_on_two, rest_on_two = (sorted(ranks[0][name] + ranks[1][name]) for name in ("first", "rest"))

    assert len(everything) == 48
    assert first_on_one == first_on_two == everything[:16]
    assert trained_samples(shrunk) == rest_on_two == everything[16:]


def final_tensors(job, world, until_step=None):
    state, _ = run(job, world, until=after_step(until_step))
    return state.tensors()


@pytest.mark.long
def test_three_workers_resume_exactly_though_their_sums_depend_on_order(make_job, tmp_path):
    unbroken, broken = (make_job(name, batch_size=6, epochs=1) for name in ("unbroken", "broken"))
    calls = {
        "unbroken": (final_tensors, unbroken, {}),
        "stopped": (final_tensors, broken, {"until_step": 2}),
        "resumed": (final_tensors, broken, {}),
    }
    leader = in_workers(3, tmp_path, calls)[0]
    torch.testing.assert_close(leader["resumed"], leader["unbroken"], rtol=0, atol=0)


def test_a_name_is_refused_while_in_use_or_for_other_settings_or_data(make_job):
    job = make_job()
    with claim(job.folder), pytest.raises(OxherdError, match="another process"), claim(job.folder):
        pass
    with claim(job.folder):
        open_record(job.folder, as_settings(job.config), "data").save(job.folder)
    moved = as_settings(make_job(workers=2, register="x", outage_minutes=1, **{"dataset.cache_gb": 1}).config)
    assert open_record(job.folder, moved, "data").settings == as_settings(job.config)
    with pytest.raises(OxherdError, match="dataset's content changed; seed was 0 and is now 3"):
        open_record(job.folder, as_settings(make_job(seed=3).config), "other data")


@pytest.mark.parametrize(("version", "message"), [(1, "older format"), (4, "newer Oxherd")])
def test_a_run_folder_of_another_format_is_never_overwritten(tmp_path, version, message):
    RunRecord(format_version=version, settings={}, fingerprint="data").save(str(tmp_path))
    with pytest.raises(OxherdError, match=message):
        open_record(str(tmp_path), {}, "data")
