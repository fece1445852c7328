"""Remembers which source files have been written, in memory that forked processes share."""

import zlib

_SLOTS, _DIGEST_BYTES = 4096, 16


class WrittenSources:
    """Keeps a worker that forks for each job, as RQ's does, from writing the project's source each time."""

    def __init__(self) -> None:
        import mmap  # few programs fork

        self._digests = mmap.mmap(-1, _SLOTS * _DIGEST_BYTES)

    def is_new(self, path: str, text: str) -> bool:
        """False if this text was the last one seen for the path, and no other path has taken its slot."""
        import hashlib

        name = path.encode(errors="replace")
        start = zlib.crc32(name) % _SLOTS * _DIGEST_BYTES
        content = name + b"\0" + text.encode(errors="replace")
        digest = hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest()
        previous = self._digests[start : start + _DIGEST_BYTES]
        self._digests[start : start + _DIGEST_BYTES] = digest
        return previous != digest
