"""What any process that trains needs, whether it is a Ray Train worker or a Tune actor."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oxherd.cluster.visibility import require_visible, sights_of
from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.storage.retries import waiting_out_outages
from oxherd.training.acceleration import tune_process
from oxherd.training.job import Job

# In the messages of plain RuntimeErrors, when another worker or a loader process has died.
SIGNS_OF_A_LOSS = ("gloo", "NCCL", "DataLoader worker (pid")
WORKER_DIED = "A worker was lost, most often with its node or from a lack of memory."


class WorkerLost(OxherdError):
    """A failure that starting again from the last checkpoint may cure."""


def set_up_process(job: Job, device: torch.device) -> None:
    with waiting_out_outages(job.config.outage_minutes):
        require_visible(sights_of(job.dataset, job.record_file))
    tune_process(job.config, device)


@contextmanager
def explaining_failures(config: Config) -> Iterator[None]:
    """Whatever is not turned into WorkerLost would only recur, and ends the run."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OxherdError(
            f"The GPU ran out of memory. --optim.accumulate {2 * config.optim.accumulate} halves what a pass needs "
            "and keeps the batch; a smaller --image-size also helps."
        ) from error
    except torch.AcceleratorError as error:
        raise WorkerLost(f"A GPU failed: {str(error).splitlines()[0]}.") from error
    except RuntimeError as error:
        if "shared memory" in str(error):
            raise OxherdError("A worker ran out of shared memory. Enlarge /dev/shm (Docker: --shm-size).") from error
        if isinstance(error, torch.distributed.DistError) or any(sign in str(error) for sign in SIGNS_OF_A_LOSS):
            raise WorkerLost(f"{WORKER_DIED} Another saw: {str(error).splitlines()[0][:300].rstrip('.')}.") from error
        raise
