"""The runtime in a new environment: its size, and for an export its AP, peak memory and time to the first boxes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import oxherd
from oxherd.data.dataset import Dataset
from oxherd.evaluation.metrics import ScoredImage, score
from oxherd.model.folder import read_model_info

RUNTIME = Path(__file__).parents[1] / "models"
STARTS = 5
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
# VmHWM, because ru_maxrss starts from the parent's size.
PROGRAM = """
import json, pathlib, re, sys
import oxherd_runtime
model = oxherd_runtime.load(sys.argv[1], backend=sys.argv[2], threads=1)
for found in model.detect(sys.argv[3:], 0.001):
    print(json.dumps(found.to_dict()), flush=True)
print(re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs=2, action="append", required=True, metavar=("MODEL_FOLDER", "DATA"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run([sys.executable, "-m", "venv", scratch / "env"], check=True)
        python, cases = scratch / "env/bin/python", []
        for number, (model, data) in enumerate(arguments.run):
            export = oxherd.export(model, scratch / f"{number}.onnx").path
            cases.append((model, export, oxherd.prepare(data, scratch / f"data-{number}")))
        for backend, extra in (("onnxruntime", ""), ("openvino", "[openvino]")):
            subprocess.run(
                [python, "-m", "pip", "install", "--quiet", f"{RUNTIME}{extra}"], env=ENVIRONMENT, check=True
            )
            size = sum(file.lstat().st_size for file in (scratch / "env").rglob("*") if file.is_file())
            print(f"\n{backend}: the environment has {size / 1e6:.0f} MB")
            for model, export, dataset in cases:
                figures = measure([python, "-c", PROGRAM, export, backend], dataset, scratch)
                print(f"{model}: AP {read_model_info(model).metrics['AP']:.5f} in training; {figures}")


def measure(command: list[str | Path], dataset: Dataset, scratch: Path) -> str:
    records = list(dataset.split("val"))
    files = [scratch / f"{row}.jpg" for row in range(len(records))]
    for file, record in zip(files, records, strict=True):
        file.write_bytes(record.content)
    *lines, kibibytes = subprocess.check_output([*command, *files], env=ENVIRONMENT).splitlines()
    images = []
    for r, found in zip(records, map(json.loads, lines), strict=True):
        labels = np.array([dataset.classes.index(label) for label in found["labels"]], int)
        columns = np.reshape(found["boxes"], (-1, 4)), labels, np.array(found["scores"])
        images.append(ScoredImage(r.boxes, r.labels, r.areas, r.crowd, r.difficult, *columns))
    start = statistics.median(seconds_to_first_line([*command, files[0]]) for _ in range(STARTS))
    ap = score(images, dataset.classes).metrics["AP"]
    return f"AP {ap:.5f} here, a peak of {1024 * int(kibibytes) / 1e6:.0f} MB, first boxes after {start:.2f} s"


def seconds_to_first_line(command: list[str | Path]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
    return seconds


if __name__ == "__main__":
    main()
