"""The records of a spool file, and how each is written as one line.

A line is JSON. In an encrypted store, that JSON is encrypted and written in base64, except in headers.
"""

import json
import os
from binascii import a2b_base64, b2a_base64
from typing import Any, Required, TypedDict

from ...errors import AgentReplayError
from ..encryption import Cipher, Key
from ..lossless_json import dump_bytes
from ..store_key import key_of

# The versions of the spool format.
_PLAIN_VERSION, _ENCRYPTED_VERSION, _SPILLS_VERSION = 1, 2, 3

HEADER_BYTES = 512
"""The first header of a file lies within this many bytes."""

_ESCAPES = ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n"), (b"\r", b"\\r"), (b"\t", b"\\t"))
_OTHER_CONTROLS = bytes(set(range(32)) - set(b"\n\r\t"))


class WriterProcess(TypedDict):
    """A process that writes a file without holding a lock on it."""

    pid: int
    started: str  # its start time, where the system tells it
    place: str  # the scope in which `pid` is unique
    host: str  # the name of the spool file that it does hold a lock on


class HeaderRecord(TypedDict, total=False):
    """The record that each writer starts with. It is never encrypted."""

    spool: Required[int]  # the format's version
    check: str  # identifies the key of an encrypted file
    ship: str  # the name that the file is shipped under, if it is meant for a collector
    writer: WriterProcess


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


class SpillRecord(TypedDict):
    """One piece of the content that a later record refers to. See `spills`."""

    trace: str
    spill: str  # the content's id
    at: int  # the offset from which this piece replaces the content
    bytes: bytes | dict[str, str]  # packed when the record is written


SpoolRecord = HeaderRecord | ResourceRecord | SpanRecord | SpillRecord


class LineCodec:
    """Encodes and decodes the lines of one spool file, with the key of the store that holds it."""

    def __init__(self, path: str, *, create: bool = False) -> None:
        """With `create`, a new store is marked with the configured key, as it must be before any write."""
        home = os.path.dirname(os.path.dirname(path))
        self._use(path, key_of(home, create=create))

    def for_sibling(self, path: str) -> "LineCodec":
        """Return the codec of another file in the same store, without checking the store's key again."""
        codec = LineCodec.__new__(LineCodec)
        codec._use(path, self._key)
        return codec

    def _use(self, path: str, key: Key | None) -> None:
        self._path, self._key = path, key
        self._cipher = Cipher(key, f"spool/{os.path.basename(path)}") if key else None
        self.is_encrypted = key is not None
        self._header: HeaderRecord = (
            {"spool": _ENCRYPTED_VERSION, "check": key.check} if key else {"spool": _PLAIN_VERSION}
        )

    def header(
        self, *, ship: str | None = None, writer: WriterProcess | None = None, has_spills: bool = False
    ) -> bytes:
        """Return the header line. `ship` is the file's shipping name, if it has one."""
        header = self._header.copy()
        if ship is not None:
            header["ship"] = ship
        if writer is not None:
            header["writer"] = writer
        if has_spills:
            header["spool"] = _SPILLS_VERSION
        return dump_bytes(header)

    def line(self, record: SpoolRecord) -> bytes:
        """Return the line for a record, without a line break."""
        if isinstance(data := record.get("bytes"), bytes):
            head = dump_bytes({name: value for name, value in record.items() if name != "bytes"})
            text = b'%b,"bytes":{"%b":"%b"}}' % (head[:-1], *_packed(data))
        else:
            text = dump_bytes(record)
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
        if header["spool"] > _SPILLS_VERSION:
            raise AgentReplayError(
                f"{self._path} was written by a newer release (spool format {header['spool']}). "
                "Upgrade otel-agent-replay to read it."
            )
        if header.get("check") != self._header.get("check"):
            how = "with another key than this store's" if "check" in header else "without this store's key"
            raise AgentReplayError(
                f"{self._path} was recorded {how}, or is damaged. Move it to the store that it belongs to."
            )


def _packed(data: bytes) -> tuple[bytes, bytes]:
    """Return the name and escaped text of packed bytes. `json` takes several times as long."""
    try:
        is_text = not any(control in data for control in _OTHER_CONTROLS) and (
            data.isascii() or data.decode()
        )
    except UnicodeDecodeError:
        is_text = False
    if not is_text:
        return b"base64", b2a_base64(data, newline=False)
    for character, escape in _ESCAPES:
        if character in data:
            data = data.replace(character, escape)
    return b"text", data
