"""The time that a short one-worker `oxherd train` spends outside its loop, in this checkout and in release 0.1.0."""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oxherd.data.demo import write_demo_dataset
from tests.commands import Command

RELEASE = "90e3d78"
CHECKOUT = Path(__file__).resolve().parents[1]
SOURCE_ROOTS = ("platform", "models")
SHORT_RUN = {"weights": "none", "image_size": 128, "batch_size": 8, "epochs": 1, "workers": 1, "device": "cpu"}
USERS_SERVICES = ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")  # each run uses its own machine and its own store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the two take turns, and the median counts")
    rounds = parser.parse_args().rounds

    with tempfile.TemporaryDirectory() as scratch:
        data = write_demo_dataset(Path(scratch, "shapes"), train_images=64, val_images=16)
        versions = {RELEASE: unpack_release(Path(scratch, "release")), "checkout": CHECKOUT}
        environments = {name: environment_for(code) for name, code in versions.items()}
        outside_loop: dict[str, list[float]] = {name: [] for name in versions}
        for _ in range(rounds):
            for name, environment in environments.items():
                whole, in_loop = time_run(data, environment)
                outside_loop[name].append(whole - in_loop)
                print(f"{name:<10}{whole:>6.1f} s, of which {in_loop:.1f} s in the loop", flush=True)

    before, now = (statistics.median(seconds) for seconds in outside_loop.values())
    print(f"Outside the loop: {before:.1f} s at {RELEASE}, {now:.1f} s in the checkout. Ratio: {now / before:.2f}")


def unpack_release(folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    if subprocess.run(["git", "archive", "--output", archive, RELEASE, *SOURCE_ROOTS], cwd=CHECKOUT).returncode:
        sys.exit(f"This needs the git history, back to commit {RELEASE}.")
    shutil.unpack_archive(archive, folder)
    return folder


def environment_for(code: Path) -> dict[str, str]:
    """The code is compiled first, as an installed package is."""
    roots = [str(code / root) for root in SOURCE_ROOTS]
    for root in roots:
        compileall.compile_dir(root, quiet=1)
    environment = {name: value for name, value in os.environ.items() if name not in USERS_SERVICES}
    environment["PYTHONPATH"] = os.pathsep.join(roots)
    show_package = [sys.executable, "-c", "import oxherd; print(oxherd.__file__)"]
    imported = subprocess.check_output(show_package, env=environment, text=True).strip()
    if not Path(imported).is_relative_to(code):
        sys.exit(f"Python imports {imported}, and not the code in {code}.")
    return environment


def time_run(data: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Seconds in all, and in the loop. The storage is new, so the run also prepares its data and makes its store."""
    with tempfile.TemporaryDirectory() as storage:
        start = time.perf_counter()
        result = Command.oxherd("train", SHORT_RUN | {"data": data, "storage": storage}, env=environment).result()
        return time.perf_counter() - start, result["train_seconds"]


if __name__ == "__main__":
    main()
