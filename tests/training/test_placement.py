from dataclasses import replace

import pytest

from oxherd import OxherdError
from oxherd.config.resolve import checked, chosen_settings
from oxherd.config.sweep_options import SweepOptions
from oxherd.training.batch_size import auto_batch
from oxherd.training.placement import Hardware, Node, place, place_trials, why_gpus_are_idle

LAPTOP, SERVER, GPU_BOX = Hardware([Node(2, 0)]), Hardware([Node(48, 0)]), Hardware([Node(48, 6)])
GPU_CLUSTER = Hardware([Node(4, 0), Node(8, 1), Node(16, 1)], may_grow=True)


def layout(placement):
    return placement.device, placement.workers, placement.threads, placement.loader_processes


@pytest.mark.parametrize(
    ("available", "settings", "expected"),
    [
        (LAPTOP, {}, ("cpu", 1, 2, 0)),
        (LAPTOP, {"workers": 2}, ("cpu", 2, 1, 0)),
        (LAPTOP, {"data": "s3://bucket/data"}, ("cpu", 1, 2, 1)),
        (SERVER, {"workers": 4}, ("cpu", 4, 10, 2)),
        (GPU_BOX, {}, ("cuda", 2, 1, 7)),  # 8 images each
        (GPU_BOX, {"optim.accumulate": 2}, ("cuda", 2, 1, 7)),
        (GPU_BOX, {"batch_size": 4}, ("cuda", 1, 1, 7)),
        (GPU_BOX, {"batch_size": 64}, ("cuda", 4, 1, 7)),  # six GPUs do not divide it
        (GPU_BOX, {"device": "cpu", "threads": 3}, ("cpu", 1, 3, 0)),
        (GPU_CLUSTER, {}, ("cuda", 2, 1, 7)),
        (GPU_CLUSTER, {"workers": 8}, ("cuda", 8, 1, 7)),
    ],
)
def test_a_run_is_fitted_to_the_hardware(available, settings, expected):
    assert layout(place(checked(settings), available)) == expected


@pytest.mark.parametrize(
    ("available", "settings", "options", "expected", "concurrency"),
    [
        (LAPTOP, {}, {}, ("cpu", 1, 1, 0), 2),
        (LAPTOP, {"workers": 2}, {}, ("cpu", 2, 1, 0), 1),
        (LAPTOP, {"threads": 2}, {}, ("cpu", 1, 2, 0), 1),
        (SERVER, {}, {}, ("cpu", 1, 10, 2), 4),
        (GPU_BOX, {"workers": 2}, {}, ("cuda", 2, 1, 7), 3),
        (GPU_BOX, {}, {"gpus_per_trial": 0.5}, ("cuda", 1, 1, 3), 12),
    ],
)
def test_as_many_trials_run_as_fit_and_what_they_reserve_exists(available, settings, options, expected, concurrency):
    placement, fitted = place_trials(checked(settings), SweepOptions(**options), available)
    assert (layout(placement), fitted) == (expected, concurrency)
    assert placement.resources["CPU"] * placement.workers * fitted <= available.cpus
    assert placement.resources.get("GPU", 0) * placement.workers * fitted == available.gpus


@pytest.mark.parametrize(
    ("available", "settings", "options", "message"),
    [
        (LAPTOP, {"workers": 4}, {}, "2 CPU core"),
        (LAPTOP, {}, {"concurrency": 3}, "Lower --workers x --concurrency"),
        (LAPTOP, {"device": "cuda"}, {}, "0 GPU.*--device cpu"),
        (LAPTOP, {}, {"gpus_per_trial": 0.5}, "no GPU"),
        (GPU_BOX, {"workers": 2}, {"gpus_per_trial": 0.5}, "a GPU to itself"),
        (GPU_BOX, {"workers": 16}, {}, "6 GPU"),
    ],
)
def test_what_can_never_fit_is_refused(available, settings, options, message):
    with pytest.raises(OxherdError, match=message):
        place_trials(checked(settings), SweepOptions(**options), available)


def test_idle_gpus_are_explained_with_a_batch_that_would_use_them():
    def reason(**settings):
        return why_gpus_are_idle(checked(settings), place(checked(settings), GPU_BOX), GPU_BOX)

    assert reason().startswith("Using 2 of 6 GPUs") and "--batch-size 48" in reason()
    assert place(checked({"batch_size": 48}), GPU_BOX).workers == 6
    assert reason(batch_size=48) is reason(workers=1) is reason(device="cpu") is None


@pytest.mark.parametrize(
    ("settings", "images", "gigabytes", "expected"),
    [
        ({"model": "s"}, 200, 80, (16, 2, 1)),
        ({"model": "s"}, 1300, 80, (24, 3, 1)),
        ({"model": "s"}, 100_000, 80, (384, 6, 1)),
        ({"model": "x"}, 100_000, 8, (48, 6, 4)),  # a GPU holds two images
    ],
)
def test_the_automatic_batch_gives_each_gpu_eight_images_in_passes_that_fit(settings, images, gigabytes, expected):
    automatic = auto_batch(checked(settings | {"batch_size": "auto"}), 80, images, gigabytes * 10**9, gpus=6)
    config = checked(settings | automatic)
    assert (config.batch_size, place(config, GPU_BOX).workers, config.optim.accumulate) == expected


def elastic(workers, **settings):
    return checked(chosen_settings(None, {"workers": workers, **settings}))


def test_an_elastic_run_may_use_the_counts_that_divide_the_batch_and_a_lone_machine_caps_them():
    config = elastic("2:10", batch_size=24)
    assert place(config, GPU_CLUSTER).counts == (2, 3, 4, 6, 8)
    assert place(config, LAPTOP).counts == (2,)
    with pytest.raises(OxherdError, match="Pass --workers N"):
        place_trials(config, SweepOptions(trials=2), GPU_BOX)


@pytest.mark.parametrize(("workers", "passes"), [(8, 1), (6, 2), (4, 2), (3, 4), (2, 4)])
def test_fewer_workers_keep_the_batch_and_never_take_a_larger_pass(workers, passes):
    config = elastic("2:8", batch_size=24)
    assert replace(place(config, GPU_CLUSTER), workers=workers).passes(config) == passes


@pytest.mark.parametrize(("workers", "images_in_a_pass"), [(6, 8), (4, 12), (3, 8), (2, 8)])
def test_fewer_workers_never_split_a_pass_to_under_eight_images(workers, images_in_a_pass):
    config = elastic("2:6", batch_size=48)
    assert 48 // workers // replace(place(config, GPU_CLUSTER), workers=workers).passes(config) == images_in_a_pass


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        ("4:2", "MIN:MAX"),
        ("5:7", "any of 5 to 7 workers"),
        ("0:2", "min_workers cannot be"),
        ("1:", "workers cannot be"),
    ],
)
def test_a_range_of_workers_that_cannot_work_is_refused(workers, message):
    with pytest.raises(OxherdError, match=message):
        elastic(workers)
