"""Applies redaction to each shape of data that the recorder writes."""

import traceback
from typing import Any

from ..model.effect import ReadKind
from ..redact import Redactor
from ..wire.lossless_json import dumps, pack_bytes
from ..wire.values.encode import safe_text

# Reads whose values are numbers or random data, which redaction could only damage. A sized draw's kind, such
# as `bits 14`, is listed by its first word.
_READS_WITHOUT_TEXT = frozenset(
    {
        ReadKind.TIME,
        ReadKind.MONOTONIC,
        ReadKind.PERF_COUNTER,
        ReadKind.RANDOM,
        ReadKind.SEED,
        ReadKind.UUID,
        ReadKind.STAT,
        ReadKind.LSTAT,
        "bits",
        "bytes",
    }
)
# `isinstance` takes a tuple, since a union would be built anew for every value.
BYTES, _STRUCTURES = (bytes, bytearray), (dict, list)


class ForeignError(Exception):
    """An error that was thrown in another language, as that language's hooks described it.

    `described` holds the attributes of its `exception` event, and `tagged` holds its encoded value.
    """

    def __init__(self, described: dict[str, str], tagged: dict[str, Any]) -> None:
        super().__init__(described["exception.message"])
        self.described, self.tagged = described, tagged


def payload(redactor: Redactor, value: Any) -> Any:
    """Return redacted JSON data.

    At its top level, `value` may also hold raw bytes, and `headers` as pairs.
    """
    if not isinstance(value, dict):
        return redactor.value(value)
    clean: dict[str, Any] = {}
    for name, item in value.items():
        if isinstance(item, BYTES):
            clean[name] = pack_bytes(redactor.data(bytes(item)), searchable=False)
        elif name == "headers" and isinstance(item, list):
            clean[name] = [
                [header, text] for (header, _), text in zip(item, redactor.fields(item), strict=True)
            ]
    # Starting from `value` keeps the keys in their original order.
    return value | clean | redactor.value({name: item for name, item in value.items() if name not in clean})


def attributes(redactor: Redactor, raw: dict[str, Any]) -> dict[str, Any]:
    """Return redacted span attributes, with structured values and a tool's result as JSON text."""
    clean, texts = raw.copy(), {}
    for name, value in raw.items():
        if value is None:
            continue
        if isinstance(value, _STRUCTURES) or name.startswith("gen_ai.tool.call.r"):
            clean[name] = dumps(redactor.value(value))
        elif isinstance(value, str):
            texts[name] = "", value
    if texts:
        clean.update(zip(texts, redactor.fields(list(texts.values())), strict=True))
    return clean


def read(redactor: Redactor, kind: ReadKind, key: str, values: list[Any]) -> list[Any]:
    """Return the redacted values of the reads that share one kind and key."""
    if kind.partition(" ")[0] in _READS_WITHOUT_TEXT:
        return values
    if kind == ReadKind.VARIABLE:
        return [value and redactor.field(key, value) for value in values]
    return [payload(redactor, value) for value in values]


def exception(redactor: Redactor, error: BaseException) -> dict[str, str]:
    """Return the redacted attributes of an `exception` event."""
    if isinstance(error, ForeignError):
        return {name: redactor.text(text) for name, text in error.described.items()}
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    message = redactor.text(original := safe_text(error))
    # Source keeps short secrets, so the message in the traceback is replaced first.
    trace = "".join(traceback.format_exception(error)).replace(f": {original}\n", f": {message}\n")
    return {
        "exception.type": module + kind.__qualname__,
        "exception.message": message,
        "exception.stacktrace": redactor.source(trace),
    }
