"""What runs the network. A backend takes fitted images and gives decoded boxes; all else is the detector's."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from oxherd.model.devices import keep_freed_memory
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel, open_session
from oxherd_models.decode import Decoded

Backend = Callable[[NDArray[np.uint8]], list[Decoded]]  # from [batch, side, side, 3], for each image


def torch_backend(model: Model, device: torch.device) -> Backend:
    network = model.deployed().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    keep_freed_memory()

    def run(batch: NDArray[np.uint8]) -> list[Decoded]:
        outputs = network(torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float())
        return list(map(Decoded, *(output.cpu() for output in outputs)))

    return run


def onnx_backend(model: OnnxModel) -> Backend:
    session = open_session(model.content)

    def run(batch: NDArray[np.uint8]) -> list[Decoded]:
        images = np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)
        outputs = [torch.from_numpy(output) for output in session.run(None, {"images": images})]
        if not model.has_nms:
            return list(map(Decoded, *outputs))
        *flat, image_indices = outputs
        return [Decoded(*(output[image_indices == index] for output in flat)) for index in range(len(batch))]

    return run
