"""The errors that users are meant to read."""


class OxherdError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix, and is shown without a traceback."""


class StorageFailure(OxherdError):
    """Of a disk or a service, and so no fault of a run's settings."""


class Unavailable(StorageFailure):
    """S3 or MLflow did not answer, and may later."""
