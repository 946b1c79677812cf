"""A setting whose value is a function of the user's. Only its name is logged and stored."""

import functools
import hashlib
import importlib.util
import inspect
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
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

    def code_hash(self) -> str:
        """Tells a changed function from the one that a run began with, as far as its source shows that."""
        function, given = self.load(), ""
        if isinstance(function, functools.partial):
            given = re.sub(r" at 0x\w+", "", repr((function.args, function.keywords)))
            function = function.func
        source = ""
        with suppress(OSError, TypeError):  # a function that was typed at a prompt, or a built-in one, has none
            file = self.name.rpartition(":")[0]
            source = inspect.getsource(function if inspect.isroutine(function) else type(function))
            source += Path(file).read_text(errors="replace") if file.endswith(".py") else ""
        return hashlib.sha256((source + given).encode()).hexdigest()[:8]

    def require_sendable(self) -> None:
        self.load()
        try:
            pickle.dumps(self)
        except Exception as error:  # whatever the function holds may refuse in its own way
            raise OxherdError(f"{self.name} cannot be sent to other processes: {first_line(error)}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # it takes the code along if another process could not import it

        return _unpickled, (self.name, cloudpickle.dumps(self._function))


def _unpickled(name: str, function: bytes) -> UserFunction:
    return UserFunction(name, pickle.loads(function))


def _find(name: str) -> Callable[..., Any]:
    source, _, attribute = name.rpartition(":")
    folder = str(Path(source).absolute().parent if source.endswith(".py") else Path.cwd())
    if folder not in sys.path:  # as Python does for a script, so that it can import its neighbours
        sys.path.append(folder)
    if source.endswith(".py"):
        spec = importlib.util.spec_from_file_location("oxherd_user_file", source)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        finally:
            del sys.modules[spec.name]  # or workers would be told to import it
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
        inner = value.func if isinstance(value, functools.partial) else value
        named = inner if hasattr(inner, "__qualname__") else type(inner)
        return UserFunction(f"{named.__module__}:{named.__qualname__}", value)
    if not isinstance(value, str) or not all(value.rpartition(":")):
        raise ValueError("give FILE.py:FUNCTION or MODULE:FUNCTION")
    return UserFunction(value)


NamedFunction = Annotated[
    UserFunction, PlainValidator(_as_user_function), PlainSerializer(lambda function: function.name, return_type=str)
]
