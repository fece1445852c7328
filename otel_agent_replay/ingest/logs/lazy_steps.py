"""Steps that build their content on demand, so that a run takes less memory than its log.

They give the same values as ordinary steps, but as a new copy each time. An ordinary step is converted in
place by assigning its `__class__`, since other steps already refer to it.
"""

import marshal
import zlib
from dataclasses import fields
from functools import lru_cache
from typing import Any

from ...model.run import Step
from .messages import answer_of, messages_of

_MIN_COMPRESSED_SIZE = 1024
_PLAIN, _COMPRESSED = b"p", b"z"  # the first byte of a packed value
# The subclasses hide these slots behind properties, and reach them through the slots' descriptors.
_slots = vars(Step)
_stored_input, _stored_output = _slots["input"].__get__, _slots["output"].__get__


@lru_cache(maxsize=1024)
def _interned(value: str | bytes | None) -> str | bytes | None:
    """Return one shared object for equal values, since agents often repeat a call and its result."""
    return value


@lru_cache(maxsize=4)
def _decompressed(data: bytes) -> bytes:
    """Decompress a packed value. It is cached because a detector reads a result several times in a row."""
    return zlib.decompress(data[1:])


def _packed_property(name: str) -> Any:
    """Return a property that keeps this member of `Step` marshalled, and compressed if it is large."""
    slot = _slots[name]

    def read(step: Step) -> Any:
        if type(data := slot.__get__(step)) is not bytes:
            return data
        return marshal.loads(_decompressed(data) if data.startswith(_COMPRESSED) else data[1:])

    def write(step: Step, value: Any) -> None:
        if value is not None and not (type(value) is str and len(value) < _MIN_COMPRESSED_SIZE):
            data = marshal.dumps(value)
            value = (
                _COMPRESSED + zlib.compress(data, 1) if len(data) > _MIN_COMPRESSED_SIZE else _PLAIN + data
            )
        slot.__set__(step, _interned(value))

    return property(read, write)


class _LazyStep(Step):
    """The base of the lazy steps. It adds no slots, so that a `Step` can change to this class."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy or a pickle of this step an ordinary `Step`."""
        return Step, tuple(getattr(self, member.name) for member in fields(Step))


class _PackedToolStep(_LazyStep):
    """A tool step whose content is stored packed."""

    __slots__ = ()
    input, output, diff = _packed_property("input"), _packed_property("output"), _packed_property("diff")


class _DeferredModelStep(_LazyStep):
    """A model step whose messages are built each time that they are read."""

    __slots__ = ()
    input: Any = property(lambda step: messages_of(_stored_input(step)))
    output: Any = property(lambda step: answer_of(_stored_output(step), step.finish_reason))


def pack(step: Step) -> None:
    """Convert a tool step that has its result to the packed form."""
    content = step.input, step.output, step.diff
    step.__class__ = _PackedToolStep
    step.input, step.output, step.diff = content


def defer(step: Step) -> None:
    """Convert a complete model step to the form that builds its messages on demand."""
    step.input, step.output = tuple(step.input), tuple(step.output)
    step.__class__ = _DeferredModelStep
