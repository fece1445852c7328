"""The inbox: OTLP requests that were acknowledged but are not in a segment yet. Each is one durable file."""

import os
import struct
import zlib
from typing import NamedTuple

from ...wire.encryption import Cipher
from ...wire.otlp.signals import OtlpSignal
from ...wire.store_key import key_of
from ..errors import EncryptionMismatch, TooNew
from ..layout import Layout, new_segment_name

VERSION = 2
LANES = 8
"""A shared inbox has this many lanes, each with its own lock, so that collectors can work in parallel."""

_MAGIC = b"\x89ARI\r\n\x1a\n"
_PLAIN_VERSION, _ENCRYPTED_VERSION = 1, 2  # the format's version says whether the file is encrypted
_HEADER = struct.Struct(">8sI")


_EXTENSIONS = frozenset(OtlpSignal)  # an inbox file's extension is its signal


class InboxRequest(NamedTuple):
    """A file that waits in the inbox."""

    path: str
    signal: OtlpSignal
    size: int
    changed_ns: int

    @property
    def lane(self) -> str:
        """The lane in its name, which is `TIME-RANDOM-LANE.SIGNAL`. It is empty in an embedded store."""
        fields = os.path.basename(self.path).rpartition(".")[0].split("-")
        return fields[2] if len(fields) > 2 else ""


def read(layout: Layout, request: InboxRequest) -> bytes:
    """Return a request's protobuf. Raise `ValueError` for a file that is damaged or not ours."""
    if (content := layout.objects.content(request.path)) is None:
        raise FileNotFoundError(2, "No such file", request.path)
    if len(content) < _HEADER.size or not content.startswith(_MAGIC):
        raise ValueError("it is not an inbox file")
    if (version := _HEADER.unpack_from(content)[1]) > VERSION:
        raise TooNew(request.path, version)
    cipher = _cipher(layout, request.path)
    if version < _PLAIN_VERSION:
        raise ValueError("it is not an inbox file")
    if version != (_ENCRYPTED_VERSION if cipher else _PLAIN_VERSION):
        raise EncryptionMismatch(request.path, is_encrypted=not cipher)
    return cipher.open(content[_HEADER.size :]) if cipher else content[_HEADER.size :]


def put(layout: Layout, signal: OtlpSignal, request: bytes, sender: bytes = b"") -> None:
    """Write a request to the inbox durably, so that it survives a power cut.

    Raises `OSError` or `Unavailable`. All the requests of one `sender` go to the same lane, so two
    collectors seldom work on the same trace.
    """
    lane = f"-{zlib.crc32(sender) % LANES}" if layout.cluster else ""
    write(layout, os.path.join(layout.inbox, f"{new_segment_name()}{lane}.{signal}"), request)


def write(layout: Layout, path: str, request: bytes) -> None:
    """Write a file in the inbox's format durably."""
    cipher = _cipher(layout, path, create=True)
    with layout.objects.replacing(path, urgent=True) as file:
        file.write(_HEADER.pack(_MAGIC, _ENCRYPTED_VERSION if cipher else _PLAIN_VERSION))
        file.write(cipher.seal(request) if cipher else request)


def _cipher(layout: Layout, path: str, *, create: bool = False) -> Cipher | None:
    key = key_of(layout.home, create=create)
    return Cipher(key, f"inbox/{os.path.basename(path)}") if key else None


def is_empty(layout: Layout) -> bool:
    """True if the inbox has no request, tail or held file.

    It is listed twice, since one listing can miss spans that are moving from one file to another.
    """
    return not (layout.objects.listing(layout.inbox) or layout.objects.listing(layout.inbox))


def waiting(layout: Layout, *, urgent: bool = False) -> list[InboxRequest]:
    """Return the requests in the inbox, oldest first. `urgent` means that an OTLP client is waiting."""
    return sorted(
        InboxRequest(path, OtlpSignal(signal), size, changed_ns)
        for path, size, changed_ns in layout.objects.listing(layout.inbox, urgent=urgent)
        if (signal := path.rpartition(".")[2]) in _EXTENSIONS
    )
