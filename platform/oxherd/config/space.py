"""A search space: which settings a sweep varies, and over what."""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from oxherd.config.keys import DECIDED_BY, PLACEMENT_KEYS, Settings, build, fields, flatten, read_tree
from oxherd.config.schema import Config
from oxherd.errors import OxherdError

Kind = Literal["uniform", "log", "int", "choice"]

KINDS: dict[str, Kind] = {"uniform": "uniform", "log": "log", "int": "int", "choice": "choice"}
KINDS |= {"loguniform": "log", "integer": "int"}
FORMS = "Write {uniform: [LOW, HIGH]}, {log: [LOW, HIGH]}, {int: [LOW, HIGH], step: N} or {choice: [A, B, ...]}."
PRESET_FORM = "Write {presets: {NAME: {SETTING: VALUE, ...}, ...}}."
GROUPS = ("dataset", "assign", "loss", "augment", "optim", "evaluate")
CORNERS_CHECKED = 100


@dataclass(frozen=True)
class Range:
    """One dimension of a space: the values of a setting, or a choice of presets, which each set several."""

    kind: Kind
    values: tuple[Any, ...]  # the choices, or else the lowest and highest value
    step: int = 1
    presets: Mapping[str, Settings] = field(default_factory=dict)  # by their names, which are the choices

    @classmethod
    def of_presets(cls, presets: Mapping[str, Settings]) -> "Range":
        return cls("choice", tuple(presets), presets=presets)

    def __contains__(self, value: Any) -> bool:
        if self.kind == "choice":
            return value in self.values
        low, high = self.values
        return value is not None and low <= value <= high and (self.kind != "int" or (value - low) % self.step == 0)

    def __str__(self) -> str:
        """As it is written in a file."""
        if self.presets:
            return f"{{presets: {json.dumps(self.presets, ensure_ascii=False)}}}"
        step = f", step: {self.step}" if self.step != 1 else ""
        return f"{{{self.kind}: {json.dumps(self.values, ensure_ascii=False)}{step}}}"

    def test_values(self) -> tuple[Any, ...]:
        """If these are valid, all are."""
        if self.kind == "choice":
            return self.values
        low, high = self.values
        return low, high, low + self.step if self.kind == "int" else low + (high - low) / 2**0.5

    def position(self, value: Any) -> float:
        """From 0 for the first value to 1 for the last."""
        if self.kind == "choice":
            return self.values.index(value) / max(len(self.values) - 1, 1)
        low, high, value = (math.log(x) if self.kind == "log" else x for x in (*self.values, value))
        return float((value - low) / (high - low)) if high > low else 0.5

    def value_at(self, position: float) -> Any:
        """The nearest that the range has."""
        position = min(max(position, 0.0), 1.0)
        if self.kind == "choice":
            return self.values[round(position * (len(self.values) - 1))]
        low, high = self.values
        if self.kind == "int":
            return low + self.step * round(position * (high - low) / self.step)
        value = low * (high / low) ** position if self.kind == "log" else low + position * (high - low)
        return min(max(rounded(value), low), high)


Space = dict[str, Range]
Point = dict[str, Any]  # a value, or the name of a preset, for each dimension of a space


def rounded(value: float) -> float:
    """To as many digits as people can read, and more than training can tell apart."""
    return float(f"{value:.4g}")


def settings_at(space: Space, point: Point) -> Settings:
    settings: Settings = {}
    for name, value in point.items():
        settings |= space[name].presets[value] if space[name].presets else {name: value}
    return settings


def point_of(space: Space, settings: Settings) -> Point:
    """A value may be outside its range. It is None where no preset fits."""

    def preset_that_fits(presets: Mapping[str, Settings]) -> str | None:
        return next((name for name, preset in presets.items() if preset.items() <= settings.items()), None)

    return {
        name: preset_that_fits(values.presets) if values.presets else settings.get(name)
        for name, values in space.items()
    }


def searched_keys(space: Space) -> list[str]:
    """The settings that it varies."""
    keys: list[str] = []
    for name, values in space.items():
        keys += dict.fromkeys(key for preset in values.presets.values() for key in preset) if values.presets else [name]
    return keys


def part_with(space: Space, *keys: str) -> Space:
    """The dimensions that vary any of these settings."""
    return {name: values for name, values in space.items() if set(keys) & set(searched_keys({name: values}))}


def space_yaml(space: Space) -> str:
    return "".join(f"{name}: {values}\n" for name, values in space.items())


def read_space(path: str | Path) -> Space:
    return parse_space(read_tree(path, "search space", "`assign.iou_weight: {uniform: [1, 6]}`"), str(path))


def parse_space(tree: Mapping[str, Any], source: str) -> Space:
    space: Space = {}
    for name, entry in tree.items():
        nested = name in GROUPS and isinstance(entry, Mapping) and "presets" not in entry
        for spelling, description in [(f"{name}.{k}", v) for k, v in entry.items()] if nested else [(name, entry)]:
            key = str(spelling).replace("-", "_")
            try:
                if key in space:
                    raise OxherdError(f"{key} is given twice. Keep one.")
                has_presets = isinstance(description, Mapping) and "presets" in description
                space[key] = _read_presets(key, description) if has_presets else _read_range(key, description)
            except OxherdError as error:
                raise OxherdError(f"In {source}: {error}") from None
    if not (keys := Counter(searched_keys(space))):
        raise OxherdError(f"{source} names no setting to search. {FORMS}")
    if repeated := [key for key, count in keys.items() if count > 1]:
        raise OxherdError(f"In {source}: {repeated[0]} is given twice. Keep one.")
    return space


def check_space(space: Space, try_out: Callable[[Settings], object]) -> None:
    """Settings can be wrong together, such as a smallest zoom above the largest, so try the ends in combination."""
    rng = random.Random(0)
    for _ in range(CORNERS_CHECKED):
        try:
            try_out(settings_at(space, {name: rng.choice(values.test_values()) for name, values in space.items()}))
        except OxherdError as error:
            raise OxherdError(f"The search space allows settings that cannot run. {error}") from None


def _read_presets(name: str, description: Mapping[str, Any]) -> Range:
    if name in dict(fields(Config)) or not re.fullmatch(r"\w{1,100}", name, re.ASCII):
        raise OxherdError(f"{name} cannot name a choice of presets. Use one word that is not the name of a setting.")
    presets = description["presets"] if len(description) == 1 else None
    if not presets or not isinstance(presets, Mapping) or not all(isinstance(x, Mapping) for x in presets.values()):
        raise OxherdError(f"it is not clear how to search {name}. {PRESET_FORM}")
    return Range.of_presets(
        {
            str(label): {key: _read_value(key, text) for key, text in flatten(preset).items()}
            for label, preset in presets.items()
        }
    )


def _read_value(key: str, text: Any) -> Any:
    _require_searchable(key)
    return flatten(build(Config, {key: text}).model_dump())[key]


def _require_searchable(key: str) -> None:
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


def _read_range(key: str, description: Any) -> Range:
    _require_searchable(key)
    kinds = [word for word in description if word in KINDS] if isinstance(description, Mapping) else []
    if len(kinds) != 1 or not isinstance(texts := description[kinds[0]], list) or not texts:
        raise OxherdError(f"it is not clear how to search {key}. {FORMS}")
    kind = KINDS[kinds[0]]
    if extra := set(description) - ({kinds[0], "step"} if kind == "int" else {kinds[0]}):
        raise OxherdError(f"{key} has an unknown option, {extra.pop()}. {FORMS}")

    values = tuple(_read_value(key, text) for text in texts)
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
