"""Where things go inside the storage folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from oxherd.errors import OxherdError


def default_storage() -> str:
    return os.environ.get("OXHERD_STORAGE") or "runs"


@dataclass(frozen=True)
class Storage:
    root: Path

    @classmethod
    def at(cls, location: str | Path | None) -> "Storage":
        location = location or default_storage()
        if "://" in str(location):
            raise OxherdError(f"storage must be a local or mounted folder, not {location}. Datasets may be on S3.")
        return cls(Path(location).expanduser().absolute())

    def create(self) -> "Storage":
        if {"runtime_resources", "working_dir_files"} <= set(self.root.parts):
            raise OxherdError(
                f"The storage folder would be {self.root}, which Ray deletes after the job. "
                "Pass --storage with an absolute path that every node shares."
            )
        if escape := re.search(r"%[0-9a-fA-F]{2}", str(self.root)):
            raise OxherdError(f"MLflow would misread {escape[0]} in {self.root}. Pass another --storage.")
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OxherdError(f"Cannot create {self.root}: {error.strerror}. Pass another --storage.") from error
        if not os.access(self.root, os.W_OK):
            raise OxherdError(f"{self.root} is read-only. Pass another --storage.")
        return self

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def demo_source(self) -> Path:
        return self.root / "demo" / "shapes"

    @property
    def mlflow_database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_artifacts(self) -> Path:
        return self.root / "artifacts"

    def run(self, name: str) -> Path:
        return self.root / "train" / name

    def sweep(self, name: str) -> Path:
        return self.root / "tune" / name
