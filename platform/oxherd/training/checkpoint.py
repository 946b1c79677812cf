"""The last checkpoint: a model folder like any other, plus one file with the whole training state."""

import json
from dataclasses import asdict

from safetensors import SafetensorError, safe_open

from oxherd.errors import OxherdError
from oxherd.files import write_atomically
from oxherd.inference.model import save_model, to_safetensors
from oxherd.training.state import Progress, State

FORMAT_VERSION = 1
STATE_FILE = "training_state.safetensors"


def save_checkpoint(state: State) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(state.progress))}
    save_model(state.model(), state.job.last)
    write_atomically(state.job.last / STATE_FILE, to_safetensors(state.tensors(), metadata))


def restore_checkpoint(state: State) -> None:
    """Does nothing for a run that has not saved one yet."""
    path = state.job.last / STATE_FILE
    if not path.exists():
        return
    try:
        with safe_open(path, "pt") as saved:
            metadata = saved.metadata()
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise OxherdError(f"{path} was saved by a newer Oxherd. Upgrade to continue this run.")
            for key, tensor in state.tensors().items():
                tensor.copy_(saved.get_tensor(key))
    except SafetensorError as error:
        raise OxherdError(
            f"{path} is damaged ({error}). Start a run under another --name, with --weights {state.job.best}."
        ) from error
    state.progress = Progress(**json.loads(metadata["progress"]))
