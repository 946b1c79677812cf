"""The libraries that run an ONNX graph on a CPU. Each is imported only when it is used."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.errors import OxherdError

Engine = Callable[[NDArray[np.float32]], list[NDArray[Any]]]
"""From [batch, 3, height, width] to the graph's outputs. OpenVINO's takes a batch of one."""

MODULES = {"onnxruntime": "onnx_runtime", "openvino": "open_vino"}  # by the library's name


def choose_engine(wanted: str, is_int8: bool) -> str:
    if wanted == "auto":  # ONNX Runtime runs int8 slower than float32
        return "openvino" if is_int8 and find_spec("openvino") else "onnxruntime"
    if wanted not in MODULES:
        raise OxherdError(f"An ONNX file runs on {' or '.join(MODULES)}, not on {wanted}. Choose another backend.")
    if not find_spec(wanted):
        raise OxherdError(f"The {wanted} backend is not installed: pip install {wanted}")
    return wanted


def open_engine(name: str, content: bytes, threads: int | None) -> Engine:
    """With no number of threads, it uses every core."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise OxherdError(f"threads cannot be {threads!r}: give a whole number from 1.")
    return import_module(f"{__name__}.{MODULES[name]}").start(content, threads or 0)
