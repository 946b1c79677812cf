"""Whether to use torch.compile, and what happens when it fails."""

from collections.abc import Callable
from typing import Any

import torch

from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.text import first_line
from oxherd.training.world import World
from oxherd_models.sizes import SIZES

MOST_COMPILED_SHAPES = 256

# Estimates, near what YOLOX-s gave on an H200. Each input size is compiled once.
SECONDS_TO_COMPILE = 180
SHARE_SAVED_BY_COMPILING = 0.25
PIXELS_A_SECOND = 1000 * 640**2  # that YOLOX-s trains on, uncompiled
SHORTEST_REPLAYED_PASS, SHORTEST_ORDINARY_PASS = 0.009, 0.04  # seconds, however small the work; not measured


def gpu_step_seconds(config: Config, workers: int) -> float:
    work = (SIZES[config.model].width / SIZES["s"].width) ** 2 * config.image_size**2
    shortest = config.optim.accumulate * (SHORTEST_REPLAYED_PASS if config.cuda_graphs else SHORTEST_ORDINARY_PASS)
    return max(config.batch_size / workers * work / PIXELS_A_SECOND, shortest)


def repays_compiling(config: Config, steps_left: int, world: World) -> bool:
    if config.compile != "auto" or world.device.type != "cuda":
        return config.compile == "always"
    seconds = steps_left * gpu_step_seconds(config, world.size)
    sizes = 1 + config.augment.multiscale_down + config.augment.multiscale_up
    return SHARE_SAVED_BY_COMPILING * seconds > sizes * SECONDS_TO_COMPILE


class Compiler:
    """Its functions are compiled whole, or else the user is told. With `always`, that is an error."""

    def __init__(self, setting: str, tell: Callable[[str], None]) -> None:
        self._is_strict, self._tell, self._has_given_up = setting == "always", tell, False

    def __call__[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        compiled = torch.compile(function, dynamic=False, fullgraph=True)
        dynamo: Any = torch._dynamo

        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            if not self._has_given_up:
                try:
                    with (
                        dynamo.config.patch(recompile_limit=MOST_COMPILED_SHAPES),
                        # So that the backward pass fails here too, before anything has run.
                        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
                    ):
                        return compiled(*arguments, **keywords)
                except (dynamo.exc.TorchDynamoException, dynamo.exc.FailOnRecompileLimitHit) as error:
                    self.give_up(first_line(getattr(error, "inner_exception", error)).rstrip("."))
            return function(*arguments, **keywords)

        return call

    def give_up(self, reason: str) -> None:
        if self._is_strict:
            raise OxherdError(f"compile is always, but torch.compile cannot be used: {reason}. Pass --compile never.")
        self._has_given_up = True
        self._tell(f"Training goes on without torch.compile, which is slower: {reason}.")
