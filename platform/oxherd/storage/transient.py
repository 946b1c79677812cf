"""Telling a failure that may pass from one that will last, by its type, status or code.

Types are given by module and name. A library that was never imported has raised nothing, so none is imported here.
"""

import sys
import traceback
from collections.abc import Iterator
from typing import Any

Types = dict[str, tuple[str, ...]]

STORAGE_ERRORS: Types = {
    "builtins": ("OSError",),  # which those of requests are too
    "aiohttp": ("ClientError",),
    "boto3.exceptions": ("Boto3Error",),
    "botocore.exceptions": ("BotoCoreError", "ClientError"),
    "mlflow.exceptions": ("MlflowException",),
    "sqlalchemy.exc": ("SQLAlchemyError",),
    "sqlite3": ("Error",),
    "urllib3.exceptions": ("HTTPError",),
}
NO_ANSWER: Types = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"),
    "urllib3.exceptions": ("ProtocolError", "TimeoutError"),
}
PASSING_SQLITE_CODES = (5, 6, 10, 13, 15)  # busy, locked, I/O error, disk full, a lost race for a lock
LASTING_MYSQL_CODES = (1044, 1045, 1049, 1054, 1142)  # access denied, unknown database or column


def is_storage_error(error: BaseException) -> bool:
    """From a disk, a database, S3 or MLflow, as opposed to a fault in the program."""
    return _is_one_of(error, STORAGE_ERRORS)


def may_pass(failure: BaseException) -> bool:
    """Whether trying again could help: no connection, a timeout, or a server's own fault, here or among the causes."""
    if untrusted_certificate(failure):  # libraries wrap it in their error for a lost connection
        return False
    if (reply := http_reply(failure)) is not None:
        return _status_may_pass(reply.status_code)
    for error in _with_causes(failure):
        if _is_one_of(error, {"botocore.exceptions": ("ClientError",)}):
            return _status_may_pass(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
        if _is_one_of(error, {"sqlalchemy.exc": ("OperationalError",)}):
            return _database_may_recover(error.orig)
        if _is_one_of(error, {"sqlite3": ("OperationalError",)}):
            return _database_may_recover(error)
        if _is_one_of(error, NO_ANSWER):
            return True
    return False


def untrusted_certificate(failure: BaseException) -> BaseException | None:
    causes = (error for error in _with_causes(failure) if _is_one_of(error, {"ssl": ("SSLCertVerificationError",)}))
    return next(causes, None)


def http_reply(failure: BaseException) -> Any:
    """The `requests.Response` that the failure is about, or None.

    MLflow's errors do not keep it: a gateway's 502, its 413 and its 401 in JSON all become INTERNAL_ERROR, as do
    faults on this machine. So it is taken from the function that raised the error.
    """
    for error in _with_causes(failure):
        candidates = [getattr(error, "response", None)]
        if _is_one_of(error, {"mlflow.exceptions": ("MlflowException",)}) and error.__traceback__:
            *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
            candidates += raiser.f_locals.values()
        for candidate in candidates:
            if _is_one_of(candidate, {"requests": ("Response",)}):
                return candidate
    return None


def _status_may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)  # 501 is "not implemented"


def _database_may_recover(error: Any) -> bool:
    """Postgres's drivers give no code for a failed connection, so a wrong password looks like a server that is down."""
    if code := getattr(error, "sqlite_errorcode", None):
        return code & 0xFF in PASSING_SQLITE_CODES  # the higher bits only add detail
    return not error.args or error.args[0] not in LASTING_MYSQL_CODES


def _is_one_of(value: object, types: Types) -> bool:
    loaded = (getattr(sys.modules.get(module), name, ()) for module, names in types.items() for name in names)
    return isinstance(value, tuple(loaded))


def _with_causes(error: BaseException | None) -> Iterator[Any]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
