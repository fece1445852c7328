"""An S3 client whose requests end within a bounded time, and which tells an outage from a missing object."""

import base64
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as NoConnection
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError as BrokenBody  # botocore wraps no TLS error, and not all others

from ...config import limits
from ..errors import Unavailable, Unreachable

_CONNECT_SECONDS = 2
_CONNECTIONS = 48
# For this long after a request has failed, others fail at once instead of waiting for their own timeouts.
_REST_SECONDS = 1.0
_TEMPORARY_STATUSES = (408, 429)
_NOT_IMPLEMENTED = 501
# S3 sends these as 400 or 409. The last two say that a body was cut or changed on its way.
_TEMPORARY_CODES = ("RequestTimeout", "OperationAborted", "IncompleteBody", "BadDigest")

_clients: dict[tuple[object, ...], "S3Client"] = {}
_creation_lock = threading.Lock()


class S3Client:
    """Wraps botocore, with one client for urgent requests and one with longer timeouts."""

    def __init__(self) -> None:
        self._session = botocore.session.get_session()
        if region := os.environ.get("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION
            self._session.set_config_variable("region", region)
        # Leave timestamps as text: botocore spends longer parsing them than on all the rest of a listing.
        self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        for operation in "PutObject", "DeleteObjects":
            self._session.register(f"before-call.s3.{operation}", _add_digest)
        self._by_urgency: dict[bool, Any] = {}
        self._outage: tuple[float, str] = 0.0, ""  # until when to fail at once, and why

    @contextmanager
    def request(self, path: str, *, urgent: bool = False) -> Iterator[Any]:
        """Yield botocore's client. Its errors become `FileNotFoundError`, `Unreachable` or `Unavailable`."""
        until, cause = self._outage
        if time.monotonic() < until:
            raise _unreachable_error(path, cause)
        try:
            yield self._client(urgent=urgent)
            return
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if code == "NoSuchKey":  # any other 404 may come from a proxy, or mean a missing bucket
                raise FileNotFoundError(2, "The bucket has no such object", path) from None
            cause = f"{code}, HTTP {status}" if code != str(status) else f"HTTP {status}"
            is_temporary = status >= 500 or status in _TEMPORARY_STATUSES or code in _TEMPORARY_CODES
            if status == _NOT_IMPLEMENTED or not is_temporary:
                raise _refused_error(path, cause) from None
        except (NoConnection, HTTPClientError, IncompleteReadError) as error:
            cause = _cause_of(error)
        except (BrokenBody, ResponseParserError):
            cause = "its answer was cut or garbled"
        except BotoCoreError as error:
            raise _refused_error(path, str(error).partition("\n")[0].rstrip(".")) from None
        self._outage = time.monotonic() + _REST_SECONDS, cause
        raise _unreachable_error(path, cause)

    def _client(self, *, urgent: bool) -> Any:
        with _creation_lock:
            if urgent not in self._by_urgency:
                seconds, attempts = limits.OBJECT_URGENT if urgent else limits.OBJECT_PATIENT
                settings = Config(
                    connect_timeout=_CONNECT_SECONDS,
                    read_timeout=seconds,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=_CONNECTIONS,
                    parameter_validation=False,
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                try:
                    self._by_urgency[urgent] = self._session.create_client("s3", config=settings)
                except ValueError as error:
                    raise Unavailable(f"{error}. Give AWS_ENDPOINT_URL as https://HOST:PORT.") from None
            return self._by_urgency[urgent]


def shared_client() -> S3Client:
    """Return this process's client.

    Creating one is slow, and a forked child must not share its connections.
    """
    key = (os.getpid(), *sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    with _creation_lock:
        if key not in _clients:
            _clients[key] = S3Client()
        return _clients[key]


def _add_digest(params: dict[str, Any], **_: object) -> None:
    """Add a Content-MD5 header. Every S3 service supports it, which is not true of the newer checksums."""
    body = params["body"] if isinstance(params["body"], bytes) else params["body"].getvalue()
    digest = hashlib.md5(body, usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()


def _cause_of(error: Exception) -> str:
    if "Timeout" in type(error).__name__:
        return "no answer in time"
    if "SSL" in type(error).__name__:
        return "TLS failed: AWS_CA_BUNDLE names a private authority"
    return "no connection" if isinstance(error, NoConnection) else "the connection broke"


def _bucket_url(path: str) -> str:
    return "/".join(path.split("/")[:3])


def _unreachable_error(path: str, cause: str) -> Unreachable:
    return Unreachable(
        f"The object store of {_bucket_url(path)} cannot be reached ({cause}). "
        "Check that it is up and that AWS_ENDPOINT_URL is right, then try again."
    )


def _refused_error(path: str, cause: str) -> Unavailable:
    return Unavailable(
        f"{path} cannot be used ({cause}). Check that the bucket exists, and check AWS_ACCESS_KEY_ID, "
        "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
    )
