"""Records a file's content, without holding all of it or storing any of it twice."""

import hashlib
import os
import posix
from collections.abc import Iterator
from typing import Any

from ...config.limits import WHOLE_BYTES
from ..session import FileVersion, Session

_MIN_SHARED_BYTES = 1024
_CLOSING = b" \t\r\n]}"  # what a JSON file ends with, and so loses when it grows
_MAX_CLOSING_BYTES = 64
_SEAM_BYTES = 512


class _Content:
    """The first `size` bytes of an open file. A small file is read only once."""

    def __init__(self, fd: int, size: int) -> None:
        self._fd = fd
        self.whole = os.pread(fd, size, 0) if size <= WHOLE_BYTES else None
        self.size = size if self.whole is None else len(self.whole)

    def read(self, start: int, end: int) -> bytes:
        start, end = max(0, start), min(end, self.size)
        return os.pread(self._fd, max(0, end - start), start) if self.whole is None else self.whole[start:end]

    def blocks(self, start: int, end: int) -> Iterator[bytes]:
        return (self.read(at, min(at + WHOLE_BYTES, end)) for at in range(start, end, WHOLE_BYTES))

    def digests(self, *ends: int) -> dict[int, bytes]:
        """Return the digest of the content up to each of these offsets."""
        digests, state, start = {}, hashlib.sha256(), 0
        for end in sorted(ends):
            for block in self.blocks(start, end):
                state.update(block)
            digests[end], start = state.digest(), end
        return digests


def new_ref() -> str:
    """Return a random reference. A digest would let someone test guesses at a redacted secret."""
    return posix.urandom(6).hex()  # the agent may have mocked `os.urandom`


def read_value(session: Session, path: str, fd: int, status: os.stat_result) -> dict[str, Any]:
    """Return the value of a `file` read: a reference, with whatever content the run does not hold yet."""
    state, content = session.state, _Content(fd, status.st_size)
    earlier = state.file_versions.get(path)
    end = content.read(content.size - _MAX_CLOSING_BYTES, content.size)
    closing = end[len(end.rstrip(_CLOSING)) :]
    stem_size = content.size - len(closing)
    digests = content.digests(stem_size, content.size, min(earlier.stem_size, content.size) if earlier else 0)
    if ref := state.content_refs.get(digests[content.size]):
        return {"ref": ref}
    value: dict[str, Any] = {"ref": new_ref()}
    shared = 0
    if earlier and digests.get(earlier.stem_size) == earlier.stem_digest:
        shared = _shared_size(session, content, earlier)
        if shared:
            value["extends"] = earlier.ref
            if drops := earlier.stem_size + len(earlier.closing) - shared:
                value["drops"] = drops
    buffer = session.buffer()
    for block in content.blocks(0, shared):
        buffer.skip(block)
    for block in content.blocks(shared, content.size):
        buffer.add(block)
    value["added" if shared else "content"] = buffer.value()
    # A large file was read twice, so its digests hold only if it has not changed in between.
    if content.whole is not None or os.fstat(fd).st_mtime_ns == status.st_mtime_ns:
        state.content_refs[digests[content.size]] = value["ref"]
        if stem_size >= _MIN_SHARED_BYTES:
            state.file_versions[path] = FileVersion(value["ref"], stem_size, digests[stem_size], closing)
    return value


def _shared_size(session: Session, content: _Content, earlier: FileVersion) -> int:
    """Return how much of a grown file its earlier version holds, or 0 if a secret may lie on the seam."""
    stem_size, closing = earlier.stem_size, earlier.closing
    following = content.read(stem_size, stem_size + _SEAM_BYTES)
    if closing.endswith(b"\n") and following.startswith(closing):
        return stem_size + len(closing)
    before = content.read(stem_size - _SEAM_BYTES, stem_size)
    is_clean = session.is_free_of_secrets(before + closing) and session.is_free_of_secrets(before + following)
    return stem_size if is_clean else 0
