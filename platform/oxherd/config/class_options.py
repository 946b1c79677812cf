"""`--classes` and `--rename`. A logged model reads these, so they import nothing that it does not require."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from oxherd.config.group import Group, Names, Several


def _as_renamings(value: Any) -> Any:
    """A comma separates two renamings only if both sides of it are whole, because a name may hold one."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        value = [f"{old}={'' if new is None else new}" for old, new in value.items()]
    renamings = []
    for text in map(str, value if isinstance(value, list | tuple) else [value]):
        parts = text.split(",") if all("=" in part for part in text.split(",")) else [text]
        for names in ([name.strip() for name in part.split("=")] for part in parts):
            if len(names) != 2 or not all(names):
                raise ValueError("give OLD=NEW, such as automobile=car")
            renamings.append("=".join(names))
    return renamings


class ClassChoice(Group):
    """What becomes of the classes of prepared data. A model remembers it."""

    classes: Annotated[Names, Field(min_length=1)] | None = None
    """Keep only these classes. Give the names that they have after --rename. Objects of other classes become
    background."""
    rename: Annotated[tuple[str, ...] | None, Several(_as_renamings)] = None
    """Give a class another name. Classes that get the same name are merged."""

    @property
    def is_made(self) -> bool:
        return bool(self.classes or self.rename)

    @property
    def renamings(self) -> list[list[str]]:
        return [renaming.split("=") for renaming in self.rename or ()]
