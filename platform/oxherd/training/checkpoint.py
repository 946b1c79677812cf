"""A checkpoint is one file with the whole training state, named after its step and its own SHA-256."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from oxherd.errors import OxherdError
from oxherd.model.folder import to_safetensors
from oxherd.storage import locations
from oxherd.training.events import Measured
from oxherd.training.flat import copied_to_host
from oxherd.training.job import BEST, CHECKPOINTS, Job
from oxherd.training.state import Progress, State

FORMAT_VERSION = 1
RECORD = "record"  # the one tensor that is not a part of the state: JSON, as bytes

_NAME = re.compile(r"step-(?P<step>\d+)-(?P<digest>[0-9a-f]{16})\.safetensors")
_HISTORY = TypeAdapter(list[Measured])


@dataclass(frozen=True)
class Snapshot:
    """A copy of the state in the host's memory, which training cannot disturb."""

    tensors: dict[str, Tensor]
    progress: dict[str, float]
    history: list[Measured]

    @classmethod
    def of(cls, state: State) -> "Snapshot":
        return cls(copied_to_host(state.tensors()), asdict(state.progress), list(state.history))

    def encode(self, lineage: dict[str, str]) -> bytes:
        record = {"progress": self.progress, "history": _HISTORY.dump_python(self.history), **lineage}
        text = bytearray(json.dumps(record | {"format_version": FORMAT_VERSION}), "ascii")
        return to_safetensors(self.tensors | {RECORD: torch.frombuffer(text, dtype=torch.uint8)})


def write_checkpoint(job: Job, step: int, content: bytes, previous_step: int) -> None:
    """Keeps the one before it, which is known to be whole, and removes what is older, even half-written."""
    locations.write(f"{job.checkpoints}/step-{step:08}-{_digest(content)}.safetensors", content)
    for name in locations.contents_of(job.checkpoints):
        if (parts := _NAME.match(name)) and int(parts["step"]) < previous_step:
            locations.remove(f"{job.checkpoints}/{name}")


def read_checkpoint(run_folder: str) -> tuple[bytes | None, list[str]]:
    """The newest whole checkpoint, if the run has one yet, and the names of the damaged ones that are newer."""
    folder = f"{run_folder}/{CHECKPOINTS}"
    found = [parts for name in locations.contents_of(folder) if (parts := _NAME.fullmatch(name))]
    damaged: list[str] = []
    for parts in sorted(found, key=lambda parts: -int(parts["step"])):
        content = locations.read(f"{folder}/{parts[0]}")
        if _digest(content) == parts["digest"]:
            return content, damaged
        damaged.append(parts[0])
    if len(damaged) > 1:  # a lone one is the run's first, and what came before it is the start
        raise OxherdError(
            f"Every checkpoint in {folder} is damaged. Restore that folder; or start a run under another "
            f"--name, with --weights {run_folder}/{BEST}."
        )
    return None, damaged


def read_history(run_folder: str) -> list[Measured]:
    content, _ = read_checkpoint(run_folder)
    return _HISTORY.validate_python(_record_in(safetensors.torch.load(content))["history"]) if content else []


def restore(state: State, content: bytes) -> None:
    saved = safetensors.torch.load(content)
    record = _record_in(saved)
    if record["format_version"] > FORMAT_VERSION:
        raise OxherdError(f"{state.job.checkpoints} was saved by a newer Oxherd. Upgrade to continue this run.")
    for key, tensor in state.tensors().items():
        tensor.copy_(saved[key])
    state.progress, state.history = Progress(**record["progress"]), _HISTORY.validate_python(record["history"])


def _record_in(tensors: dict[str, Tensor]) -> Any:
    return json.loads(tensors[RECORD].numpy().tobytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
