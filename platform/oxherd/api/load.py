"""MODEL, in any of its forms."""

from pathlib import Path

from oxherd.config.storage import Storage
from oxherd.errors import OxherdError
from oxherd.inference.detector import Detector
from oxherd.inference.devices import pick_device
from oxherd.inference.megvii import read_megvii_checkpoint
from oxherd.inference.model import INFO_FILE, WEIGHTS_FILE, Model, read_model_folder


def load(model: str | Path, *, device: str = "auto", storage: str | Path | None = None) -> Detector:
    """Load a model folder, a Megvii `.pth`, or a `models:/` or `runs:/` URI from the store in `storage`."""
    return Detector(read_model(model, storage), pick_device(device))


def read_model(reference: str | Path, storage: str | Path | None) -> Model:
    if str(reference).startswith(("models:/", "runs:/")):
        from oxherd.tracking.registry import download_model
        from oxherd.tracking.store import open_store

        return download_model(open_store(Storage.at(storage)), str(reference))
    path = Path(reference).expanduser()
    if not path.exists():
        raise OxherdError(f"No model at {path}. Give a model folder, a Megvii .pth, or a models:/ or runs:/ URI.")
    if path.name in (INFO_FILE, WEIGHTS_FILE):
        return read_model_folder(path.parent)
    return read_model_folder(path) if path.is_dir() else read_megvii_checkpoint(path)
