"""Holds what a run has read from its surroundings, until its next step."""

from functools import partial
from typing import Any, Protocol

from ..config.limits import WHOLE_BYTES
from ..hooks.containment import contained
from ..hooks.session import within
from ..model.effect import ReadKind
from . import budget, redaction, spill_buffers

_ReadKey = tuple[str, ReadKind, str, str]
"""A parent span, a kind, a key and a lane."""

_NUMBER_BYTES = 40
_ROW_BYTES = 256
_CHARGED_BYTES = 4096  # reads are charged in batches, because a clock may be read in a tight loop


class ReadingRun(spill_buffers.SpillingRun, Protocol):
    def flush(self) -> None: ...


class ReadBuffer:
    """The values read since the last flush. Callers must hold `span_log.lock`."""

    def __init__(self, run: ReadingRun) -> None:
        self._run = run
        self._inline_bytes = 0  # of the content in the rows that are being made
        self.clear()

    def clear(self) -> None:
        self._values: dict[_ReadKey, list[Any]] = {}
        self._size = self._uncharged = 0

    def add(self, key: _ReadKey, value: Any) -> None:
        if type(value) in (int, float):
            size = _NUMBER_BYTES
        else:
            value = spill_buffers.buffered(self._run, value)  # content is held by a buffer of its own
            size = spill_buffers.size_of(value)
        if (values := self._values.get(key)) is None:
            values = self._values[key] = []
            size += _ROW_BYTES
        values.append(value)
        self._uncharged += size
        if self._uncharged > _CHARGED_BYTES:
            size, self._uncharged = self._uncharged, 0
            self._size += size
            budget.unwritten.charge(self, size)

    def held_bytes(self) -> int:
        return self._size

    def free_memory(self) -> None:
        with contained(self._run, "writing reads"), within(None):
            self._run.start_writing()
            self._run.flush()

    def take_rows(self) -> list[list[Any]]:
        """Empty the buffer, and return the redacted rows of a `reads` span."""
        if not (reads := self._values):
            return []
        self.clear()
        self._inline_bytes = 0
        # Variables come first, so that a secret among them is known when it appears elsewhere.
        ordered = sorted(reads.items(), key=lambda item: item[0][1] != ReadKind.VARIABLE)
        return [
            [parent_id, kind, self._run.redactor.text(key), lane, self._redacted(kind, key, values)]
            for (parent_id, kind, key, lane), values in ordered
        ]

    def _redacted(self, kind: ReadKind, key: str, values: list[Any]) -> list[Any]:
        redact = partial(redaction.read, self._run.redactor, kind, key)
        if dict not in map(type, values):
            return redact(values)
        return [
            spill_buffers.redacted(self._limited(value), lambda each: redact([each])[0]) for value in values
        ]

    def _limited(self, value: Any) -> Any:
        """Spill a value's content if the rows have their fill, since a record is copied several times."""
        for item in value.values() if isinstance(value, dict) else ():
            if isinstance(item, spill_buffers.SpillingBytes):
                self._inline_bytes += item.held_bytes()
                if self._inline_bytes > WHOLE_BYTES:
                    item.free_memory()
        return value
