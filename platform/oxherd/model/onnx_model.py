"""An exported ONNX file as a model."""

from dataclasses import dataclass

from oxherd.model.folder import ModelInfo
from oxherd_runtime.onnx_file import OnnxFile


@dataclass(frozen=True)
class OnnxModel(OnnxFile):
    """With all of `model.json`, of which the runtime reads a part."""

    INFO_TYPE = ModelInfo

    info: ModelInfo
