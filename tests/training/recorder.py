"""What a CUDA graph does, on a CPU: it repeats the recorded operations with the same numbers, and runs no Python."""

from contextlib import nullcontext
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


class CpuRecorder(TorchDispatchMode):
    preparing = nullcontext

    def __init__(self):
        super().__init__()
        self.recordings = self.replays = 0

    def record(self, work):
        self.recordings += 1
        self._calls = []
        with self:
            result = work()
        return [partial(self._replay, self._calls, result)], result

    def leave_out(self, action):
        with _disable_current_modes():
            action()
        self._calls.append((action, (), {}, None))

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in operation.tags:
            raise RuntimeError(f"{operation} reads a value")
        outputs = operation(*args, **kwargs or {})
        if operation.namespace == "aten":
            self._calls.append((operation, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def _replay(self, calls, result):
        self.replays += 1
        latest = {}  # by the id of each tensor that the recording made. The others are inputs, or the state
        for operation, args, kwargs, recorded in calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda old: latest.get(id(old), old), (args, kwargs))
            latest.update(zip(map(id, tree_leaves(recorded)), tree_leaves(operation(*args, **kwargs)), strict=True))
        result.copy_(latest[id(result)])
