"""Where the commands write their results."""

from pathlib import Path

from oxherd.errors import OxherdError
from oxherd.storage.folders import require_lasting


def local_path(location: str) -> Path:
    if "://" in location:
        raise OxherdError(f"Results go to a local or mounted path, not to {location.partition('://')[0]}://.")
    path = Path(location).expanduser().absolute()
    require_lasting(path, "Pass an absolute path for the results.")
    return path


def require_free(*paths: Path, overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise OxherdError(f"{path} exists. Choose another place, or pass --overwrite.")
