"""Settings for a real sweep that takes seconds."""

import json
import shutil

from oxherd.api.inputs import open_job
from oxherd.data.demo import write_demo_dataset
from oxherd.model.folder import save_model
from oxherd.training.events import Stepped
from tests.data.builders import put
from tests.training.runs import run


def quick_trials(shapes_source, folder):
    """Trials of six steps, from weights that have learnt enough for their scores to differ. There is a test split."""
    data = shutil.copytree(shapes_source, folder / "data")
    other = write_demo_dataset(folder / "other", train_images=32, val_images=1)  # its first 24 are the training images
    labels = json.loads((other / "annotations/instances_train.json").read_text())
    labels["images"] = labels["images"][24:]
    labels["annotations"] = [entry for entry in labels["annotations"] if entry["image_id"] > 24]
    put(data / "annotations/instances_test.json", json.dumps(labels))
    for image in labels["images"]:
        put(data / "test" / image["file_name"], (other / "train" / image["file_name"]).read_bytes())
    small = {"data": data, "image_size": 64, "batch_size": 12}
    job = open_job(small | {"weights": "none", "epochs": 40, "evaluate.every": 40, "storage": folder})
    state, _ = run(job, until=lambda event: isinstance(event, Stepped) and event.step == 70)
    save_model(state.model(), folder / "weights")
    return small | {"weights": folder / "weights", "epochs": 3}
