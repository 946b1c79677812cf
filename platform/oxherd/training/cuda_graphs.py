"""Recording a GPU's work once, and launching all of it again with one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

# Graphs keep their memory for themselves, and an evaluation or the first step of a new shape needs as much again.
MOST_OF_THE_MEMORY = 0.45

Action = Callable[[], object]


class CudaRecorder:
    """Its graphs share their memory, so the result of one lasts only until the next is replayed."""

    def __init__(self, device: torch.device, gpu_share: float) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._most_bytes = MOST_OF_THE_MEMORY * gpu_share * torch.cuda.get_device_properties(device).total_memory
        self._actions: list[Action] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """CUDA records only on a side stream, and its libraries must have run there before."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)

    def record(self, work: Callable[[], Tensor]) -> tuple[list[Action], Tensor]:
        """What repeats the work when it is called in order, and the tensor that then holds the result."""
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        self._begin()
        try:
            result = work()
        finally:
            self._end()
            actions, self._actions = self._actions, []
        if torch.cuda.memory_reserved(self._device) > self._most_bytes:
            raise torch.OutOfMemoryError
        return actions, result

    def leave_out(self, action: Action) -> None:
        """Ends the graph here and begins another, so that the action runs between their replays."""
        self._end()
        self._actions.append(action)
        self._begin()

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")  # NCCL's watchdog also calls CUDA

    def _end(self) -> None:
        assert self._graph
        graph, self._graph = self._graph, None
        try:
            graph.capture_end()
        except RuntimeError:
            with suppress(RuntimeError):  # torch 2.11 would go on as if it were recording, and never free its cache
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
                torch._C._cuda_releasePool(torch.cuda.current_device(), self._pool)
            raise
        self._actions.append(graph.replay)
