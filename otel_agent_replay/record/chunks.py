"""Gathers the chunks of one stream, and gives them in their stored form."""

from array import array
from itertools import accumulate, pairwise
from typing import Any

from ..hooks.buffers import CompressedBytes
from ..redact.eventstream import is_event_stream
from ..wire.lossless_json import pack_bytes
from .spill_buffers import SpillingBytes, SpillingItems, SpillingRun


class BodyChunks:
    """The chunks of a response's body."""

    def __init__(self, run: SpillingRun, first: bytes, *, is_model: bool) -> None:
        self._run = run
        self._sizes = array("q")
        # A model may spread a secret over any number of events, and binary frames cannot be read from the
        # middle, so those are redacted whole.
        is_whole = is_model or is_event_stream(first)
        self._body = CompressedBytes() if is_whole else SpillingBytes(run)

    def add(self, chunk: bytes) -> None:
        self._sizes.append(len(chunk))
        self._body.add(chunk)

    def discard(self) -> None:
        if isinstance(self._body, SpillingBytes):
            self._body.discard()

    def stored(self) -> dict[str, Any]:
        """Return the outcome's `body` and `sizes`, redacted."""
        if isinstance(self._body, CompressedBytes):
            whole = b"".join(self._body)
        elif (taken := self._body.whole()) is not None:
            whole = taken
        else:
            body = self._body.stored()
            return {"body": body, "sizes": _fitted(list(self._sizes), self._body.stored_size)}
        chunks = [whole[start:end] for start, end in pairwise(accumulate(self._sizes, initial=0))]
        chunks = self._run.redactor.chunks(chunks)
        return {"body": pack_bytes(b"".join(chunks), searchable=False), "sizes": list(map(len, chunks))}


class ItemChunks(SpillingItems):
    """The items of a generator."""

    def stored(self) -> dict[str, Any]:
        return {"items": super().stored()}


def _fitted(sizes: list[int], total: int) -> list[int]:
    """Change the last sizes so that they add up to the total after redaction, leaving none empty."""
    excess = sum(sizes) - total
    for floor in 1, 0:
        for index in reversed(range(len(sizes))):
            if not excess:
                return sizes
            taken = min(excess, max(0, sizes[index] - floor))
            sizes[index] -= taken
            excess -= taken
    return sizes
