"""The built-in space of release 0.1.0. Its sweeps, and the first ones in format 3, do not record that they used it."""

from oxherd.config.keys import Settings
from oxherd.config.space import Kind, Range, Space


def first_built_in_space(values: Settings) -> Space:
    """`values` are the baseline's. A sweep is recognised by these numbers, so they must never change."""
    ranges: dict[str, tuple[Kind, float, float]] = {
        "assign.iou_weight": ("uniform", 1, 6),
        "loss.box_weight": ("log" if values["loss.box_weight"] else "uniform", 2.5, 10),
        "assign.center_radius": ("uniform", 1, 3.5),
        "optim.lr": ("log", values["optim.lr"] / 4, values["optim.lr"] * 2.5),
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
