"""OTLP requests that have been acknowledged and not yet assembled: one durable file each."""

import os
import struct
import zlib
from typing import NamedTuple

from ...wire.encryption import Cipher
from ...wire.store_key import key_of
from ..errors import TooNew
from ..layout import Layout, new_segment_name

VERSION = 2
SIGNALS = ("traces", "logs")
LANES = 8
"""A shared inbox has this many parts, each with a lock of its own."""

_MAGIC = b"\x89ARI\r\n\x1a\n"
_CLEAR, _SEALED = 1, 2
_HEADER = struct.Struct(">8sI")


class InboxRequest(NamedTuple):
    path: str
    signal: str
    size: int
    changed_ns: int

    @property
    def lane(self) -> str:
        """Empty in the embedded store."""
        return "".join(os.path.basename(self.path).rpartition(".")[0].split("-")[2:3])


def read(layout: Layout, delivery: InboxRequest) -> bytes:
    """The request, as protobuf. Raises `ValueError` for a file that we did not write."""
    if (content := layout.objects.content(delivery.path)) is None:
        raise FileNotFoundError(2, "No such file", delivery.path)
    if len(content) < _HEADER.size or not content.startswith(_MAGIC):
        raise ValueError("it is not an inbox file")
    if (version := _HEADER.unpack_from(content)[1]) > VERSION:
        raise TooNew(delivery.path, version)
    cipher = _cipher(layout, delivery.path)
    if version != (_SEALED if cipher else _CLEAR):
        raise ValueError("it is not encrypted as the store is")
    return cipher.open(content[_HEADER.size :]) if cipher else content[_HEADER.size :]


def drop(layout: Layout, signal: str, request: bytes, sender: bytes = b"") -> None:
    """Once this returns, the request survives a power cut. Raises `OSError` or `Unavailable`.

    One `sender`'s requests share a lane, so two assemblers seldom meet in one trace.
    """
    lane = f"-{zlib.crc32(sender) % LANES}" if layout.cluster else ""
    path = os.path.join(layout.inbox, f"{new_segment_name()}{lane}.{signal}")
    cipher = _cipher(layout, path, create=True)
    with layout.objects.replacing(path, urgent=True) as file:
        file.write(_HEADER.pack(_MAGIC, _SEALED if cipher else _CLEAR))
        file.write(cipher.seal(request) if cipher else request)


def _cipher(layout: Layout, path: str, *, create: bool = False) -> Cipher | None:
    key = key_of(layout.home, create=create)
    return Cipher(key, f"inbox/{os.path.basename(path)}") if key else None


def waiting(layout: Layout, *, urgent: bool = False) -> list[InboxRequest]:
    """Oldest first."""
    return sorted(
        InboxRequest(path, signal, size, changed_ns)
        for path, size, changed_ns in layout.objects.listing(layout.inbox, urgent=urgent)
        if (signal := path.rpartition(".")[2]) in SIGNALS
    )
