"""The MLflow model. MLflow stores this file, rather than a pickle, and runs it when the model is loaded."""

import base64
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from oxherd.model.detector import Detector
from oxherd.model.devices import pick_device
from oxherd.model.folder import read_model_folder


class DetectorModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self._detector = Detector(read_model_folder(context.artifacts["model"]), pick_device("auto"))

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        # Text is base64 and never a path: a served model must not read its host's files for a client.
        images = [base64.b64decode(image) if isinstance(image, str) else bytes(image) for image in model_input["image"]]
        found = self._detector.predict(images, (params or {}).get("score_threshold"))
        return pd.DataFrame([objects.to_dict() for objects in found], model_input.index, ["boxes", "scores", "labels"])


set_model(DetectorModel())
