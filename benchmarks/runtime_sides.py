"""One side of `runtime`. Each peer exports its model and runs it as its own documentation says."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import oxherd_runtime  # before the engines, as it turns their telemetry off
from benchmarks.turns import answer_turns
from oxherd_runtime.engines import open_engine

THRESHOLD = 0.3

Finder = Callable[[np.ndarray], int]  # from a frame to its number of boxes
network_seconds: list[float] = []


def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        start, result = time.perf_counter(), function(*arguments, **keywords)
        network_seconds.append(time.perf_counter() - start)
        return result

    return call


def ours(model: str, width: int, height: int, backend: str) -> Finder:
    from oxherd_runtime import onnx_file

    onnx_file.open_engine = lambda *arguments: clocked(open_engine(*arguments))
    detector = oxherd_runtime.load(model, backend=backend, threads=1)
    return lambda frame: len(detector.predict(frame, THRESHOLD)[0])


def ultralytics(model: str, width: int, height: int) -> Finder:
    from ultralytics import YOLO

    use_one_thread_in_every_session()
    file = YOLO(shutil.copy(model, "yolo11n.pt"), task="detect").export(format="onnx", imgsz=(height, width))
    detector = YOLO(file, task="detect")
    return lambda frame: len(detector(frame, imgsz=(height, width), conf=THRESHOLD, verbose=False)[0].boxes)


def megvii(model: str, width: int, height: int) -> Finder:
    """The steps of its ONNX Runtime demo, with its own functions. The demo itself is not in its package."""
    import onnxruntime
    from yolox.data.data_augment import preproc
    from yolox.utils import demo_postprocess, multiclass_nms

    use_one_thread_in_every_session()
    session = onnxruntime.InferenceSession(export_as_megvii_does(model, width, height))

    def find(frame: np.ndarray) -> int:
        planes, ratio = preproc(frame, (height, width))
        (cells,) = demo_postprocess(session.run(None, {"images": planes[None]})[0], (height, width))
        centres, halves = cells[:, :2], cells[:, 2:4] / 2
        corners = np.hstack([centres - halves, centres + halves]) / ratio
        found = multiclass_nms(corners, cells[:, 4:5] * cells[:, 5:], nms_thr=0.45, score_thr=THRESHOLD)
        return 0 if found is None else len(found)

    return find


def export_as_megvii_does(weights: str, width: int, height: int) -> bytes:
    """Its tools/export_onnx.py calls a function that torch no longer has."""
    import onnx
    import onnxsim
    import torch
    import yolox
    from yolox.exp import get_exp

    network = get_exp(str(Path(yolox.__file__).parents[1] / "exps/default/yolox_nano.py")).get_model().eval()
    network.load_state_dict(torch.load(weights)["model"])
    network.head.decode_in_inference = False
    example = torch.zeros(1, 3, height, width)
    torch.onnx.export(network, (example,), "nano.onnx", input_names=["images"], opset_version=11, dynamo=False)
    simplified, is_right = onnxsim.simplify(onnx.load("nano.onnx"))
    assert is_right
    return simplified.SerializeToString()


def use_one_thread_in_every_session() -> None:
    """Neither peer has a setting for it, and threads that share a core would slow them."""
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model: Any, sess_options: Any = None, *arguments: Any, **keywords: Any) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            super().__init__(model, options, *arguments, **keywords)
            self.run = clocked(self.run)

    onnxruntime.InferenceSession = Session


def one_round(find: Finder, frames: np.ndarray) -> dict[str, float]:
    find(frames[0])  # brings the weights back into the processor's cache
    network_seconds.clear()
    seconds, boxes = [], 0
    for frame in frames:
        start = time.perf_counter()
        boxes += find(frame)
        seconds.append(time.perf_counter() - start)
    outside = [1 - network / whole for network, whole in zip(network_seconds, seconds, strict=True)]
    return {"seconds": statistics.median(seconds), "outside": statistics.median(outside), "boxes": boxes}


OURS = {f"oxherd, {backend}": partial(ours, backend=backend) for backend in ("onnxruntime", "openvino")}
PEERS = {"ultralytics": ultralytics, "megvii": megvii}

if __name__ == "__main__":
    side, model, size, frames = sys.argv[1:]
    model, frames = str(Path(model).absolute()), np.load(frames)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["YOLO_CONFIG_DIR"] = scratch
        finder = (OURS | PEERS)[side](model, *map(int, size.split("x")))
        cv2.setNumThreads(1)
        answer_turns(partial(one_round, finder, frames))
