"""Logging a model folder as an MLflow model, and getting it back."""

import re
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import cv2
import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import Metric
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array

from oxherd.errors import OxherdError
from oxherd.evaluation.latency import Row
from oxherd.model.folder import INFO_FILE, Model, ModelInfo, read_model_folder, save_model
from oxherd.packages import PACKAGES
from oxherd.storage.retries import retried
from oxherd.tracking.metric_log import LATENCY, LATENCY_P95
from oxherd.tracking.model_versions import CHAMPION, find_version
from oxherd.tracking.store import Store

BARE_NAME = re.compile(r"models:/(?!m-[0-9a-f]{32})[^/@]+")  # with no version or alias, and not a logged model's id
MODEL_NAME = "model"  # so that runs:/RUN_ID/model finds it
# All that predicting imports. MLflow's own inference of this list is slow, and misses some.
REQUIREMENTS = (
    "imagecodecs",
    "mlflow",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "psutil",
    "pydantic",
    "safetensors",
    "tifffile",
    "torch",
    "torchvision",  # for NMS on a GPU
)


def log_model(store: Store, run_id: str, model: Model) -> str:
    """Returns its URI. A run that has a model already keeps it."""
    info = model.info
    with store.errors("take the model"), store.as_default(), tempfile.TemporaryDirectory() as scratch:
        run = store.client.get_run(run_id)
        for output in run.outputs.model_outputs if run.outputs else []:
            if (logged := store.client.get_logged_model(output.model_id)).status == "READY":
                return logged.model_uri
        save_model(model, folder := Path(scratch, "best"))
        grey = cv2.imencode(".png", np.full((32, 32, 3), info.preprocessing.pad_value, np.uint8))[1].tobytes()
        # Left to itself, MLflow would file the model under whichever experiment is active in this process.
        source = {key: value for key, value in run.data.tags.items() if key.startswith("mlflow.source.")}
        created = store.client.create_logged_model(run.info.experiment_id, MODEL_NAME, run_id, source, run.data.params)
        logged = mlflow.models.Model.log(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            name=MODEL_NAME,
            model_id=created.model_id,
            run_id=run_id,
            step=info.step,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            code_paths=[str(package) for package in PACKAGES],
            artifacts={"model": folder.as_uri()},
            signature=_signature(info),
            input_example=pd.DataFrame({"image": [grey]}),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
            metadata={"classes": list(info.classes), "metrics": info.metrics, **info.lineage},
        )
        return str(logged.model_uri)


def log_latency(store: Store, run_id: str, model_uri: str, step: int, timed: Row) -> None:
    """As metrics of both the run and its model."""
    now, model_id = int(time.time() * 1000), model_uri.removeprefix("models:/")
    values = {LATENCY: timed.latency_ms, LATENCY_P95: timed.p95_ms}
    store.client.log_batch(run_id, [Metric(key, value, now, step, model_id) for key, value in values.items()])


@retried
def logged_latency(store: Store, run_id: str) -> float:
    with store.errors("give the model's latency"):
        return float(store.client.get_run(run_id).data.metrics[LATENCY])


def pin(store: Store, uri: str) -> str:
    """A logged model's id and a version's number stay as they are."""
    is_movable = BARE_NAME.fullmatch(uri) or "@" in uri or uri.endswith("/latest")
    return find_version(store, uri, CHAMPION).uri if is_movable else uri


def download_model(store: Store, uri: str) -> Model:
    """`models:/NAME` alone is its champion."""
    if BARE_NAME.fullmatch(uri):
        uri += f"@{CHAMPION}"
    with tempfile.TemporaryDirectory() as folder, store.errors(f"find {uri}"), store.as_default():
        downloaded = Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
        info_files = list(downloaded.rglob(INFO_FILE))
        if len(info_files) != 1:
            raise OxherdError(f"{uri} is not an Oxherd model. A run's model is runs:/RUN_ID/{MODEL_NAME}.")
        return read_model_folder(info_files[0].parent)


def _signature(info: ModelInfo) -> ModelSignature:
    outputs = [
        ColSpec(Array(Array(DataType.double)), "boxes"),
        ColSpec(Array(DataType.double), "scores"),
        ColSpec(Array(DataType.string), "labels"),
    ]
    return ModelSignature(
        inputs=Schema([ColSpec(DataType.binary, "image")]),
        outputs=Schema(list(outputs)),
        params=ParamSchema([ParamSpec("score_threshold", DataType.double, info.score_threshold)]),
    )
