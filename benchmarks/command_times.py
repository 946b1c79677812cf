"""Every command, from the shell and as a Python call after its imports, on a small input and a tenfold one."""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import oxherd
from benchmarks.workloads import write_photos
from oxherd.model.folder import Model, ModelInfo, save_model
from oxherd.terminal.console import console
from oxherd_models.yolox import YOLOX
from tests.commands import Command, flags

SIZES = {"small": 40, "large": 400}  # images in each split. `export` takes nano, and s, which has ten times its weights
Call = tuple[str, list[Any], dict[str, Any]]  # the Python function, its arguments, and its settings


def calls(data: Path, folder: Path, size: str) -> dict[str, Call]:
    storage, model = {"storage": folder / "runs"}, "models:/timed/1"
    training = storage | {"data": folder / "prepared", "weights": "none", "image_size": 160, "epochs": 1}
    return {
        "prepare": ("prepare", [data], {"out": folder / "prepared"}),
        "train": ("train", [], training | {"register": "timed"}),
        "tune": ("tune", [], training | {"trials": 2, "register": "timed"}),
        "evaluate": ("evaluate", [model], storage | {"data": folder / "prepared"}),
        "compare": ("compare", [model, "models:/timed/2"], storage | {"data": folder / "prepared"}),
        "audit": ("audit", [model], storage | {"data": folder / "prepared", "out": folder / "audit"}),
        "label": ("label", [model, data / "val2017"], storage | {"out": folder / "labelled"}),
        "benchmark": ("benchmark", [model], storage | {"data": folder / "prepared"}),
        "predict": ("predict", [model, data / "val2017"], storage | {"out": folder / "found"}),
        "export": ("export", [data.parent / size], {"out": folder / "model.onnx"}),
        "models list": ("models.versions", [], storage),
        "models pull": ("models.pull", ["timed"], storage | {"out": folder / "pulled"}),
        "models promote": ("models.promote", ["timed"], storage),
    }


def from_shell(command: str, call: Call) -> None:
    Command([sys.executable, "-m", "oxherd", *command.split(), *map(str, call[1]), *flags(call[2]), "--json"]).result()


def from_python(command: str, call: Call) -> None:
    reduce(getattr, call[0].split("."), oxherd)(*call[1], **call[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--skip", nargs="*", default=[], help="commands to leave out; the others need prepare, train and tune"
    )
    skipped = parser.parse_args().skip
    for name in oxherd.__all__:
        getattr(oxherd, name)

    ways: dict[str, Callable[[str, Call], None]] = {"CLI": from_shell, "Python": from_python}
    seconds: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, console.capture():
        for (size, images), model in zip(SIZES.items(), ("nano", "s"), strict=True):
            data = write_photos(Path(scratch, f"{size} photos"), images, images)
            info = ModelInfo(size=model, classes=("a",), category_ids=(0,), image_size=416)
            save_model(Model(info, YOLOX(model, 1).state_dict()), Path(scratch, size))
            for way, run in ways.items():
                for command, call in calls(data, Path(scratch, size + way), size).items():
                    if command not in skipped:
                        start = time.perf_counter()
                        run(command, call)
                        seconds[command].append(time.perf_counter() - start)

    print(f"{'Seconds':<16}" + "".join(f"{f'{size}, {way}':>15}" for size in SIZES for way in ways))
    for command, values in seconds.items():
        print(f"{command:<16}" + "".join(f"{value:>15.1f}" for value in values))


if __name__ == "__main__":
    main()
