"""Where things go inside the storage, which is a folder or an s3:// address."""

import hashlib
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from oxherd.errors import OxherdError
from oxherd.storage import locations

UNDER_A_JOB = "~/oxherd-runs"  # in place of ./runs, when Ray will delete the working directory


def default_storage() -> str:
    return os.environ.get("OXHERD_STORAGE") or (UNDER_A_JOB if _is_temporary(Path.cwd()) else "runs")


def require_lasting(path: Path, advice: str) -> None:
    if _is_temporary(path):
        raise OxherdError(f"{path} is in the job's working directory, which Ray deletes afterwards. {advice}")


def _is_temporary(path: Path) -> bool:
    return {"runtime_resources", "working_dir_files"} <= set(path.parts)


@dataclass(frozen=True)
class Storage:
    root: str

    @classmethod
    def at(cls, location: str | Path | None) -> "Storage":
        return cls(locations.absolute(location or default_storage()))

    @classmethod
    def holding(cls, database: Path) -> "Storage | None":
        """The storage whose own MLflow database this is, if any."""
        storage = cls.at(database.parent)
        has_runs = any(any(database.parent.glob(f"{kind}/*/run.json")) for kind in ("train", "tune"))
        return storage if database.name == storage.mlflow_database.name and has_runs else None

    def create(self) -> "Storage":
        require_lasting(Path(self.root), "Pass --storage with an s3:// address, or a folder that every node shares.")
        if escape := re.search(r"%[0-9a-fA-F]{2}", self.root):
            raise OxherdError(f"MLflow would misread {escape[0]} in {self.root}. Pass another --storage.")
        try:
            self.local.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OxherdError(f"Cannot create {self.local}: {error.strerror}. Pass another --storage.") from error
        if not os.access(self.local, os.W_OK):
            raise OxherdError(f"{self.local} is read-only. Pass another --storage.")
        if self.is_remote:
            locations.write(probe := f"{self.root}/.probe-{uuid.uuid4().hex}", b"")
            locations.remove(probe)
        return self

    @property
    def is_remote(self) -> bool:
        return locations.is_remote(self.root)

    @property
    def local(self) -> Path:
        """For what needs a disk. With storage on S3, it is a folder of the user's on this machine."""
        if not self.is_remote:
            return Path(self.root)
        name = f"{self.root.split('/')[2]}-{hashlib.sha256(self.root.encode()).hexdigest()[:8]}"
        return platformdirs.user_data_path("oxherd") / name

    @property
    def datasets(self) -> str:
        return f"{self.root}/datasets"

    @property
    def demo_source(self) -> Path:
        return self.local / "demo" / "shapes"

    @property
    def mlflow_database(self) -> Path:
        return self.local / "mlflow.db"

    @property
    def mlflow_artifacts(self) -> str:
        """As a URI."""
        return f"{self.root}/artifacts" if self.is_remote else Path(self.root, "artifacts").as_uri()

    @property
    def runs(self) -> str:
        return f"{self.root}/train"

    @property
    def sweeps(self) -> str:
        return f"{self.root}/tune"

    def run(self, name: str) -> str:
        return f"{self.runs}/{name}"

    def sweep(self, name: str) -> str:
        return f"{self.sweeps}/{name}"
