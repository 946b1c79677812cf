"""Reading and writing by location: a local path or an s3:// address."""

import errno
import functools
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from oxherd.errors import OxherdError, StorageFailure, Unavailable
from oxherd.storage.retries import retried
from oxherd.storage.transient import is_storage_error, may_pass

S3 = "s3://"
ADVICE: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space"),
    **dict.fromkeys((errno.EROFS, errno.EACCES), "Choose another path, or change its permissions"),
}
_PARTIAL_STEM = 30  # characters of a name that its unfinished file keeps, as the whole may be at the length limit

Location = str | Path


def is_remote(location: Location) -> bool:
    return str(location).startswith(S3)


def name_of(location: str) -> str:
    return posixpath.basename(location)


def absolute(location: str | os.PathLike[str]) -> str:
    location = os.fspath(location)
    if is_remote(location):
        if "@" in location.split("/")[2]:
            raise OxherdError("An s3:// address cannot hold credentials. Set the usual AWS variables instead.")
        return location.rstrip("/")
    if "://" in location:
        raise OxherdError(f"{location.split('://')[0]}:// is not supported. Give a local path or an s3:// address.")
    return join(str(Path.cwd()), str(Path(location).expanduser()))


def join(folder: str, path: str) -> str:
    """Resolves `..` without following links, so a linked file keeps the place that it has in the dataset."""
    if is_remote(folder):
        bucket, _, key = folder.removeprefix(S3).partition("/")  # a path from a label file never leaves its bucket
        return S3 + bucket + posixpath.normpath(posixpath.join("/", key, path)).rstrip("/")
    return posixpath.normpath(posixpath.join(folder, path))


def filesystem(location: Location) -> Any:
    return _filesystem(is_remote(location), os.getpid(), os.environ.get("AWS_ENDPOINT_URL"))


@functools.cache
def _filesystem(remote: bool, process: int, endpoint: str | None) -> Any:
    """One client a process, since a client does not survive a fork. Cached listings would miss others' writes."""
    import fsspec

    if remote:
        return fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    return fsspec.filesystem("file")


@contextmanager
def explained(action: str, location: Location) -> Iterator[None]:
    """Turns a failure of the disk or of S3 into a message for the user."""
    try:
        yield
    except Exception as error:
        if not is_storage_error(error):
            raise
        cause = (
            "it does not exist" if isinstance(error, FileNotFoundError) else getattr(error, "strerror", None) or error
        )
        problem = f"Cannot {action} {getattr(error, 'filename', None) or location}: {str(cause).rstrip('.')}."
        if is_remote(location):
            kind = Unavailable if may_pass(error) else StorageFailure
            raise kind(f"{problem} Check the address, the AWS credentials and AWS_ENDPOINT_URL.") from error
        raise StorageFailure(f"{problem} {ADVICE.get(getattr(error, 'errno', None), 'Check the path')}.") from error


@retried
def exists(location: Location) -> bool:
    with explained("reach", location):
        return bool(filesystem(location).exists(location))


@retried
def contents_of(folder: str) -> dict[str, int]:
    """The name and size of each thing in a folder; nothing if it does not exist."""
    with explained("list", folder):
        entries = filesystem(folder).ls(folder, detail=True) if exists(folder) else []
    return {name: entry["size"] for entry in entries if (name := name_of(entry["name"]))}


@retried
def read(location: Location) -> bytes:
    with explained("read", location):
        return bytes(filesystem(location).cat_file(location))


def read_each(locations: Sequence[str], head: int | None = None) -> Iterator[bytes]:
    """The files, or their first `head` bytes, in order. One that does not exist reads as empty."""
    if not locations or not is_remote(locations[0]):
        yield from (_read_local(location, head) for location in locations)
        return
    for start in range(0, len(locations), 256):
        batch = list(locations[start : start + 256])
        with explained("read", batch[0]):
            contents = filesystem(S3).cat_ranges(batch, 0 if head else None, head, batch_size=32, on_error="return")
        for location, content in zip(batch, contents, strict=True):
            if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                content = read(location)[:head]  # also the way to read an empty object, which has no range
            yield content if isinstance(content, bytes) else b""


def _read_local(location: str, head: int | None) -> bytes:
    try:
        with open(location, "rb") as file:  # noqa: PTH123 - making a Path costs more than reading a label file
            return file.read(head)
    except FileNotFoundError:
        return b""
    except OSError:
        with explained("read", location):
            raise


@retried
def write(location: Location, content: bytes | memoryview, durable: bool = True) -> None:
    """Readers see the old file or the whole new one. If `durable`, that holds after a power cut too."""
    with explained("write", location):
        if is_remote(location):
            filesystem(location).pipe_file(location, bytes(content))
            return
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        partial = Path(location).with_name(f"{Path(location).name[:_PARTIAL_STEM]}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(location)
        except OSError as error:
            error.filename = None  # the message then names the file that was asked for
            raise
        finally:
            with suppress(OSError):
                partial.unlink()


@retried
def remove(location: str) -> None:
    """A file or a whole folder, if it is there."""
    with explained("remove", location), suppress(FileNotFoundError):
        if is_remote(location):  # one by one, because fsspec's own recursion reads [ and * in a name as a pattern
            for key in filesystem(location).find(location):
                filesystem(location).rm_file(key)
        elif Path(location).is_dir():
            shutil.rmtree(location)
        else:
            Path(location).unlink()
