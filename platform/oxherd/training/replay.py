"""A step is some 2,000 operations, which Python launches more slowly than a GPU runs them. So it is recorded.

There is one recording for each shape of batch. Each is checked against an ordinary step before it is used.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from oxherd.data.sampling.loader import Batch
from oxherd.text import first_line
from oxherd.training.cuda_graphs import Action, CudaRecorder
from oxherd.training.state import State

Step = Callable[[Sequence[Batch]], Tensor]

# As a share of what the step changes. Some kernels add in no fixed order, so two ordinary steps differ too.
MOST_DIFFERENCE = 0.1


class _Recording(NamedTuple):
    actions: list[Action]
    totals: Tensor

    def replay(self) -> Tensor:
        for action in self.actions:
            action()
        return self.totals.clone()


class _Differs(Exception):
    pass


class Replays:
    def __init__(self, state: State, recorder: CudaRecorder, tell: Callable[[str], None]) -> None:
        self._state, self._recorder, self._tell = state, recorder, tell
        self._recordings: dict[Hashable, _Recording] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        self._has_given_up = self._is_checking = self._is_recording = False

    def run(self, step: Step, batches: Sequence[Batch], variant: Hashable) -> Tensor:
        """`variant` is whatever decides the step's operations, apart from the shapes."""
        if self._has_given_up:
            return step(batches)
        inputs = [
            Batch(*(self._at_fixed_address((number, name), tensor) for name, tensor in batch._asdict().items()))
            for number, batch in enumerate(batches)
        ]
        key = variant, *(tensor.shape for batch in batches for tensor in batch)
        if key not in self._recordings:
            self._try_to_record(key, functools.partial(step, inputs))
        return self._recordings[key].replay() if key in self._recordings else step(batches)

    def all_reduce(self, tensor: Tensor) -> None:
        """It stays outside the graphs, and a check skips it. So each worker records, or gives up, by itself."""
        buffer = self._at_fixed_address("shared", tensor)

        def exchange() -> None:
            if not self._is_checking:
                distributed.all_reduce(buffer)

        if self._is_recording:
            self._recorder.leave_out(exchange)
        else:
            exchange()
        tensor.copy_(buffer)

    def close(self) -> None:
        self._recordings.clear()
        self._buffers.clear()

    def _at_fixed_address(self, name: Hashable, tensor: Tensor) -> Tensor:
        if (key := (name, tensor.shape, tensor.dtype)) not in self._buffers:
            self._buffers[key] = torch.empty_like(tensor)
        return self._buffers[key].copy_(tensor)

    def _try_to_record(self, key: Hashable, step: Callable[[], Tensor]) -> None:
        """Leaves the state as it was."""
        live = self._state.tensors()
        before = {name: tensor.clone() for name, tensor in live.items()}

        @contextmanager
        def undone() -> Iterator[None]:
            try:
                yield
            finally:
                torch._foreach_copy_(list(live.values()), list(before.values()))

        def changes(work: Callable[[], Tensor]) -> dict[str, Tensor]:
            with undone():
                return {"loss": work()} | changes_by_kind(live, before)

        self._is_checking = True
        try:
            with self._recorder.preparing():
                expected = changes(step)
                if expected["loss"].any():  # a skipped step, as fp16 has at first, would prove nothing
                    with undone():
                        recording = self._record(step)
                    _require_agreement(expected, changes(recording.replay), _sizes_by_kind(before))
                    self._recordings[key] = recording
        except torch.OutOfMemoryError:
            self._give_up("they need too much of the GPU's memory")
        except _Differs as error:
            self._give_up(str(error))
        finally:
            self._is_checking = False

    def _record(self, step: Callable[[], Tensor]) -> _Recording:
        self._is_recording = True
        try:
            return _Recording(*self._recorder.record(step))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # the same step has just run, so the fault lies in recording it
            raise _Differs(f"one could not be recorded ({first_line(error)})") from error
        finally:
            self._is_recording = False

    def _give_up(self, reason: str) -> None:
        self._has_given_up = True
        self.close()
        self._tell(f"Training goes on without CUDA graphs, which may be slower: {reason}.")


def _by_kind(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Such as all of the network's `running_mean`s, end to end. Large numbers of one kind would hide another's."""
    members = defaultdict(list)
    for name, tensor in tensors.items():
        part, _, path = name.partition("/")
        members[f"{part}/{path.rpartition('.')[2]}"].append(tensor.flatten())
    return {kind: torch.cat(parts).float() for kind, parts in members.items()}


def changes_by_kind(after: dict[str, Tensor], before: dict[str, Tensor]) -> dict[str, Tensor]:
    start = _by_kind(before)
    return {kind: values.sub_(start[kind]) for kind, values in _by_kind(after).items()}


def _sizes_by_kind(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {kind: values.norm() for kind, values in _by_kind(tensors).items()}


def _require_agreement(expected: dict[str, Tensor], actual: dict[str, Tensor], sizes: dict[str, Tensor]) -> None:
    for kind, change in expected.items():
        rounding = torch.finfo(torch.float32).eps * sizes.get(kind, 0)  # at a tiny rate, that is all of the change
        if not (actual[kind] - change).norm() <= MOST_DIFFERENCE * change.norm() + rounding:
            raise _Differs(f"one gave another result than an ordinary step, for {kind}")
