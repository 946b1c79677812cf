"""Sides that stay loaded, each in its own process, and take turns. So a change in the machine's speed hits them all."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.sides import OFFLINE

ANSWER = "answer: "  # tells a side's result from what its libraries print


class Side(NamedTuple):
    arguments: Sequence[object]  # of `python -m`
    folders: Sequence[Path] = ()  # to import a peer from


def take_turns(sides: Mapping[str, Side], rounds: int) -> dict[str, list[Any]]:
    """Each side's answers. A first round, which warms them up, is left out."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(_start(side)) for name, side in sides.items()}
        answers = [{name: _ask(name, process) for name, process in processes.items()} for _ in range(1 + rounds)]
    return {name: [answer[name] for answer in answers[1:]] for name in sides}


def answer_turns(turn: Callable[[], Any]) -> None:
    """What a side's process does once it is loaded."""
    for _ in sys.stdin:
        print(f"\n{ANSWER}{json.dumps(turn())}", flush=True)


def _start(side: Side) -> subprocess.Popen:
    path = [*(str(folder.absolute()) for folder in side.folders), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | OFFLINE | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(path)}
    command = [sys.executable, "-W", "ignore", "-m", *map(str, side.arguments)]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _ask(name: str, process: subprocess.Popen) -> Any:
    print(file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(ANSWER):
            return json.loads(line.removeprefix(ANSWER))
    sys.exit(f"{name} ended without an answer")
