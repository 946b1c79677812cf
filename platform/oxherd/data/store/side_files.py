"""The files beside a split's shards, such as its identities. Each has an entry for each row, in their order."""

import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import platformdirs

from oxherd.data.images.identity import BYTES, Identities, as_identities, identity_of, thumbnail_of
from oxherd.data.ingest.parallel import thread_map
from oxherd.data.store.shards import Record
from oxherd.errors import OxherdError
from oxherd.storage import locations

if TYPE_CHECKING:
    from oxherd.data.dataset import Split


def write_side_file(folder: str, kind: str, split: str, content: bytes) -> str:
    """Returns the file's name, which follows from its content, as a shard's does."""
    name = f"{kind}-{split}-{_ending(content)}"
    locations.write(f"{folder}/{name}", content)
    return name


def read_side_file(folder: str, name: str) -> bytes:
    content = locations.read(f"{folder}/{name}")
    if not name.endswith(_ending(content)):
        raise OxherdError(f"{folder}/{name} is damaged. Copy or prepare the dataset again.")
    return content


def identify(split: "Split") -> Identities:
    """From the pixels, as format 1 needs, which stores none. The result is kept in the user's cache folder."""
    rows = (shard.sha256 + "".join(f"-{row}" for row in shard.left_out) for shard in split.shards)
    key = hashlib.sha256(" ".join(rows).encode()).hexdigest()
    cached = platformdirs.user_cache_path("oxherd") / f"identities-{BYTES}" / key
    with suppress(OSError):
        return as_identities(cached.read_bytes())
    shards = map(range, split.starts[:-1], split.starts[1:])
    identities = np.array(
        [row for rows in shards for row in thread_map(identity_of_record, [split[row] for row in rows])]
    )
    with suppress(OxherdError):
        locations.write(cached, identities.tobytes())
    return identities


def identity_of_record(record: Record) -> np.ndarray:
    with record.opened() as image:
        thumbnail = thumbnail_of(image, None)
    return identity_of(thumbnail, record.box_shares, record.content.tobytes())


def _ending(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:12]}.bin"
