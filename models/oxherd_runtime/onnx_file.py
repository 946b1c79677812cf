"""An exported ONNX file: its graph, and the description that it carries."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from oxherd_runtime.description import INFO_KEY, Description
from oxherd_runtime.engines import Engine, choose_engine, open_engine
from oxherd_runtime.errors import OxherdError
from oxherd_runtime.files import read_local

IMAGE_INDICES = "image_indices"  # the output that only a file with NMS has

# Field numbers in onnx.proto. The `onnx` package is too large to install for these, and each engine reads the whole
# network before it tells them.
MODEL_GRAPH, MODEL_METADATA, GRAPH_OUTPUT, NAME, VALUE = 7, 14, 12, 1, 2
INTEGER, BYTES = 0, 2  # the two of protobuf's wire types that those messages use


@dataclass(frozen=True)
class OnnxFile:
    INFO_TYPE: ClassVar[type[Description]] = Description

    info: Description
    content: bytes
    has_nms: bool = False  # then the info's threshold and NMS settings are built in
    name: str = "The export"  # for messages
    engine: str = "onnxruntime"  # that will run it

    @classmethod
    def read(cls, path: str) -> Self:
        if os.path.isdir(path):  # noqa: PTH112 - pathlib raises for a forbidden path
            raise OxherdError(f"{path} is a folder. The runtime needs an .onnx file, which `oxherd export` makes.")
        return cls.parse(read_local(path), path)

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        try:
            model = memoryview(content)
            (graph,) = _fields(model, MODEL_GRAPH)
            outputs = [_text(output, NAME) for output in _fields(graph, GRAPH_OUTPUT)]
            metadata = {_text(entry, NAME): _text(entry, VALUE) for entry in _fields(model, MODEL_METADATA)}
        except (ValueError, IndexError) as error:
            raise _unreadable(name) from error
        if INFO_KEY not in metadata:
            raise OxherdError(f"{name} was not written by `oxherd export`, so its classes and outputs are unknown.")
        return cls(cls.INFO_TYPE.parse(metadata[INFO_KEY], name), content, IMAGE_INDICES in outputs, name)

    def changed(self, changes: dict[str, Any]) -> Self:
        """`changes` are from `Description.changes`."""
        built_in: dict[str, str] = {"input_size": f"image_size {self.info.shape}"}
        if self.has_nms:
            built_in |= {key: f"{key} {getattr(self.info, key)}" for key in ("nms_iou", "nms_across_classes")}
        for key in sorted(built_in.keys() & changes.keys()):
            raise OxherdError(
                f"{self.name} has {built_in[key]} built in. Leave that setting out, or export again with it."
            )
        return replace(self, info=self.info.changed(changes))

    def on(self, backend: str) -> Self:
        return replace(self, engine=choose_engine(backend, is_int8=self.info.precision == "int8"))

    def open(self, threads: int | None) -> Engine:
        try:
            return open_engine(self.engine, self.content, threads)
        except (OxherdError, ImportError, MemoryError):
            raise
        except Exception as error:  # the engines' errors share no base class
            raise _unreadable(self.name) from error


def _unreadable(name: str) -> OxherdError:
    return OxherdError(
        f"{name} is not an ONNX file, or is incomplete. Copy it again, or make one with `oxherd export`."
    )


def _text(message: memoryview, number: int) -> str:
    return b"".join(_fields(message, number)).decode()


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    """A message's strings or inner messages of that field number, without copying them."""
    while message:
        tag, message = _integer(message)
        size, message = _integer(message)  # or the value, if the field is an integer
        if tag & 7 == INTEGER:
            continue
        if tag & 7 != BYTES or size > len(message):
            raise ValueError("not a whole protobuf message")
        if tag >> 3 == number:
            yield message[:size]
        message = message[size:]


def _integer(data: memoryview) -> tuple[int, memoryview]:
    """Seven bits a byte, the lowest first, in at most ten bytes. Also returns what follows it."""
    value = 0
    for place in range(10):
        value |= (data[place] & 0x7F) << 7 * place
        if data[place] < 0x80:
            return value, data[place + 1 :]
    raise ValueError("not a protobuf integer")
