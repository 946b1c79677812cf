import os
from pathlib import Path

import pytest
import torch

from oxherd.config.keys import flatten
from oxherd.config.resolve import resolve
from oxherd.data.demo import write_demo_dataset
from oxherd.data.ingest.preparation import prepare
from oxherd.training.job import Job

# Tests reach no other host, and ignore the developer's own cluster, store and storage.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "OXHERD_STORAGE", "OXHERD_WEIGHTS_MIRROR"):
    os.environ.pop(name, None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of some hundred processes compiles the project again
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # a command's idle threads must not spin on the cores of other tests
torch.set_num_threads(1)  # the tensors here are too small to gain from more

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that parallel workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "end_to_end")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def reference_weights(shared_data):
    return shared_data / "reference" / "yolox_nano_coco.pth"


@pytest.fixture(scope="session")
def shapes_source(tmp_path_factory):
    return write_demo_dataset(tmp_path_factory.mktemp("source") / "shapes", train_images=24, val_images=5)


@pytest.fixture(scope="session")
def shapes(shapes_source, tmp_path_factory):
    return prepare(str(shapes_source), str(tmp_path_factory.mktemp("prepared") / "shapes"))


@pytest.fixture
def make_job(shapes, tmp_path):
    """Six steps from scratch, on tiny images."""

    def make(folder="run", dataset=shapes, pretrained=None, **settings):
        chosen = {"data": dataset.location, "weights": "none", "image_size": 64, "batch_size": 8, "epochs": 2}
        chosen |= {"optim.warmup_steps": 2} | flatten(settings)
        return Job(resolve(chosen, len(dataset.split("train"))), dataset, pretrained, str(tmp_path / folder))

    return make
