"""Building layers whose weights are about to be replaced."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode


class Uninitialised(TorchFunctionMode):
    """In this context `torch.nn.init` does nothing. Random weights take seconds for the large sizes.

    The meta device would do the same, but initialising on it imports sympy, which takes half a second.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return None if getattr(func, "__module__", None) == "torch.nn.init" else func(*args, **kwargs or {})
