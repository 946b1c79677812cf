"""Fills a storage, and writes down what it did. This runs on release 0.1.0, so its imports never change.

Usage: make_storage_0_1_0.py FOLDER, which holds that release in code/, and the datasets unsplit/ and split/.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from oxherd.tracking.code_version import code_version

import oxherd
from oxherd.cluster.connect import connect


def train_until_a_checkpoint(settings, checkpoints):
    """Returns the step of the last checkpoint."""

    def interrupt():
        while not list(checkpoints.glob("*.safetensors")):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        oxherd.train(**settings)
    except KeyboardInterrupt:
        return max(int(file.name.split("-")[1]) for file in checkpoints.glob("*.safetensors"))
    raise AssertionError("the run ended before it was interrupted")


def main(folder):
    assert Path(oxherd.__file__).is_relative_to(folder / "code")
    storage = folder / "storage"
    shards = oxherd.prepare(folder / "split", storage / "shards").location

    common = {"data": str(folder / "unsplit"), "storage": str(storage), "image_size": 64, "threads": 1}
    common |= {"precision": "fp32", "augment.mosaic_prob": 0}
    finished = common | {"name": "finished", "weights": "none", "epochs": 8, "evaluate.every": 8, "register": "blocks"}
    with connect():
        run = oxherd.train(**finished)
        unfinished = common | {"name": "unfinished", "weights": run.model, "epochs": 4, "register": "continued"}
        stopped_at = train_until_a_checkpoint(unfinished, storage / "train" / "unfinished" / "checkpoints")
        sweep = common | {"weights": run.registered, "epochs": 1, "reduction": 1, "concurrency": 1}
        swept = oxherd.tune(**sweep, trials=2)
        child = oxherd.train(**common | {"data": shards, "weights": run.model, "epochs": 1, "batch_size": 4})

    (prepared,) = (manifest.parent for manifest in storage.glob("datasets/*/oxherd-dataset.json"))
    onnx = oxherd.export(run.model, storage / "blocks.onnx").path
    models = {"folder": run.model, "registered": run.registered, "onnx": onnx, "trial": swept.model}
    photo = folder / "split" / "val" / "001.jpg"
    facts = {
        "code_version": code_version(),
        "storage": str(storage),
        "source": common["data"],
        "prepared": str(prepared),
        "fingerprint": oxherd.models.versions("blocks", storage=storage)[0].dataset_fingerprint,
        "shards": shards,
        "models": models,
        "child": child.model,
        "AP": {
            form: oxherd.evaluate(model, shards, storage=storage, report="none").metrics["AP"]
            for form, model in models.items()
        },
        "photo": str(photo),
        "found": oxherd.load(run.model).predict(photo)[0].to_dict(),
        "finished": {"settings": finished, "run_id": run.run_id, "steps": run.steps, "AP": run.metrics["AP"]},
        "unfinished": {"settings": unfinished, "step": stopped_at, "steps": run.steps // 8 * 4},
        "sweep": {
            "settings": sweep,
            "name": swept.name,
            "run_id": swept.run_id,
            "metrics": [trial.metrics for trial in swept.trials],
        },
    }
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
