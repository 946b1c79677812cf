import pytest

from oxherd import OxherdError
from oxherd.cluster.placement import Hardware, Node, place, place_trials, worker_resources
from oxherd.config.resolve import resolve
from oxherd.config.sweep import SweepOptions


def machines(*nodes):
    return Hardware([Node(*node) for node in nodes], *map(sum, zip(*nodes, strict=True)))


LAPTOP, SERVER, GPU_BOX, GPU_CLUSTER = (
    machines((2, 0)),
    machines((48, 0)),
    machines((48, 6)),
    machines((4, 0), (8, 1), (16, 1)),
)
AUTOSCALING = Hardware([Node(4, 0)], 68, 8)


def layout(config):
    return config.device, config.workers, config.threads, config.loader_processes


@pytest.mark.parametrize(
    ("available", "settings", "expected"),
    [
        (LAPTOP, {}, ("cpu", 1, 2, 0)),
        (LAPTOP, {"workers": 2}, ("cpu", 2, 1, 0)),
        (LAPTOP, {"data": "s3://bucket/data"}, ("cpu", 1, 2, 1)),
        (SERVER, {"workers": 4}, ("cpu", 4, 10, 2)),
        (GPU_BOX, {}, ("cuda", 4, 1, 7)),  # six GPUs do not divide a batch of 16
        (GPU_BOX, {"device": "cpu", "threads": 3}, ("cpu", 1, 3, 0)),
        (GPU_CLUSTER, {}, ("cuda", 2, 1, 7)),
        (AUTOSCALING, {"workers": 8}, ("cuda", 8, 1, 3)),
    ],
)
def test_a_run_is_fitted_to_the_hardware(available, settings, expected):
    assert layout(place(resolve(settings), available)) == expected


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
    sweep = SweepOptions(**options)
    config, fitted = place_trials(resolve(settings), sweep, available)
    assert (layout(config), fitted) == (expected, concurrency)
    reserved = worker_resources(config, available.nodes, sweep.gpus_per_trial)
    assert reserved["CPU"] * config.workers * fitted <= available.most_cpus
    assert reserved["GPU"] * config.workers * fitted == available.most_gpus


@pytest.mark.parametrize(
    ("available", "settings", "options", "message"),
    [
        (LAPTOP, {"workers": 4}, {}, "2 CPU core"),
        (LAPTOP, {}, {"concurrency": 3}, "Lower --workers x --concurrency"),
        (LAPTOP, {"device": "cuda"}, {}, "0 GPU.*--device cpu"),
        (LAPTOP, {}, {"gpus_per_trial": 0.5}, "no GPU"),
        (GPU_BOX, {"workers": 2}, {"gpus_per_trial": 0.5}, "a GPU to itself"),
        (AUTOSCALING, {"workers": 16}, {}, "8 GPU"),
    ],
)
def test_what_can_never_fit_is_refused(available, settings, options, message):
    with pytest.raises(OxherdError, match=message):
        place_trials(resolve(settings), SweepOptions(**options), available)
