"""A search space: which settings a sweep varies, and over what."""

import json
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from oxherd.config.keys import DECIDED_BY, PLACEMENT_KEYS, Settings, build, flatten, read_tree
from oxherd.config.schema import Config
from oxherd.errors import OxherdError

Kind = Literal["uniform", "log", "int", "choice"]

KINDS: dict[str, Kind] = {"uniform": "uniform", "log": "log", "int": "int", "choice": "choice"}
KINDS |= {"loguniform": "log", "integer": "int"}
FORMS = "Write {uniform: [LOW, HIGH]}, {log: [LOW, HIGH]}, {int: [LOW, HIGH], step: N} or {choice: [A, B, ...]}."
GROUPS = ("dataset", "assign", "loss", "augment", "optim", "evaluate")
CORNERS_CHECKED = 100


@dataclass(frozen=True)
class Range:
    kind: Kind
    values: tuple[Any, ...]  # the choices, or else the lowest and highest value
    step: int = 1

    def __contains__(self, value: Any) -> bool:
        if self.kind == "choice":
            return value in self.values
        low, high = self.values
        return bool(low <= value <= high) and (self.kind != "int" or (value - low) % self.step == 0)

    def __str__(self) -> str:
        """As it is written in a file."""
        step = f", step: {self.step}" if self.step != 1 else ""
        return f"{{{self.kind}: {json.dumps(self.values, ensure_ascii=False)}{step}}}"

    def test_values(self) -> tuple[Any, ...]:
        """If these are valid, all are."""
        if self.kind == "choice":
            return self.values
        low, high = self.values
        return low, high, low + self.step if self.kind == "int" else low + (high - low) / 2**0.5


Space = dict[str, Range]


def built_in_space(baseline: Config) -> Space:
    """Each range is stretched, if need be, to hold the baseline's value."""
    values = flatten(baseline.model_dump())
    ranges: dict[str, tuple[Kind, float, float]] = {
        "assign.iou_weight": ("uniform", 1, 6),
        "loss.box_weight": ("log" if baseline.loss.box_weight else "uniform", 2.5, 10),
        "assign.center_radius": ("uniform", 1, 3.5),
        "optim.lr": ("log", baseline.optim.lr / 4, baseline.optim.lr * 2.5),
        "augment.mosaic_prob": ("uniform", 0, 1),
        "augment.mixup_prob": ("uniform", 0, 0.3),
        "augment.rotation": ("uniform", 0, 6),
        "augment.hue": ("uniform", 0, 15),
        "augment.saturation": ("uniform", 0, 60),
        "augment.value": ("uniform", 0, 60),
    }
    for smallest, largest in (
        ("augment.scale_min", "augment.scale_max"),
        ("augment.mixup_scale_min", "augment.mixup_scale_max"),
    ):
        middle = min(max(1.0, values[smallest]), values[largest])  # the two ranges meet here, so they never cross
        ranges |= {smallest: ("uniform", 0.4 * middle, middle), largest: ("uniform", middle, 1.8 * middle)}
    return {
        key: Range(kind, (float(min(low, values[key])), float(max(high, values[key]))))
        for key, (kind, low, high) in ranges.items()
    }


def read_space(path: str | Path) -> Space:
    space: Space = {}
    for name, entry in read_tree(path, "search space", "`assign.iou_weight: {uniform: [1, 6]}`").items():
        nested = name in GROUPS and isinstance(entry, Mapping)
        for spelling, description in [(f"{name}.{k}", v) for k, v in entry.items()] if nested else [(name, entry)]:
            key = str(spelling).replace("-", "_")
            try:
                if key in space:
                    raise OxherdError(f"{key} is given twice. Keep one.")
                space[key] = _read_range(key, description)
            except OxherdError as error:
                raise OxherdError(f"In {path}: {error}") from None
    if not space:
        raise OxherdError(f"{path} names no setting to search. {FORMS}")
    return space


def check_space(space: Space, try_out: Callable[[Settings], object]) -> None:
    """Settings can be wrong together, such as a smallest zoom above the largest, so try the ends in combination."""
    rng = random.Random(0)
    for _ in range(CORNERS_CHECKED):
        try:
            try_out({key: rng.choice(values.test_values()) for key, values in space.items()})
        except OxherdError as error:
            raise OxherdError(f"The search space allows settings that cannot run. {error}") from None


def _read_range(key: str, description: Any) -> Range:
    if key in (*PLACEMENT_KEYS, "name", "log_every"):
        raise OxherdError(
            f"{key} does not change what a trial learns, so there is nothing to search. Pass it as a flag."
        )
    if key in DECIDED_BY:
        raise OxherdError(f"{key} is a budget, which cannot be searched. Search {DECIDED_BY[key]} instead.")
    if key == "data" or key.startswith("dataset."):
        raise OxherdError(
            f"{key} changes the data, and scores on different data cannot be compared. Run a sweep for each."
        )
    kinds = [word for word in description if word in KINDS] if isinstance(description, Mapping) else []
    if len(kinds) != 1 or not isinstance(texts := description[kinds[0]], list) or not texts:
        raise OxherdError(f"it is not clear how to search {key}. {FORMS}")
    kind = KINDS[kinds[0]]
    if extra := set(description) - ({kinds[0], "step"} if kind == "int" else {kinds[0]}):
        raise OxherdError(f"{key} has an unknown option, {extra.pop()}. {FORMS}")

    values = tuple(flatten(build(Config, {key: text}).model_dump())[key] for text in texts)
    if kind == "choice":
        return Range(kind, tuple(dict.fromkeys(values)))
    if len(values) != 2 or type(values[0]) not in (int, float) or values[0] >= values[1]:
        raise OxherdError(f"{key} needs two numbers, the lower first, for a range. {FORMS}")
    if kind == "log" and values[0] <= 0:
        raise OxherdError(f"{key} cannot start at {values[0]} on a log scale. Use uniform, or start above 0.")
    if kind != "int":
        if isinstance(values[0], int):
            raise OxherdError(f"{key} is a whole number. Write {{int: {list(values)}}}.")
        return Range(kind, values)
    step = description.get("step", "1")
    if not str(step).isdecimal() or int(step) < 1 or values[0] % 1 or (values[1] - values[0]) % int(step):
        raise OxherdError(f"{key} needs whole numbers, and a step that divides the distance between them.")
    return Range(kind, (int(values[0]), int(values[1])), int(step))
