"""The runtime's backend for weights, on a CPU or a GPU."""

import threading

import numpy as np
import torch
from numpy.typing import NDArray

from oxherd.model.device_nms import suppress_on_device
from oxherd.model.devices import cudnn_settings
from oxherd.model.folder import Model
from oxherd_models.decode import Decoded
from oxherd_runtime.backend import Backend, final_boxes
from oxherd_runtime.box_averaging import averaged
from oxherd_runtime.nms import Candidates

_ONE_GPU_BATCH = threading.Lock()  # cuDNN's settings are shared by all threads


def torch_backend(model: Model, device: torch.device) -> Backend:
    network = model.deployed(device).to(memory_format=torch.channels_last)
    info = model.info

    @torch.inference_mode()
    def run(batch: NDArray[np.uint8], threshold: float) -> list[Candidates]:
        images = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float()
        if device.type == "cpu":
            outputs = (output.numpy() for output in network(images))
            return [final_boxes(cells, threshold, info) for cells in map(Candidates, *outputs)]
        with _ONE_GPU_BATCH, cudnn_settings(allow_tf32=False, search=False):  # TF32 moves boxes by pixels
            decoded = Decoded(*network(images))
        kept = suppress_on_device(decoded, threshold, info.nms_iou, info.nms_across_classes)
        if not info.average_boxes:
            return kept
        on_host = map(Candidates, *(field.cpu().numpy() for field in decoded))
        return [averaged(boxes, cells, info.nms_iou) for boxes, cells in zip(kept, on_host, strict=True)]

    return run
