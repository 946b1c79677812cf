"""The errors that users are meant to read."""

from oxherd_runtime.errors import OxherdError

__all__ = ["OxherdError", "StorageFailure", "Unavailable"]


class StorageFailure(OxherdError):
    """Of a disk or a service, and so no fault of a run's settings."""


class Unavailable(StorageFailure):
    """S3 or MLflow did not answer, and may later."""
