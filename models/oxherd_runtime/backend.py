"""What runs the network. A backend takes fitted images and gives their final boxes; all else is the detector's."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from oxherd_runtime.box_averaging import averaged
from oxherd_runtime.description import Description
from oxherd_runtime.nms import Candidates, apply_nms, surest_first
from oxherd_runtime.onnx_file import OnnxFile

Backend = Callable[[NDArray[np.uint8], float], list[Candidates]]  # from [batch, height, width, 3] and a threshold


def onnx_backend(file: OnnxFile, threads: int | None) -> Backend:
    engine, info, has_nms = file.open(threads), file.info, file.has_nms  # and not the file's bytes

    def one_image(pixels: NDArray[np.uint8], threshold: float) -> Candidates:
        outputs = engine(as_planes(pixels[None]))
        if has_nms:
            found = Candidates(*outputs[:3])
            return found.select(surest_first(found, threshold))
        return final_boxes(Candidates(*(output[0] for output in outputs)), threshold, info)

    return lambda batch, threshold: [one_image(pixels, threshold) for pixels in batch]


def final_boxes(cells: Candidates, threshold: float, info: Description) -> Candidates:
    kept = apply_nms(cells, threshold, info.nms_iou, info.nms_across_classes)
    return averaged(kept, cells, info.nms_iou) if info.average_boxes else kept


def as_planes(batch: NDArray[np.uint8]) -> NDArray[np.float32]:
    """[batch, height, width, 3] -> [batch, 3, height, width], which is an ONNX file's input."""
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)


def keep_freed_memory() -> None:
    """glibc keeps free memory up to twice the largest block that it has seen freed, if that was under 32 MiB.

    Without this one, it hands the activations back after every batch, and faulting them in is a sixth of nano's time.
    """
    np.empty(31 * 2**20, np.uint8)
