"""The runtime's detector for any model: weights on torch as well as exports, and images on S3 as well as local ones."""

import torch

from oxherd import machine
from oxherd.model.folder import Model, ModelInfo
from oxherd.model.onnx_model import OnnxModel
from oxherd.model.torch_backend import torch_backend
from oxherd.storage import locations
from oxherd_runtime import detector as runtime
from oxherd_runtime.backend import onnx_backend

MOST_DECODING_THREADS = 8


class Detector(runtime.Detector):
    info: ModelInfo

    def __init__(self, model: Model | OnnxModel, device: torch.device | str = "cpu") -> None:
        """Every backend takes torch's number of threads, so that OMP_NUM_THREADS governs them all."""
        self.device = torch.device("cpu" if isinstance(model, OnnxModel) else device)
        if isinstance(model, OnnxModel):
            super().__init__(model.info, onnx_backend(model, torch.get_num_threads()), has_built_in_nms=model.has_nms)
        else:
            # A CPU is fastest while the activations stay in its cache; a GPU needs a batch to be busy at all.
            pixels_in_a_batch = 640 * 640 * (1 if self.device.type == "cpu" else 16)
            batch_size = max(pixels_in_a_batch // (model.info.shape.width * model.info.shape.height), 1)
            super().__init__(model.info, torch_backend(model, self.device), batch_size)
        # On a CPU the network already has the cores.
        self.decoding_threads = 0 if self.device.type == "cpu" else min(machine.cores(), MOST_DECODING_THREADS)

    def read_file(self, location: str) -> bytes:
        return locations.read(locations.absolute(location))
