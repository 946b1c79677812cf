"""Train and tune YOLOX object detectors.

run = oxherd.train(data="bccd", epochs=10)
oxherd.load(run.model).predict(["a.jpg"])
"""

import importlib
from typing import TYPE_CHECKING, Any

from oxherd.errors import OxherdError

if TYPE_CHECKING:
    from oxherd.api.evaluate import evaluate
    from oxherd.api.load import load
    from oxherd.api.prepare import prepare
    from oxherd.api.train import train
    from oxherd.api.tune import tune

__version__ = "0.1.0"
__all__ = ["OxherdError", "evaluate", "load", "prepare", "train", "tune"]


def __getattr__(name: str) -> Any:
    # On first use, so that `oxherd --help`, and a model that only predicts, import neither Ray nor MLflow.
    if name in __all__:
        return getattr(importlib.import_module(f"oxherd.api.{name}"), name)
    raise AttributeError(f"module 'oxherd' has no attribute {name!r}")
