"""Running the loop in this process, be it the caller's, a Ray Train worker or a Tune actor."""

import multiprocessing
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.process import BaseProcess

import cv2
import torch

from oxherd.errors import OxherdError
from oxherd.model.devices import cudnn_settings, keep_freed_memory, pick_device, release_gpu_memory
from oxherd.text import first_line
from oxherd.training.events import Event, Started
from oxherd.training.job import Job
from oxherd.training.loop import train
from oxherd.training.outcome import WORKER_DIED, Attempt, WorkerLost
from oxherd.training.state import State
from oxherd.training.world import World

SECONDS_FOR_AN_EXIT_CODE = 0.5
LASTING_GPU_ERRORS = {  # by CUDA's code. A restart would only meet them again
    209: f"torch {torch.__version__} was not built for this GPU. Install a build that is, or pass --device cpu.",
    222: f"The GPU's driver is too old for torch {torch.__version__}. Update it, or pass --device cpu.",
    710: "This is a bug. To see where, repeat the run with CUDA_LAUNCH_BLOCKING=1 and --cuda-graphs false.",
}


def train_alone(job: Job, stop: threading.Event) -> Attempt:
    """As the only worker."""
    return train_as(job, World(device=pick_device(job.placement.device)), lambda event: stop.is_set())


def train_as(job: Job, world: World, stops_after: Callable[[Event], bool]) -> Generator[Event, None, None]:
    """Failures that a restart may cure become `WorkerLost`. Any other would only recur."""
    others, loaders = set(multiprocessing.active_children()), set[BaseProcess]()
    try:
        with (
            tuned_process(job.placement.threads, world.device, job.config.precision),
            closing(train(State(job, world.device), world)) as loop,
        ):
            for event in loop:
                if isinstance(event, Started):
                    loaders = set(multiprocessing.active_children()) - others
                yield event
                if stops_after(event):
                    return
    except torch.OutOfMemoryError as error:
        raise OxherdError(
            f"The GPU ran out of memory. --optim.accumulate {2 * job.config.optim.accumulate} halves what a pass "
            "needs and keeps the batch; a smaller --image-size also helps."
        ) from error
    except torch.AcceleratorError as error:
        if advice := LASTING_GPU_ERRORS.get(getattr(error, "error_code", 0)):
            raise OxherdError(f"{first_line(error)}. {advice}") from error
        raise WorkerLost(f"A GPU failed: {first_line(error)}.") from error
    except (RuntimeError, OSError, EOFError) as error:  # torch has no type for a dead loader, or for a dead Gloo peer
        is_lost = isinstance(error, torch.distributed.DistError) or _a_loader_died(loaders)
        if is_lost or world.has_lost_a_peer():
            raise WorkerLost(f"{WORKER_DIED} Another saw: {first_line(error)}.") from error
        raise
    finally:
        release_gpu_memory()


def _a_loader_died(loaders: set[BaseProcess]) -> bool:
    """Its sockets close a moment before it has an exit code."""
    with suppress(RuntimeError):  # torch's handler of SIGCHLD raises one in the middle of the wait
        for loader in loaders:
            loader.join(SECONDS_FOR_AN_EXIT_CODE)
    return any(loader.exitcode for loader in loaders)


@contextmanager
def tuned_process(threads: int, device: torch.device, precision: str) -> Iterator[None]:
    """The process may be the caller's, so its settings are put back."""
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(threads)
    keep_freed_memory()
    try:
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as on_gpu:
            if device.type == "cuda":
                torch.cuda.set_device(device.index or 0)
                on_gpu.enter_context(cudnn_settings(allow_tf32=precision != "fp32", search=True))
            yield
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])
