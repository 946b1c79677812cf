import pytest

from oxherd import OxherdError
from oxherd.cluster.placement import Hardware, Node, place, place_trials, resized, why_gpus_are_idle, worker_resources
from oxherd.config.resolve import chosen_settings, resolve
from oxherd.config.sweep_options import SweepOptions
from oxherd.training.batch_size import auto_batch


def machines(*nodes):
    return Hardware([Node(*node) for node in nodes], *map(sum, zip(*nodes, strict=True)))


LAPTOP, SERVER, GPU_BOX, GPU_CLUSTER = (
    machines((2, 0)),
    machines((48, 0)),
    machines((48, 6)),
    machines((4, 0), (8, 1), (16, 1)),
)
AUTOSCALING = Hardware([Node(4, 0)], 68, 8, is_cluster=True)


def layout(config):
    return config.device, config.workers, config.threads, config.loader_processes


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


def test_idle_gpus_are_explained_with_a_batch_that_would_use_them():
    def reason(**settings):
        return why_gpus_are_idle(place(resolve(settings), GPU_BOX), GPU_BOX)

    assert reason().startswith("Using 2 of 6 GPUs") and "--batch-size 48" in reason()
    assert place(resolve({"batch_size": 48}), GPU_BOX).workers == 6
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
    automatic = auto_batch(resolve(settings | {"batch_size": "auto"}), 80, images, gigabytes * 10**9, gpus=6)
    config = place(resolve(settings | automatic), GPU_BOX)
    assert (config.batch_size, config.workers, config.optim.accumulate) == expected


def elastic(workers, **settings):
    return resolve(chosen_settings(None, {"workers": workers, **settings}))


def test_an_elastic_run_may_use_the_counts_that_divide_the_batch_and_a_lone_machine_caps_them():
    config = elastic("2:10", batch_size=24)
    assert place(config, AUTOSCALING).worker_counts() == [2, 3, 4, 6, 8]
    assert place(config, LAPTOP).worker_counts() == [2]
    with pytest.raises(OxherdError, match="Pass --workers N"):
        place_trials(config, SweepOptions(trials=2), GPU_BOX)


@pytest.mark.parametrize(("workers", "passes"), [(8, 1), (6, 2), (4, 2), (3, 4), (2, 4)])
def test_fewer_workers_keep_the_batch_and_never_take_a_larger_pass(workers, passes):
    smaller = resized(place(elastic("2:8", batch_size=24), AUTOSCALING), workers)
    assert (smaller.batch_size, smaller.workers, smaller.optim.accumulate) == (24, workers, passes)


@pytest.mark.parametrize(("workers", "images_in_a_pass"), [(6, 8), (4, 12), (3, 8), (2, 8)])
def test_fewer_workers_never_split_a_pass_to_under_eight_images(workers, images_in_a_pass):
    smaller = resized(place(elastic("2:6", batch_size=48), AUTOSCALING), workers)
    assert 48 // workers // smaller.optim.accumulate == images_in_a_pass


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
