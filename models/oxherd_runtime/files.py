"""Reading a model or an image from this machine's disks."""

from collections.abc import Callable
from pathlib import Path

from oxherd_runtime.errors import OxherdError

Reader = Callable[[str], bytes]  # from a file's location


def read_local(location: str) -> bytes:
    if "://" in location or location.startswith(("models:/", "runs:/")):
        raise OxherdError(f"Only a local file can be read here, not {location}. Copy or export it to one.")
    try:
        return Path(location).expanduser().read_bytes()
    except OSError as error:
        raise OxherdError(f"Cannot read {location}: {error.strerror}. Check the path.") from error
