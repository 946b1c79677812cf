"""A setting whose value is a function of the user's. Only its name is logged and stored."""

import importlib.util
import pickle
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from oxherd.errors import OxherdError
from oxherd.text import first_line


@dataclass
class UserFunction:
    name: str  # FILE.py:FUNCTION or MODULE:FUNCTION
    _function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)

    def load(self) -> Callable[..., Any]:
        """Reading a config runs no code. The driver loads the function, and workers get it from there."""
        if self._function is None:
            try:
                self._function = _find(self.name)
            except Exception as error:  # the user's module may raise anything
                raise OxherdError(f"Cannot load {self.name}: {type(error).__name__}: {first_line(error)}") from error
        return self._function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # it takes the code along if another process could not import it

        return _unpickled, (self.name, cloudpickle.dumps(self._function))


def _unpickled(name: str, function: bytes) -> UserFunction:
    return UserFunction(name, pickle.loads(function))


def _find(name: str) -> Callable[..., Any]:
    source, _, attribute = name.rpartition(":")
    if source.endswith(".py"):
        spec = importlib.util.spec_from_file_location("oxherd_user_file", source)
        assert spec and spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        found = getattr(module, attribute)
    else:
        found = pkgutil.resolve_name(name)
    if not callable(found):
        raise TypeError(f"{attribute} is not a function")
    return found


def _as_user_function(value: Any) -> UserFunction:
    if isinstance(value, UserFunction):
        return value
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        return UserFunction(f"{named.__module__}:{named.__qualname__}", value)
    if not isinstance(value, str) or not all(value.rpartition(":")):
        raise ValueError("give FILE.py:FUNCTION or MODULE:FUNCTION")
    return UserFunction(value)


NamedFunction = Annotated[
    UserFunction, PlainValidator(_as_user_function), PlainSerializer(lambda function: function.name, return_type=str)
]
