"""Where the verbs write their results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oxherd.errors import OxherdError


def local_path(location: str) -> Path:
    if "://" in location:
        raise OxherdError(f"Results go to a local or mounted path, not to {location.partition('://')[0]}://.")
    return Path(location).expanduser().absolute()


def require_free(*paths: Path, overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise OxherdError(f"{path} exists. Choose another place, or pass --overwrite.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OxherdError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
