"""Requests to an S3 service, which end within a bounded time and tell an outage from a missing object."""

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
from urllib3.exceptions import HTTPError as BrokenBody  # botocore wraps only some, and none of TLS

from ...config import limits
from ..errors import Unavailable, Unreachable

_CONNECT_SECONDS = 2
_CONNECTIONS = 48
# After one request has failed, others fail at once, and do not each wait for their own timeouts.
_REST_SECONDS = 1.0
_TEMPORARY, _NOT_IMPLEMENTED = (408, 429), 501
# S3 sends these as 400 or 409. The last two say that a body was cut or changed on its way.
_TEMPORARY_CODES = ("RequestTimeout", "OperationAborted", "IncompleteBody", "BadDigest")

_clients: dict[tuple[object, ...], "S3Client"] = {}
_making = threading.Lock()


class S3Client:
    def __init__(self) -> None:
        self._session = botocore.session.get_session()
        if region := os.environ.get("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION
            self._session.set_config_variable("region", region)
        # Parsing the times in a listing costs more than all the rest of it.
        self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        for operation in "PutObject", "DeleteObjects":
            self._session.register(f"before-call.s3.{operation}", _add_digest)
        self._made: dict[bool, Any] = {}
        self._outage: tuple[float, str] = 0.0, ""

    @contextmanager
    def asking(self, path: str, *, urgent: bool = False) -> Iterator[Any]:
        """Gives botocore's client. Raises `FileNotFoundError`, `Unreachable` or `Unavailable`."""
        until, cause = self._outage
        if time.monotonic() < until:
            raise _unreachable(path, cause)
        try:
            yield self._client(urgent)
            return
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if code == "NoSuchKey":  # a bare 404 may be a proxy's, or the bucket's
                raise FileNotFoundError(2, "The bucket has no such object", path) from None
            cause = f"{code}, HTTP {status}" if code != str(status) else f"HTTP {status}"
            is_temporary = status >= 500 or status in _TEMPORARY or code in _TEMPORARY_CODES
            if status == _NOT_IMPLEMENTED or not is_temporary:
                raise _refused(path, cause) from None
        except (NoConnection, HTTPClientError, IncompleteReadError) as error:
            cause = _cause_of(error)
        except (BrokenBody, ResponseParserError):
            cause = "its answer was cut or garbled"
        except BotoCoreError as error:
            raise _refused(path, str(error).partition("\n")[0].rstrip(".")) from None
        self._outage = time.monotonic() + _REST_SECONDS, cause
        raise _unreachable(path, cause)

    def _client(self, urgent: bool) -> Any:
        with _making:
            if urgent not in self._made:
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
                    self._made[urgent] = self._session.create_client("s3", config=settings)
                except ValueError as error:
                    raise Unavailable(f"{error}. Give AWS_ENDPOINT_URL as https://HOST:PORT.") from None
            return self._made[urgent]


def client() -> S3Client:
    """One for a process, since making it is slow and a fork must not share its connections."""
    key = (os.getpid(), *sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    with _making:
        if key not in _clients:
            _clients[key] = S3Client()
        return _clients[key]


def _add_digest(params: dict[str, Any], **_: object) -> None:
    """Not every service knows the newer checksums, and all of them know this one."""
    body = params["body"] if isinstance(params["body"], bytes) else params["body"].getvalue()
    digest = hashlib.md5(body, usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()


def _cause_of(error: Exception) -> str:
    if "Timeout" in type(error).__name__:
        return "no answer in time"
    if "SSL" in type(error).__name__:
        return "TLS failed: AWS_CA_BUNDLE names a private authority"
    return "no connection" if isinstance(error, NoConnection) else "the connection broke"


def _bucket(path: str) -> str:
    return "/".join(path.split("/")[:3])


def _unreachable(path: str, cause: str) -> Unreachable:
    return Unreachable(
        f"The object store of {_bucket(path)} cannot be reached ({cause}). "
        "Check that it is up, and AWS_ENDPOINT_URL, then try again."
    )


def _refused(path: str, cause: str) -> Unavailable:
    return Unavailable(
        f"{path} cannot be used ({cause}). Check that the bucket exists, and AWS_ACCESS_KEY_ID, "
        "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
    )
