"""What any process that trains needs, whether it is a Ray Train worker or a Tune actor."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.training import run_record
from oxherd.training.job import Job


def set_up_process(job: Job, device: torch.device) -> None:
    if not any((folder / run_record.FILE).exists() for folder in (job.folder, *job.folder.parents)):
        raise OxherdError(
            f"The node {socket.gethostname()} cannot see {job.folder}, so its checkpoints would be lost. "
            "Pass --storage with a folder that every node mounts at the same path."
        )
    torch.set_num_threads(job.config.threads or 1)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.benchmark = True


@contextmanager
def explaining_memory_errors(config: Config) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OxherdError(
            f"The GPU ran out of memory. --optim.accumulate {2 * config.optim.accumulate} halves what a pass needs "
            "and keeps the batch; a smaller --image-size also helps."
        ) from error
    except RuntimeError as error:
        if "shared memory" not in str(error):
            raise
        raise OxherdError(
            "The loader ran out of shared memory. Enlarge /dev/shm (Docker: --shm-size) or lower --loader-processes."
        ) from error
