"""Signs a request to AWS again, with Signature Version 4, after its body, address or keys have changed."""

import hashlib
import hmac
import re
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = re.compile(
    rf"{_ALGORITHM} Credential=[^,]*/\d{{8}}/(?P<region>[^/]+)/(?P<service>[^/]+)/aws4_request"
)
_OF_THE_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class AwsKeys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


def is_signed(headers: dict[str, str]) -> bool:
    """True if AWS keys have signed the request. The names of `headers` are in lower case."""
    return bool(_SCOPE.match(headers.get("authorization", "")))


def unsigned(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_THE_SIGNATURE}


def signed(url: str, headers: dict[str, str], body: bytes, keys: AwsKeys) -> dict[str, str]:
    """Return the headers of a POST, signed with `keys` for the region and service of its old signature."""
    old, parts = _SCOPE.match(headers["authorization"]), urlsplit(url)
    assert old is not None
    now = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    headers = unsigned(headers) | {"host": parts.netloc, "x-amz-date": now}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(name for name in headers if name in ("host", "content-type") or name.startswith("x-amz"))
    query = sorted(
        (quote(name, ""), quote(value, "")) for name, value in parse_qsl(parts.query, keep_blank_values=True)
    )
    request = [
        "POST",
        quote(parts.path or "/"),  # AWS quotes the path a second time
        "&".join(map("=".join, query)),
        "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names),
        ";".join(names),
        hashlib.sha256(body).hexdigest(),
    ]
    scope = [now[:8], old["region"], old["service"], "aws4_request"]
    text = "\n".join(
        [_ALGORITHM, now, "/".join(scope), hashlib.sha256("\n".join(request).encode()).hexdigest()]
    )
    signature = f"AWS4{keys.secret_key}".encode()
    for piece in *scope, text:
        signature = hmac.digest(signature, piece.encode(), "sha256")
    credential = "/".join([keys.access_key, *scope])
    fields = f"Credential={credential}, SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
    return headers | {"authorization": f"{_ALGORITHM} {fields}"}
