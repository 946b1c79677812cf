"""What any process that trains needs, whether it is a Ray Train worker or a Tune actor."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oxherd.config.schema import Config
from oxherd.errors import OxherdError


def set_up_process(config: Config, device: torch.device) -> None:
    torch.set_num_threads(config.threads or 1)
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
