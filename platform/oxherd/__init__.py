"""Train and tune YOLOX object detectors.

run = oxherd.train(data="bccd", epochs=10)
oxherd.load(run.model).predict(["a.jpg"])
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import oxherd_models  # noqa: F401 - now, before an MLflow model can put its own, older copy ahead on the path
from oxherd.errors import OxherdError
from oxherd.stored_imports import StoredImports
from oxherd_runtime import __version__ as __version__

if TYPE_CHECKING:
    from oxherd.api import models
    from oxherd.api.audit import audit
    from oxherd.api.benchmark import benchmark
    from oxherd.api.compare import compare
    from oxherd.api.evaluate import evaluate
    from oxherd.api.export import export
    from oxherd.api.label import label
    from oxherd.api.load import load
    from oxherd.api.predict import predict
    from oxherd.api.prepare import prepare
    from oxherd.api.train import train
    from oxherd.api.tune import tune

__all__ = [
    "OxherdError",
    "audit",
    "benchmark",
    "compare",
    "evaluate",
    "export",
    "label",
    "load",
    "models",
    "predict",
    "prepare",
    "train",
    "tune",
]

sys.meta_path.append(StoredImports())


def __getattr__(name: str) -> Any:
    # On first use, so that `oxherd --help`, and a model that only predicts, import neither Ray nor MLflow.
    if name in __all__:
        module = importlib.import_module(f"oxherd.api.{name}")
        return module if name == "models" else getattr(module, name)
    raise AttributeError(f"module 'oxherd' has no attribute {name!r}")
