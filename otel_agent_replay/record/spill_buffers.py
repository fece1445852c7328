"""Buffers that write their content to the spool, redacted, once it is large or memory is short."""

import zlib
from collections.abc import Callable
from typing import Any, Protocol

from ..config.limits import REDACTION_OVERLAP_BYTES, WHOLE_BYTES
from ..hooks.buffers import ByteBuffer
from ..hooks.containment import contained
from ..hooks.session import within
from ..redact import Redactor
from ..wire.lossless_json import dumps, pack_bytes
from ..wire.spool.spills import SpillForm, reference
from . import budget, span_log
from .ids import new_span_id
from .redaction import BYTES
from .stream_redaction import StreamRedactor, window_size

WINDOW_BYTES = WHOLE_BYTES // 2
_OVERHEAD_BYTES = 64  # an estimate of the memory that a small Python object takes


class SpillingRun(Protocol):
    """What a buffer needs from its run, which is a `Recorder`."""

    redactor: Redactor
    log: span_log.SpanLog

    def start_writing(self) -> None: ...

    def fault(self, doing: str, error: Exception) -> None: ...


class Spill:
    """Content that is written to the spool ahead of the attribute that it belongs to."""

    def __init__(self, run: SpillingRun) -> None:
        self._run, self._id, self.size = run, new_span_id(), 0

    def write(self, data: bytes) -> None:
        run = self._run
        run.log.write({"trace": run.log.trace_id, "spill": self._id, "at": self.size, "bytes": data})
        self.size += len(data)

    def draft(self, tail: bytes) -> dict[str, str]:
        """Refer to the content so far and this tail, which the next piece will replace."""
        self.write(tail)
        size, self.size = self.size, self.size - len(tail)
        return reference(self._id, size, SpillForm.BYTES, is_last=False)

    def discard(self) -> None:
        """Tell readers that nothing will refer to it."""
        self.size = 0
        self.write(b"")

    def reference(self, form: SpillForm) -> dict[str, str]:
        return reference(self._id, self.size, form)


class SpillingBytes(ByteBuffer):
    """A body, a file's content or a process's output."""

    def __init__(self, run: SpillingRun, *, has_fingerprint: bool = False) -> None:
        super().__init__()
        self._has_fingerprint = has_fingerprint
        self._run = run
        self._stream: StreamRedactor | None = None  # None while the content can be redacted whole
        self._spill: Spill | None = None
        self._checksum = 0  # of the bytes that have left `_data`
        self._is_complete = False

    def add(self, data: bytes | memoryview) -> None:
        with span_log.lock:
            self.size += len(data)
            for at in range(0, len(data), WINDOW_BYTES):
                self._data += data[at : at + WINDOW_BYTES]
                if len(self._data) > (WINDOW_BYTES if self._spill else WHOLE_BYTES):
                    self.free_memory()
            if held := self.held_bytes():
                budget.unwritten.charge(self, min(len(data), held))

    def skip(self, data: bytes) -> None:
        self._stream = self._stream or StreamRedactor(self._run.redactor)
        self._stream.advance(data)

    def value(self) -> "SpillingBytes":
        with span_log.lock:
            self._is_complete = True
            budget.unwritten.charge(self, self.held_bytes())
        return self

    def discard(self) -> None:
        with span_log.lock, within(None):
            self._data, spill, self._spill, self._stream = bytearray(), self._spill, None, None
            if spill:
                spill.discard()

    def growing(self) -> "SpillingBytes":
        return self

    def so_far(self) -> bytes | dict[str, str]:
        """Return the unfinished content: as it is if it is in memory, and otherwise as redacted JSON."""
        if self._spill and self._stream:
            return self._spill.draft(self._stream.redact(bytes(self._data)))
        return bytes(self._data)

    def fingerprint(self) -> tuple[int, int]:
        return self.size, zlib.crc32(self._data, self._checksum)

    def held_bytes(self) -> int:
        if self._is_complete:
            return len(self._data) + (self._stream.context_bytes if self._stream else 0)
        return max(0, len(self._data) - 2 * REDACTION_OVERLAP_BYTES)

    def free_memory(self) -> None:
        """Write out all that can be redacted now. The end of unfinished content waits for what follows."""
        if not (self._data and self.held_bytes()):
            return
        with contained(self._run, "writing large content"), within(None):
            self._run.start_writing()
            stream = self._stream = self._stream or StreamRedactor(self._run.redactor)
            size = len(self._data) if self._is_complete else window_size(self._data)
            window = bytes(self._data[:size])
            clean = stream.redact(window, bytes(self._data[size:]))
            self._spill = self._spill or Spill(self._run)
            self._spill.write(clean)
            del self._data[:size]
            if self._has_fingerprint:
                self._checksum = zlib.crc32(window, self._checksum)
            stream.advance(window)
            if self._is_complete:
                self._stream = None

    def whole(self) -> bytes | None:
        """Take the content, not yet redacted, if all of it is in memory and it needs no context."""
        if self._spill or self._stream:
            return None
        data, self._data = self._data, bytearray()
        return bytes(data)

    def stored(self, form: SpillForm = SpillForm.BYTES) -> dict[str, str]:
        """End the content, and return the redacted JSON that stands for it in an attribute."""
        self._is_complete = True
        if self._spill is None:
            stream, self._stream = self._stream or StreamRedactor(self._run.redactor), None
            data, self._data = bytes(self._data), bytearray()
            return pack_bytes(stream.redact(data), searchable=form == SpillForm.SEARCHABLE)
        self.free_memory()
        return self._spill.reference(form)

    @property
    def is_spilled(self) -> bool:
        return self._spill is not None

    @property
    def stored_size(self) -> int:
        """The size of what has been written out, after redaction."""
        return self._spill.size if self._spill else 0


class SpillingItems:
    """The items that a generator has yielded, as JSON data."""

    def __init__(self, run: SpillingRun) -> None:
        self._run = run
        self._items: list[Any] = []
        self._size = 0
        self._spill: Spill | None = None

    def add(self, item: Any) -> None:
        size = size_of(item)
        with span_log.lock:
            self._items.append(item)
            self._size += size
            if self._size > WHOLE_BYTES:
                self.free_memory()
            budget.unwritten.charge(self, size)

    def held_bytes(self) -> int:
        return self._size

    def free_memory(self) -> None:
        with contained(self._run, "writing a stream's items"), within(None):
            self._run.start_writing()
            if items := self._items[:]:
                text = dumps(self._run.redactor.value(items))[1:-1]
                spill = self._spill = self._spill or Spill(self._run)
                spill.write(("," + text if spill.size else text).encode())
                del self._items[: len(items)]
                self._size = 0

    def discard(self) -> None:
        with span_log.lock, within(None):
            self._items, self._size, spill, self._spill = [], 0, self._spill, None
            if spill:
                spill.discard()

    def stored(self) -> Any:
        """Return the redacted JSON that stands for the items in an attribute."""
        if self._spill is None:
            items, self._items, self._size = self._items, [], 0
            return self._run.redactor.value(items)
        self.free_memory()
        return self._spill.reference(SpillForm.ITEMS)


def size_of(value: Any) -> int:
    """Estimate the memory that JSON data takes."""
    size, pending = 0, [value]
    for item in pending:
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
    return size + _OVERHEAD_BYTES * len(pending)


def buffered(run: SpillingRun, value: Any, *, over: int = 0) -> Any:
    """Return a value with those bytes at its top level that are longer than `over` moved into buffers."""
    if isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, BYTES) and len(item) > over:
                buffer = SpillingBytes(run)
                buffer.add(memoryview(item))
                value = value | {name: buffer.value()}
    return value


def redacted(value: Any, redact: Callable[[Any], Any]) -> Any:
    """Apply `redact` to a value that may have buffers at its top level. It gets small ones as bytes."""
    if not isinstance(value, dict):
        return redact(value)
    buffers = {name: item for name, item in value.items() if isinstance(item, SpillingBytes)}
    if not buffers:
        return redact(value)
    wholes = {name: buffer.whole() for name, buffer in buffers.items()}
    clean = redact(value | wholes)
    return clean | {name: buffers[name].stored() for name, whole in wholes.items() if whole is None}
