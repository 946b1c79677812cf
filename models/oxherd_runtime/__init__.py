"""Run an exported Oxherd model without torch: an image in, final boxes out.

oxherd_runtime.load("pets.onnx").predict(["a.jpg", frame], score_threshold=0.5)
"""

import os
from typing import TYPE_CHECKING

from oxherd_runtime.errors import OxherdError

if TYPE_CHECKING:
    from oxherd_runtime.detector import Detector

__version__ = "0.1.0"
__all__ = ["OxherdError", "load"]

# Each library reads its switch as it is imported, and would otherwise send usage events to its makers' hosts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


def load(
    model: str | os.PathLike[str],
    *,
    backend: str = "auto",
    threads: int | None = None,
    nms_iou: float | None = None,
    nms_across_classes: bool | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> "Detector":
    """Load an `.onnx` file that `oxherd export` wrote.

    `backend` is `onnxruntime` or `openvino`. `auto` is ONNX Runtime, or OpenVINO for an int8 file if it is installed.
    By default the network uses every core, and the other settings are the model's own.
    """
    # Here, so that `import oxherd`, which imports this package, does not wait for numpy and OpenCV.
    from oxherd_runtime.detector import Detector
    from oxherd_runtime.onnx_file import OnnxFile

    file = OnnxFile.read(os.fspath(model))
    changes = file.info.changes(nms_iou=nms_iou, nms_across_classes=nms_across_classes, pixel_range=pixel_range)
    return Detector.of_onnx(file.changed(changes).on(backend), threads)
