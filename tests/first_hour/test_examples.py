"""The docs' examples as they are written, except that every run is made tiny and needs no download."""

import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import pytest
import torch

from oxherd_models.yolox import YOLOX
from tests.commands import Command, flags
from tests.first_hour.examples import PAGES, ROOT, blocks

pytestmark = pytest.mark.long

TUTORIAL = ROOT / "docs" / "tutorial.md"

# Statistics from three steps on random weights would make the outputs explode, and no export of that can be verified.
TINY = {"image_size": 64, "epochs": 1, "batch_size": 8, "optim.freeze_batch_norm": True}
PRELUDES = {
    "sh": f"""
set -euo pipefail
make() {{ command make --dry-run --directory {ROOT} "$@"; }}  # test_install.py runs them
oxherd() {{
    case $* in
        train*--minutes*) command oxherd "$@" --weights none ;;  # its budgets choose the size and the epochs
        train*) command oxherd train --weights none "${{@:2}}" {" ".join(flags(TINY))} ;;
        tune*--latency-ms*) command oxherd "$@" --weights none --epochs 1 --trials 2 ;;
        tune*) command oxherd tune --weights none "${{@:2}}" {" ".join(flags(TINY))} --trials 2 ;;
        ui*) command oxherd "$@" & curl --fail --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:5000/health ;;
        *) command oxherd "$@" ;;
    esac
}}
""",
    "python": f"""
import oxherd
oxherd.train = lambda real=oxherd.train, **given: real(**{{"weights": "none"}} | given | {TINY})
oxherd.tune = lambda real=oxherd.tune, **given: real(**{{"weights": "none"}} | given | {TINY} | {{"trials": 2}})
""",
}


@pytest.fixture(scope="module")
def files(shapes_source, tmp_path_factory):
    """Those that the examples speak of. The README's come first, and register the model that other pages use."""
    folder = tmp_path_factory.mktemp("files")
    pets = shutil.copytree(shapes_source, folder / "pets")
    for copy in (pets / "test", folder / "photos"):
        shutil.copytree(pets / "val", copy)
    shutil.copy(pets / "annotations" / "instances_val.json", pets / "annotations" / "instances_test.json")
    image = cv2.imread(str(pets / "val" / "0001.jpg"))
    (folder / "more").mkdir()
    for name in ("cat.jpg", "a.jpg", "b.png", "more/c.png"):
        cv2.imwrite(str(folder / name), image)
    video = cv2.VideoWriter(str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, image.shape[1::-1])
    video.write(image)
    video.release()
    torch.save({"model": YOLOX("nano", 3).state_dict()}, folder / "yolox_nano.pth")
    (folder / "runs").mkdir()
    return [*folder.iterdir(), ROOT / "pipelines", Path(sys.prefix).absolute()]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and any(b.is_run for b in blocks(page))], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(page, files, tmp_path):
    for file in files:
        (tmp_path / (".venv" if file == files[-1] else file.name)).symlink_to(file)
    run_examples(page, PRELUDES, tmp_path)


def test_the_tutorial_ends_with_a_better_champion_that_finds_cells(shared_data, reference_weights, tmp_path):
    """On the real data, with fewer epochs. Local copies take the place of its two downloads."""
    shutil.copytree(shared_data / "bccd", tmp_path / "BCCD_Dataset" / "BCCD", copy_function=shutil.copyfile)
    prelude = f"""
set -euo pipefail
chmod -R u+w BCCD_Dataset
oxherd() {{
    case $1 in
        train) command oxherd train --weights {reference_weights} "${{@:2}}" --epochs 3 ;;
        *) command oxherd "$@" ;;
    esac
}}
"""
    output = run_examples(TUTORIAL, {"sh": prelude, "python": ""}, tmp_path)
    assert "cells@champion is now version 2" in output
    assert re.search(r"^Counter\(\{'RBC': \d+", output, re.MULTILINE)
    for file in ("report.html", "audit/findings.html", "audit/findings.csv", "comparison.html", "boxes.jpg"):
        assert (tmp_path / file).is_file()


def run_examples(page, preludes, folder):
    """Returns what they printed."""
    output = ""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in (block for block in blocks(page) if block.is_run):
        program = "bash" if language == "sh" else sys.executable
        command = Command([program, "-c", preludes[language] + code], cwd=folder, env=environment)
        status = command.status()
        with suppress(ProcessLookupError):
            os.killpg(command.process.pid, signal.SIGKILL)  # a server that it left running
        assert status == 0 and "Traceback" not in command.output, f"{code}\n{command.output}"
        output += command.output
    return output
