"""Recipes: the settings that apply where the user gave none. Each may depend on the user's own choices."""

import math
from collections.abc import Callable

from oxherd.config.keys import Settings
from oxherd.config.schema import Config

Recipe = Callable[[Config, int], Settings]  # from the config so far, and the number of training images

SHORT_EPOCHS, LONG_EPOCHS = 8, 30
MOST_AVERAGED_STEPS = 5000  # the paper's decay of 0.9998

RUN_LENGTHS: dict[str, Settings] = {
    "finetune": {},
    "scratch": {"epochs": 100},
    "paper": {"epochs": 300, "batch_size": 64},
}

# What `oxherd train` does when it is given no data. It stands in for the user's choices, under their real ones.
DEMO: Settings = {"weights": "none", "image_size": 128, "epochs": 10, "batch_size": 16}


def finetune(config: Config, images: int) -> Settings:
    """A short run must learn fast, and a long one must not learn its images by heart."""
    length = min(max((config.epochs - SHORT_EPOCHS) / (LONG_EPOCHS - SHORT_EPOCHS), 0), 1)
    averaged_steps = min(max(config.epochs * images / config.batch_size / 8, 1), MOST_AVERAGED_STEPS)

    def between(short: float, long: float) -> float:
        return round(short + length * (long - short), 5)

    return {
        "augment.mosaic_prob": between(0.5, 1.0),
        "augment.plain_epochs": config.epochs / 4,
        "augment.oversample": 0.5,  # AP weighs every class alike. Balanced data is left as it is
        "optim.lr": between(2e-3, 3e-3),
        "optim.momentum": between(0.8, 0.9),
        "optim.warmup_steps": round(between(5, 15)),
        "optim.freeze": "stage1" if length < 0.5 else "none",
        "optim.weight_decay": between(0.01, 0.1),
        "optim.ema_decay": round(1 - 1 / averaged_steps, 5),
        "optim.ema_ramp_steps": math.ceil(averaged_steps / 2),
        "evaluate.every": _evaluation_interval(config),
    }


def scratch(config: Config, images: int) -> Settings:
    return {
        "augment.mosaic_prob": 1.0,
        "augment.plain_epochs": config.epochs / 8,
        "optim.lr": 1e-2,
        "optim.backbone_lr_scale": 1.0,
        "optim.class_lr_scale": 1.0,
        "optim.warmup_steps": 30,
        "optim.weight_decay": 0.01,
        "evaluate.every": _evaluation_interval(config),
    }


def _evaluation_interval(config: Config) -> int:
    if config.minutes:  # evaluations take their time from the steps
        return min(math.ceil(config.epochs / 3), 10)
    return min(math.ceil(config.epochs / 10), 10)


def paper(config: Config, images: int) -> Settings:
    longest_phase = config.epochs / 5  # so that a short run is not all warm-up and plain phase
    small_model_changes = {
        "augment.mosaic_prob": 0.5 if config.model == "nano" else 1.0,
        "augment.scale_min": 0.5,
        "augment.scale_max": 1.5,
        "augment.mixup_prob": 0.0,
        "augment.multiscale_down": 3,
        "augment.multiscale_up": 7,
    }
    return {
        "loss.ignore_crowds": False,
        "augment.mosaic_prob": 1.0,
        "augment.affine_prob": 0.0,
        "augment.scale_min": 0.1,
        "augment.scale_max": 2.0,
        "augment.rotation": 10.0,
        "augment.shear": 2.0,
        "augment.mixup_prob": 1.0,
        "augment.min_visibility": 0.0,
        "augment.trim": False,
        "augment.multiscale_down": 5,
        "augment.multiscale_up": 5,
        "augment.plain_epochs": min(15, longest_phase),
        "optim.name": "sgd",
        "optim.backbone_lr_scale": 1.0,
        "optim.class_lr_scale": 1.0,
        "optim.warmup_steps": round(min(5, longest_phase) * images / config.batch_size),
        "optim.max_grad_norm": 0.0,
        "optim.schedule": "cosine",
        "optim.final_lr_scale": 0.05,
        "optim.ema_decay": 0.9998,
        "evaluate.every": 10,
        "evaluate.average_boxes": False,
    } | (small_model_changes if config.model in ("nano", "tiny") else {})


RECIPES: dict[str, Recipe] = {"finetune": finetune, "scratch": scratch, "paper": paper}


def companions(config: Config) -> Settings:
    """Settings that only make sense together with another, whoever chose that one."""
    settings: Settings = {}
    if config.assign.rule == "center":
        settings["assign.center_radius"] = 1.5
    if config.optim.name == "sgd":
        settings |= {"optim.lr": 0.01 * config.batch_size / 64, "optim.weight_decay": 5e-4}
    if config.weights == "none":  # frozen random layers would stay random
        settings["optim.freeze"] = "none"
    return settings
