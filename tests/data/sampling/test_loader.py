import pytest
import torch

from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.loader import load_batches
from oxherd.data.sampling.order import SampleOrder
from oxherd_models.boxes import PADDING


def samples_by_step(job, workers, processes=0):
    config, split = job.config, job.dataset.split("train")
    schedule, steps = job.schedule, {}
    for rank in range(workers):
        requests = [
            (step, request) for step in range(schedule.steps) for request in schedule.requests(step, rank, workers)
        ]
        augmenter = Augmenter(SampleOrder(split, config.seed), config.augment, config.seed, config.image_size)
        batches = load_batches(
            augmenter, [request for _, request in requests], processes, schedule.largest_request(workers)
        )
        for (step, _), batch in zip(requests, batches, strict=True):
            assert (batch.images.dtype, batch.boxes.dtype) == (torch.uint8, torch.float32)
            for image, boxes, labels in zip(*batch, strict=True):
                real = labels != PADDING
                steps.setdefault(step, []).append(
                    (image.numpy().tobytes(), boxes[real].tolist(), labels[real].tolist())
                )
    return steps


@pytest.mark.parametrize(("workers", "processes", "accumulate"), [(2, 0, 1), (4, 0, 1), (1, 2, 1), (2, 1, 2)])
def test_samples_are_identical_however_the_work_is_divided(make_job, workers, processes, accumulate):
    settings = {"recipe": "paper", "model": "s", "epochs": 5}  # every augmentation, multi-scale, and a plain phase
    divided = samples_by_step(make_job(optim={"accumulate": accumulate}, **settings), workers, processes)
    assert divided == samples_by_step(make_job(**settings), workers=1)
    assert len({sample[0] for step in divided.values() for sample in step}) > 100


def test_the_seed_changes_the_samples(make_job):
    assert samples_by_step(make_job(seed=1), 1) != samples_by_step(make_job(seed=2), 1)
