"""Gathers the chunks of one stream, and gives them in their stored form."""

from array import array
from itertools import accumulate, pairwise
from typing import Any

from ..config.limits import WHOLE_BYTES
from ..hooks.buffers import CompressedBytes
from ..redact.eventstream import is_event_stream
from ..wire.lossless_json import pack_bytes
from ..wire.spool.spills import SpillForm
from .large_bodies import spilled_reply
from .spill_buffers import SpillingBytes, SpillingRun


class BodyChunks:
    """The chunks of a response's body."""

    def __init__(self, run: SpillingRun, first: bytes, *, is_model: bool) -> None:
        self._run = run
        self._sizes = array("q")
        # A model may spread a secret over any number of events, and binary frames cannot be read from the
        # middle, so those are kept, compressed, until they end.
        is_whole = is_model or is_event_stream(first)
        self._body = CompressedBytes() if is_whole else SpillingBytes(run)

    def add(self, chunk: bytes) -> None:
        self._sizes.append(len(chunk))
        self._body.add(chunk)

    def discard(self) -> None:
        if isinstance(self._body, SpillingBytes):
            self._body.discard()

    def stored(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return the outcome's `body` and `sizes`, redacted. `attributes` are what was parsed from it."""
        if isinstance(self._body, CompressedBytes):
            if self._body.size > WHOLE_BYTES and (spill := spilled_reply(self._run, self._body, attributes)):
                sizes = _fitted(list(self._sizes), spill.size)
                return {"body": spill.reference(SpillForm.BYTES), "sizes": sizes}
            whole = b"".join(self._body)
        elif (taken := self._body.whole()) is not None:
            whole = taken
        else:
            body = self._body.stored()
            return {"body": body, "sizes": _fitted(list(self._sizes), self._body.stored_size)}
        chunks = [whole[start:end] for start, end in pairwise(accumulate(self._sizes, initial=0))]
        chunks = self._run.redactor.chunks(chunks)
        return {"body": pack_bytes(b"".join(chunks), searchable=False), "sizes": list(map(len, chunks))}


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
