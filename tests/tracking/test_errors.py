import sqlite3
import ssl

import botocore.exceptions
import pytest
import requests
from boto3.exceptions import S3UploadFailedError
from mlflow.exceptions import MlflowException, RestException
from sqlalchemy.exc import OperationalError

from oxherd import OxherdError
from oxherd.errors import Unavailable
from oxherd.tracking.store import _errors


def from_s3(status):
    return botocore.exceptions.ClientError({"ResponseMetadata": {"HTTPStatusCode": status}}, "PutObject")


def over_http(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(response=response)


def from_database(message):
    return OperationalError("SELECT ?", ["no such table"], sqlite3.OperationalError(message))


UNTRUSTED = ssl.SSLCertVerificationError("[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: self-signed")


def caused(error, cause):
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectionResetError(), Unavailable),
        (botocore.exceptions.EndpointConnectionError(endpoint_url="x"), Unavailable),
        (caused(S3UploadFailedError(), from_s3(503)), Unavailable),
        (caused(MlflowException("too many 502 responses"), requests.exceptions.RetryError()), Unavailable),
        (RestException({"error_code": "TEMPORARILY_UNAVAILABLE"}), Unavailable),
        (over_http(429), Unavailable),
        (from_database("database is locked"), Unavailable),
        (from_database('connection to server at "db", port 5432 failed: Connection refused'), Unavailable),
        (from_database("FATAL:  the database system is starting up"), Unavailable),
        (caused(requests.exceptions.SSLError(), ssl.SSLEOFError("EOF occurred in violation of protocol")), Unavailable),
        (from_database("no such table: runs"), OxherdError),
        (from_database('FATAL:  password authentication failed for user "me"'), OxherdError),
        (caused(requests.exceptions.SSLError(), UNTRUSTED), OxherdError),
        (botocore.exceptions.SSLError(endpoint_url="x", error=UNTRUSTED), OxherdError),
        (over_http(413), OxherdError),
        (caused(S3UploadFailedError(), from_s3(403)), OxherdError),
        (botocore.exceptions.NoCredentialsError(), OxherdError),
        (MlflowException("no such artifact repository"), OxherdError),
        (RestException({"error_code": "PERMISSION_DENIED"}), OxherdError),
        (PermissionError(), OxherdError),
    ],
    ids=repr,
)
def test_only_what_may_pass_is_waited_for(error, kind):
    with pytest.raises(OxherdError) as caught, _errors("http://host", "answer"):
        raise error
    assert caught.type is kind


@pytest.mark.parametrize("password", ["plain", "ab/cd+ef==", "a@b", "a?b#c", "a:b"])
def test_no_password_reaches_a_message(password):
    uri = f"postgresql://me:{password}@db:5432/mlflow"
    with pytest.raises(OxherdError) as caught, _errors(uri, "open"):
        raise MlflowException(f"cannot use {uri}")
    assert str(caught.value).count("postgresql://db:5432/mlflow") == 2 and password not in str(caught.value)
