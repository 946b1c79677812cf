"""The error that users are meant to read."""

from oxherd_runtime.printable import printable_lines


class OxherdError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix, and is shown without a traceback."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())
