"""The records of a spool file, and how each is written as one line.

A line is JSON. In an encrypted store, that JSON is encrypted and written in base64, except in headers.
"""

import json
import os
from binascii import a2b_base64, b2a_base64
from typing import Any, Required, TypedDict

from ...errors import AgentReplayError
from ..encryption import Cipher
from ..store_key import key_of

# The versions of the spool format.
_PLAIN_VERSION, _ENCRYPTED_VERSION = 1, 2

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class HeaderRecord(TypedDict, total=False):
    """The record that each writer starts with. It is never encrypted."""

    spool: Required[int]  # the format's version
    check: str  # identifies the key of an encrypted file
    ship: str  # the name that the file is shipped under, if it is meant for a collector


class ResourceRecord(TypedDict):
    """The resource attributes of a trace. Only the first such record counts."""

    trace: str
    resource: dict[str, Any]


class SpanRecord(TypedDict, total=False):
    """Starts a span, if it has `start` and `name`. Otherwise it adds to a span that has started."""

    trace: Required[str]
    span: Required[str]
    parent: str | None
    name: str
    kind: str  # the value of a `SpanKind`
    start: int | None  # in nanoseconds since the epoch, like `end`
    end: int | None
    attributes: dict[str, Any]  # added to those of earlier records
    events: list[tuple[str, int, dict[str, Any]]]  # each one's name, time and attributes
    error: str  # the message of an error status


SpoolRecord = HeaderRecord | ResourceRecord | SpanRecord


class LineCodec:
    """Encodes and decodes the lines of one spool file, with the key of the store that holds it."""

    def __init__(self, path: str, *, create: bool = False) -> None:
        """With `create`, a new store is marked with the configured key, as it must be before any write."""
        home = os.path.dirname(os.path.dirname(path))
        key = key_of(home, create=create)
        self._path = path
        self._cipher = Cipher(key, f"spool/{os.path.basename(path)}") if key else None
        self.is_encrypted = key is not None
        self._header: HeaderRecord = (
            {"spool": _ENCRYPTED_VERSION, "check": key.check} if key else {"spool": _PLAIN_VERSION}
        )

    def header(self, *, ship: str | None = None) -> bytes:
        """Return the header line. `ship` is the file's shipping name, if it has one."""
        header = self._header.copy()
        if ship is not None:
            header["ship"] = ship
        return _encode(header).encode()

    def line(self, record: SpoolRecord) -> bytes:
        """Return the line for a record, without a line break."""
        text = _encode(record).encode("utf-8", "backslashreplace")
        return b2a_base64(self._cipher.seal(text), newline=False) if self._cipher else text

    def text(self, line: bytes) -> bytes:
        """Return the JSON in a line, decrypted if need be. Raises `ValueError` if the line is damaged."""
        if self._cipher is None or line.startswith(b'{"spool":'):
            return line
        return self._cipher.open(a2b_base64(line.strip(), strict_mode=True))

    def record(self, line: bytes) -> Any:
        """Return the parsed line. It is a `SpoolRecord` unless it is damaged, which callers must check."""
        record = json.loads(self.text(line))
        if "spool" in record:
            self._check_header(record)
        return record

    def _check_header(self, header: HeaderRecord) -> None:
        """Refuse a file of a newer format or with another key.

        The error is not a `ValueError`, because readers would take that for damage and delete the file.
        """
        if header["spool"] > _ENCRYPTED_VERSION:
            raise AgentReplayError(
                f"{self._path} was written by a newer release (spool format {header['spool']}). "
                "Upgrade otel-agent-replay to read it."
            )
        if header.get("check") != self._header.get("check"):
            how = "with another key than this store's" if "check" in header else "without this store's key"
            raise AgentReplayError(
                f"{self._path} was recorded {how}, or is damaged. Move it to the store that it belongs to."
            )
