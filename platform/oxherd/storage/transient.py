"""Telling a failure that may pass from one that will last."""

import re
from collections.abc import Iterator

# In the names of exceptions, so that none of Python's, botocore's, aiohttp's, requests' or SQLAlchemy's is imported.
PASSING = ("Connect", "Timeout", "HTTPClientError", "Payload", "IncompleteRead", "RetryError", "OperationalError")
# TLS and the databases give these the same types as a lost connection, so only the message tells them apart.
LASTING = re.compile(
    r"certificate verify failed|no such (table|column)|readonly database|authentication failed|access denied for user"
    r"|unknown (database|column)|database \S+ does not exist",
    re.IGNORECASE,
)


def may_pass(failure: BaseException) -> bool:
    """Whether trying again could help: no connection, a timeout, or a server's own fault, here or among the causes."""
    if any(LASTING.search(str(error).partition("\n")[0]) for error in _with_causes(failure)):
        return False
    for error in _with_causes(failure):
        response = getattr(error, "response", None)  # a dict from botocore, an object from requests
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None)
        if status:
            return bool(status >= 500 or status in (408, 429))
        if any(word in kind.__name__ for kind in type(error).__mro__ for word in PASSING):
            return True
    return False


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
