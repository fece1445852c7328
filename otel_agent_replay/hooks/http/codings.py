"""Decodes and encodes HTTP content codings.

Bodies are stored decompressed, so that redaction can read them.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from ...config.limits import BODY_BYTES

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}  # zlib's `wbits`, which also selects the header
# The input bytes per call, for a decoder that has no limit of its own. Each can expand to about 32 MiB.
_SLICE_BYTES = {"br": 32, "zstd": 1024}


def decoder(coding: str) -> Callable[[bytes], bytes] | None:
    """Return a function that decodes a body piece by piece, or None if this coding cannot be read here."""
    if coding in ("", "identity"):
        return bytes
    if coding in _WINDOW_BITS:
        return _Inflater(_WINDOW_BITS[coding]).feed
    # The libraries that may be installed, each as its module, its decompressor class, and that class's
    # method.
    libraries = {
        "br": (("brotli", "Decompressor", "process"), ("brotlicffi", "Decompressor", "process")),
        "zstd": (
            ("compression.zstd", "ZstdDecompressor", "decompress"),
            ("backports.zstd", "ZstdDecompressor", "decompress"),
            ("zstandard", "ZstdDecompressor", "decompressobj"),
        ),
    }
    for module, class_name, method in libraries.get(coding, ()):
        with suppress(ImportError):
            feed = getattr(getattr(import_module(module), class_name)(), method)
            return _in_slices(feed().decompress if method == "decompressobj" else feed, _SLICE_BYTES[coding])
    return None


def encode(coding: str, chunks: list[bytes], *, complete: bool) -> list[bytes] | None:
    """Compress a body again, chunk for chunk, for a client that decompresses it itself.

    Return None unless the coding is gzip or deflate and there are chunks.
    """
    if coding not in _WINDOW_BITS or not chunks:
        return None
    deflater = zlib.compressobj(1, wbits=_WINDOW_BITS[coding])
    encoded = [deflater.compress(chunk) + deflater.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks]
    if complete:
        encoded[-1] += deflater.flush()
    return encoded


def _in_slices(feed: Callable[[bytes], bytes], slice_bytes: int) -> Callable[[bytes], bytes]:
    """Wrap a decoder so that it stops once its output is past the size limit."""

    def sliced(data: bytes) -> bytes:
        plain = bytearray()
        for at in range(0, len(data), slice_bytes):
            plain += feed(data[at : at + slice_bytes])
            if len(plain) > BODY_BYTES:
                break
        return bytes(plain)

    return sliced


class _Inflater:
    """Decompresses gzip or deflate piece by piece, including a body of several gzip members."""

    def __init__(self, window_bits: int) -> None:
        self._window_bits = window_bits
        self._stream = zlib.decompressobj(window_bits)
        self._is_at_start = True

    def feed(self, data: bytes) -> bytes:
        # A zlib header starts with the method 8.
        if self._is_at_start and self._window_bits == 15 and data and data[0] & 0x0F != 8:
            self._stream = zlib.decompressobj(-15)  # some servers leave zlib's header out
        self._is_at_start = self._is_at_start and not data
        plain = bytearray(self._stream.decompress(data, BODY_BYTES + 1))
        while self._stream.eof and self._stream.unused_data.strip(b"\0") and len(plain) <= BODY_BYTES:
            data, self._stream = self._stream.unused_data, zlib.decompressobj(self._window_bits)
            plain += self._stream.decompress(data, BODY_BYTES + 1)
        return bytes(plain)
