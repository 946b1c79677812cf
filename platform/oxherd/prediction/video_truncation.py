"""Whether a video file lacks bytes that its container promises.

FFmpeg takes an early end for the end. Durations and frame counts cannot tell either: they include the sound, hidden
frames and guesses. Sizes are exact.
"""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import av

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MP4_BOXES = (b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"sidx", b"free", b"skip", b"wide", b"uuid")
_MXF_KEY = b"\x06\x0e\x2b\x34"
_ASF_DATA = uuid.UUID("75b22636-668e-11cf-a6d9-00aa0062ce6c").bytes_le
_TRANSPORT_PACKETS = {188: 0, 192: 4, 204: 0}  # by size, where the mark that begins each packet is


def is_truncated(path: Path, stream: av.VideoStream) -> bool:
    size, kind = path.stat().st_size, stream.container.format.name.partition(",")[0]
    if kind == "mov" and any(entry.pos + entry.size > size for entry in stream.index_entries):
        return True
    if kind not in _CHECKS:
        return False
    with path.open("rb") as file:
        return _CHECKS[kind](file, size)


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    """Zeros past the end."""
    file.seek(offset)
    return file.read(count).ljust(count, b"\0")


def _matroska(file: BinaryIO, size: int) -> bool:
    """Each element is an id, a size and its content. The first two each give their own length by leading zeros."""
    offset, end = 0, size
    while offset < end:
        head = _read(file, offset, 18)
        id_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            return True
        unknown = 2 ** (7 * size_bytes) - 1  # as a live recording writes
        content = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        offset += id_bytes + size_bytes
        if content != unknown and head.startswith(_MATROSKA_SEGMENT):
            end = offset + content
        elif content != unknown:
            offset += content
    return offset > size


def _mp4(file: BinaryIO, size: int) -> bool:
    """Boxes, each with its size and kind. Cameras put other things after the last one."""
    offset = 0
    while (head := _read(file, offset, 16))[4:8] in _MP4_BOXES and offset < size:
        length = int.from_bytes(head[:4])
        offset += (int.from_bytes(head[8:]) if length == 1 else length) or size - offset
    return offset > size


def _avi(file: BinaryIO, size: int) -> bool:
    """Chunks within lists, within a RIFF chunk for each gigabyte. An unfinished download has zeros in their place."""
    offset = end = 0
    while (head := _read(file, offset, 8)).startswith(b"RIFF") or offset + 8 <= end <= size:
        if not any(head):
            return True
        length = int.from_bytes(head[4:], "little")
        if head.startswith(b"RIFF") and head[4:] != b"\xff" * 4:  # as it is when the writer could not go back
            end = offset + 8 + length
        offset += 12 if head.startswith((b"RIFF", b"LIST")) else 8 + length + length % 2
    return end > size


def _mxf(file: BinaryIO, size: int) -> bool:
    """Items with a key of 16 bytes and a length. A first byte above 127 tells how many bytes the length takes."""
    offset = 0
    while (head := _read(file, offset, 25)).startswith(_MXF_KEY):
        extra = max(head[16] - 128, 0)
        offset += 17 + extra + (int.from_bytes(head[17 : 17 + extra]) if extra else head[16])
    return offset > size


def _ogg(file: BinaryIO, size: int) -> bool:
    """Pages, each with a header of 27 bytes and then a byte for the size of each of its parts."""
    offset = 0
    while (head := _read(file, offset, 27 + 255)).startswith(b"OggS"):
        offset += 27 + head[26] + sum(head[27 : 27 + head[26]])
    return offset > size


def _asf(file: BinaryIO, size: int) -> bool:
    """A header object, then the data object. Each begins with an id and its size."""
    header = min(int.from_bytes(_read(file, 16, 8), "little"), size)
    data = _read(file, header, 24)
    return data.startswith(_ASF_DATA) and header + int.from_bytes(data[16:], "little") > size


def _flv(file: BinaryIO, size: int) -> bool:
    """Tags of sound, picture or metadata, each with 11 bytes before its content and 4 after."""
    offset = 13
    while (head := _read(file, offset, 4))[0] in (8, 9, 18):
        offset += 11 + int.from_bytes(head[1:]) + 4
    return offset - 4 > size


def _transport_stream(file: BinaryIO, size: int) -> bool:
    """It promises only that its packets are whole."""
    for packet, mark in _TRANSPORT_PACKETS.items():
        if size >= 3 * packet and _read(file, size - 3 * packet, 3 * packet)[mark::packet] == b"GGG":
            return False
    return _read(file, max(size - 204, 0), 204).strip(b"\0") != b""  # some recorders fill the last block with zeros


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "matroska": _matroska,
    "mov": _mp4,
    "avi": _avi,
    "mxf": _mxf,
    "ogg": _ogg,
    "asf": _asf,
    "flv": _flv,
    "mpegts": _transport_stream,
}
