"""What a sweep searches by default, and what it tries first. Both are relative to the baseline, as the recipe varies.

A sweep stores its space, so a change to these numbers reaches only new sweeps.
"""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from oxherd.config.keys import Settings, as_settings
from oxherd.config.schema import Config, OptimConfig
from oxherd.config.space import Point, Range, Space, rounded

FREEZE, AUGMENTATION, ORIENTATION, MOSAIC, SIZE = "optim.freeze", "augmentation", "orientation", "mosaic", "size"

FACTORS = {  # the ends of each range, as multiples of the baseline's value
    "optim.lr": (0.25, 4.0),
    "loss.box_weight": (0.5, 2.0),
    "assign.iou_weight": (0.33, 2.0),
    "assign.center_radius": (0.4, 1.4),
}
FREEZE_STEPS = (-2, 1)  # how many stages fewer, and more, may be frozen
STRENGTHS = {"weaker": 0.5, "baseline": 1.0, "stronger": 1.5, "strongest": 2.0}  # of mosaic, mixup, zoom and colour
ORIENTATIONS: dict[str, Settings] = {
    "no flips": {"augment.flip_prob": 0.0, "augment.vertical_flip_prob": 0.0, "augment.quarter_turn_prob": 0.0},
    "upright": {"augment.vertical_flip_prob": 0.0, "augment.quarter_turn_prob": 0.0},
    "both flips": {"augment.vertical_flip_prob": 0.5, "augment.quarter_turn_prob": 0.0},
    "flips and turns": {"augment.vertical_flip_prob": 0.5, "augment.quarter_turn_prob": 0.5},
}
MOSAICS: dict[str, Settings] = {"ordinary": {"augment.aim_prob": 0.0}, "aimed": {"augment.aim_prob": 1.0}}
SMALLER_INPUT, LARGER_INPUT = 0.8, 1.25  # under a latency limit: of the baseline's input, and of the default one
CANDIDATES: list[Point] = [  # in the order of trial. A number is a factor, or for FREEZE a number of stages
    {"optim.lr": 2.0},
    {MOSAIC: "aimed"},
    {ORIENTATION: "flips and turns"},
    {"optim.lr": 2.0, FREEZE: -1},
    {AUGMENTATION: "stronger"},
    {"optim.lr": 0.5, FREEZE: +1},
    {"loss.box_weight": 1.5},
    {"assign.center_radius": 0.6, "assign.iou_weight": 1.67},
]

FROZEN_PARTS: tuple[str, ...] = get_args(OptimConfig.model_fields["freeze"].annotation)  # the least first
LIMITS = {"mosaic_prob": 1.0, "mixup_prob": 1.0, "hue": 90.0, "saturation": 255.0, "value": 255.0}
WIDEST_ZOOM = (0.1, 2.0)  # the paper's


def built_in_space(baseline: Config, fixed: Collection[str] = (), has_handed_classes: bool = False) -> Space:
    """`fixed` are the settings that the user gave, which are left as they are."""
    values = as_settings(baseline)
    space = {
        key: Range("log", (min(rounded(low * value), value), max(rounded(high * value), value)))
        for key, (low, high) in FACTORS.items()
        if (value := values[key])
    }
    if baseline.weights != "none":  # frozen random layers would stay random
        steps = range(FREEZE_STEPS[0], FREEZE_STEPS[1] + 1)
        space[FREEZE] = Range("choice", tuple(dict.fromkeys(_frozen(baseline.optim.freeze, step) for step in steps)))
    if {"augment.scale_min", "augment.scale_max"} & set(fixed):  # or the two could cross
        fixed = {*fixed, "augment.scale_min", "augment.scale_max"}
    strengths = {name: _augmentation(values, strength) for name, strength in STRENGTHS.items()}
    space[AUGMENTATION] = _presets(strengths, values, fixed)
    if baseline.augment.mosaic_prob:
        space[MOSAIC] = _presets(MOSAICS, values, fixed)
    # A vertical flip is a mirror image too, and a turn makes a left arrow point up.
    if baseline.augment.flip_prob and not has_handed_classes:
        space[ORIENTATION] = _presets(ORIENTATIONS, values, fixed)
    return {name: each for name, each in space.items() if name not in fixed and len(each.values) > 1}


def informed_candidates(space: Space, baseline: Point) -> list[Point]:
    """Each holds only what it changes. A change that the space does not allow is left out of it."""
    sizes = [{SIZE: name} for name in space[SIZE].values] if SIZE in space else []
    candidates: list[Point] = []
    for relative in [*sizes, *CANDIDATES]:
        moved = {name: _moved(name, baseline[name], change) for name, change in relative.items() if name in space}
        changes = {name: value for name, value in moved.items() if value != baseline[name] and value in space[name]}
        if changes and changes not in candidates:
            candidates.append(changes)
    return candidates


def _moved(name: str, value: Any, change: Any) -> Any:
    if isinstance(change, str):
        return change
    return _frozen(value, change) if name == FREEZE else rounded(value * change)


def _frozen(part: str, stages_more: int) -> str:
    stages = [each for each in FROZEN_PARTS if each != "stem" or each == part]  # the stem alone is next to nothing
    return stages[min(max(stages.index(part) + stages_more, 0), len(stages) - 1)]


def _augmentation(baseline: Settings, strength: float) -> Settings:
    if strength == 1:
        return {}
    settings = {f"augment.{key}": min(strength * baseline[f"augment.{key}"], most) for key, most in LIMITS.items()}
    for key in ("augment.scale_min", "augment.scale_max"):
        settings[key] = min(max(baseline[key] ** strength, WIDEST_ZOOM[0]), WIDEST_ZOOM[1])
    return {key: rounded(value) for key, value in settings.items()}


def _presets(changes: Mapping[str, Settings], baseline: Settings, fixed: Collection[str]) -> Range:
    """Each sets the same settings, no two are equal, and one is the baseline."""
    varied = [key for each in changes.values() for key in each if key not in fixed and each[key] != baseline[key]]
    unchanged = {key: baseline[key] for key in varied}
    presets = {name: {key: each.get(key, baseline[key]) for key in unchanged} for name, each in changes.items()}
    if unchanged not in presets.values():
        presets = {"baseline": unchanged} | presets
    # Of equal ones, keep the name that fits best: the one which lost the fewest of its changes.
    by_fit = sorted(presets, key=lambda name: sum(baseline[k] != v for k, v in changes.get(name, {}).items()))
    kept = {next(name for name in by_fit if presets[name] == preset) for preset in presets.values()}
    return Range.of_presets({name: preset for name, preset in presets.items() if name in kept})
