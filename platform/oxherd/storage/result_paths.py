"""Where the commands write their results."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from oxherd.errors import OxherdError
from oxherd.storage.folders import Storage, require_lasting


def local_path(location: str) -> Path:
    if "://" in location:
        raise OxherdError(f"Results must go to a local or mounted path, not to {location.partition('://')[0]}://.")
    path = Path(location).expanduser().absolute()
    require_lasting(path, "Pass an absolute path for the results.")
    return path


def report_path(
    setting: str, given: str | None, storage: Storage, title: str, suffixes: Sequence[str], overwrite: bool
) -> Path | None:
    """Of the file with the first suffix; those with the others go beside it. By default it is new, in the storage."""
    if given == "none":
        return None
    if given is None:
        return storage.local / "reports" / f"{title}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}{suffixes[0]}"
    path = local_path(given)
    if path.suffix != suffixes[0]:
        raise OxherdError(f"{setting} cannot be {given}: give a file name that ends in {suffixes[0]}, or none.")
    require_free(*map(path.with_suffix, suffixes), overwrite=overwrite)
    return path


def require_free(*paths: Path, overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise OxherdError(f"{path} exists. Choose another path, or pass --overwrite.")
