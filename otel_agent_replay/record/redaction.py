"""Applies redaction to each shape of data that the recorder writes."""

import traceback
from typing import Any

from ..redact import Redactor
from ..wire.jsontext import dumps, pack
from ..wire.values.encode import safe_text

_NO_TEXT = ("time", "monotonic", "perf_counter", "random", "bits", "bytes", "seed", "uuid", "stat", "lstat")


class ForeignError(Exception):
    """What was thrown in another language, as its own hooks have described it."""

    def __init__(self, described: dict[str, str], tagged: dict[str, Any]) -> None:
        super().__init__(described["exception.message"])
        self.described, self.tagged = described, tagged


def payload(redactor: Redactor, value: Any) -> Any:
    """JSON data. At its top level it may also hold raw bytes, and `headers` as pairs."""
    if not isinstance(value, dict):
        return redactor.value(value)
    clean: dict[str, Any] = {}
    for name, item in value.items():
        if isinstance(item, bytes | bytearray):
            clean[name] = pack(redactor.data(bytes(item)), searchable=False)
        elif name == "headers" and isinstance(item, list):
            clean[name] = [[header, redactor.field(header, text)] for header, text in item]
    return value | clean | redactor.value({name: item for name, item in value.items() if name not in clean})


def attributes(redactor: Redactor, given: dict[str, Any]) -> dict[str, Any]:
    """Standard attributes, with structured values as JSON text."""
    clean = {}
    for name, value in given.items():
        if isinstance(value, dict | list) or (name.startswith("gen_ai.tool.call.r") and value is not None):
            clean[name] = dumps(redactor.value(value))
        else:
            clean[name] = redactor.text(value) if isinstance(value, str) else value
    return clean


def read(redactor: Redactor, kind: str, key: str, values: list[Any]) -> list[Any]:
    if kind.partition(" ")[0] in _NO_TEXT:
        return values
    if kind == "variable":
        return [value and redactor.field(key, value) for value in values]
    return [payload(redactor, value) for value in values]


def exception(redactor: Redactor, error: BaseException) -> dict[str, str]:
    """The attributes of an `exception` event."""
    if isinstance(error, ForeignError):
        return {name: redactor.text(text) for name, text in error.described.items()}
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    message = redactor.text(safe_text(error))
    return {
        "exception.type": module + kind.__qualname__,
        "exception.message": message,
        "exception.stacktrace": redactor.source("".join(traceback.format_exception(error))),
    }
