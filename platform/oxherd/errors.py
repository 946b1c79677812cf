"""The errors that users are meant to read."""

from oxherd.text import printable_lines


class OxherdError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix, and is shown without a traceback."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class StorageFailure(OxherdError):
    """Of a disk or a service, and so no fault of a run's settings."""


class Unavailable(StorageFailure):
    """S3 or MLflow did not answer, and may later."""
