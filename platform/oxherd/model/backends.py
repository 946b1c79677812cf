"""What runs the network. A backend takes fitted images and gives their final boxes; all else is the detector's."""

import threading
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from oxherd.model.device_nms import suppress_on_device
from oxherd.model.devices import cudnn_settings, keep_freed_memory
from oxherd.model.folder import Model
from oxherd.model.nms import apply_nms
from oxherd.model.onnx_model import OnnxModel, open_session
from oxherd_models.decode import Decoded

Backend = Callable[[NDArray[np.uint8], float], list[Decoded]]  # from [batch, side, side, 3] and a score threshold

_ONE_GPU_BATCH = threading.Lock()  # cuDNN's settings are shared by all threads


def torch_backend(model: Model, device: torch.device) -> Backend:
    network = model.deployed(device).to(memory_format=torch.channels_last)
    keep_freed_memory()

    def run(batch: NDArray[np.uint8], threshold: float) -> list[Decoded]:
        images = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float()
        if device.type == "cpu":
            return [apply_nms(image, threshold, model.info.nms_iou) for image in map(Decoded, *network(images))]
        with _ONE_GPU_BATCH, cudnn_settings(allow_tf32=False, search=False):  # TF32 moves boxes by pixels
            decoded = Decoded(*network(images))
        return suppress_on_device(decoded, threshold, model.info.nms_iou)

    return run


def onnx_backend(model: OnnxModel) -> Backend:
    run = onnx_outputs(model)
    return lambda batch, threshold: [apply_nms(image, threshold, model.info.nms_iou) for image in run(batch)]


def onnx_outputs(model: OnnxModel) -> Callable[[NDArray[np.uint8]], list[Decoded]]:
    session = open_session(model.content)

    def run(batch: NDArray[np.uint8]) -> list[Decoded]:
        images = np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)
        outputs = [torch.from_numpy(output) for output in session.run(None, {"images": images})]
        if not model.has_nms:
            return list(map(Decoded, *outputs))
        *flat, image_indices = outputs
        return [Decoded(*(output[image_indices == index] for output in flat)) for index in range(len(batch))]

    return run
