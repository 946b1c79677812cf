"""The imports of MLflow models that earlier releases logged.

Such a model holds its own copy of this package, and MLflow runs it with that. But in a process that has already
imported today's package, the model's entry file gets today's, and must find its modules where they are now.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

MOVED = {  # since release 0.1.0
    "oxherd.inference": "oxherd.model",
    "oxherd.inference.detector": "oxherd.model.detector",
    "oxherd.inference.devices": "oxherd.model.devices",
    "oxherd.inference.model": "oxherd.model.folder",
}


class StoredImports(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Only once MLflow has put such a model's code on the path."""
        if name in MOVED and any(Path(folder, "oxherd", "inference").is_dir() for folder in sys.path):
            return ModuleSpec(name, self, is_package=name == "oxherd.inference")
        return None

    def exec_module(self, module: ModuleType) -> None:
        current = vars(importlib.import_module(MOVED[module.__name__]))
        vars(module).update({name: value for name, value in current.items() if not name.startswith("__")})
