"""The one error that users are meant to read."""


class OxherdError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix, and is shown without a traceback."""
