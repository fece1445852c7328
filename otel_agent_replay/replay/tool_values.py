"""Turns JSON or text, from a trace or the command line, into what a tool would have returned or raised."""

import ast
import dataclasses
import json
import re
import sys
import typing
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..hooks.session import ReturnType

LITERAL_ERRORS = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
"""What `ast.literal_eval` raises for text that is not a literal."""

# How `str` writes a dataclass, `Order(id=7, paid=True)`, or a pydantic model, `id=7 paid=True`.
_CLASS_AND_FIELDS = re.compile(r"\w+\(\w+=.*\)\Z|\w+=.*\Z", re.DOTALL)


def as_annotated(value: Any, returns: ReturnType) -> Any:
    """Return a JSON value as the type that the tool is annotated to return."""
    annotation = return_annotation(returns)
    if annotation is str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if annotation is Any else converted(value, annotation)


def return_annotation(returns: ReturnType) -> Any:
    """Return the evaluated annotation, or `Any` if it does not say whether the result is text."""
    annotation = returns.annotation
    if isinstance(annotation, str):
        holder = SimpleNamespace(__annotations__={"return": annotation})
        try:
            annotation = typing.get_type_hints(holder, returns.namespace)["return"]
        except Exception:  # a name that is only imported for type checkers
            return str if annotation == "str" else Any
    options = [each for each in typing.get_args(annotation) if each is not type(None)]
    is_union = "Union" in f"{type(annotation).__name__} {typing.get_origin(annotation)}"
    return Any if annotation is object or (is_union and str in options) else annotation


def converted(value: Any, annotation: Any) -> Any:
    """Return `value` as the annotated type. One that does not fit is likely an error text, and is kept."""
    if isinstance(value, str) and _CLASS_AND_FIELDS.match(value):
        value = _parse_fields(value) or value
    origin = typing.get_origin(annotation) or annotation
    with suppress(Exception):
        if origin in (dict, list, int, float, bool) and not any(
            map(_has_fields, typing.get_args(annotation))
        ):
            return value
        if "pydantic" in sys.modules:
            return sys.modules["pydantic"].TypeAdapter(annotation).validate_python(value)
        if dataclasses.is_dataclass(annotation):
            return typing.cast(Any, annotation)(**value)
    return value


def _has_fields(annotation: Any) -> bool:
    """True for a dataclass or a pydantic model."""
    return dataclasses.is_dataclass(annotation) or hasattr(annotation, "__pydantic_fields__")


def _parse_fields(text: str) -> dict[str, Any] | None:
    """Return the fields of a dataclass or a pydantic model, from the text that `str` gives for it."""
    call = text if re.match(r"\w+\(", text) else "f(" + re.sub(r" (?=\w+=)", ", ", text) + ")"
    with suppress(*LITERAL_ERRORS):
        parsed = ast.parse(call[:100_000], mode="eval").body
        if isinstance(parsed, ast.Call):
            return {str(field.arg): ast.literal_eval(field.value) for field in parsed.keywords}
    return None


def tagged_exception(class_name: str, message: str) -> dict[str, Any]:
    """Return an exception as a tagged value. Its class is the best match among the loaded ones, if any."""
    module, _, name = class_name.rpartition(".")
    classes = [Exception]
    for cls in classes:  # the list grows until it has every subclass
        classes += type.__subclasses__(cls)
    package = (module or "builtins").partition(".")[0]
    found = max(
        (cls for cls in classes if cls.__name__ == name),
        key=lambda cls: (cls.__module__ == module, cls.__module__.startswith(package)),
        default=None,
    )
    argument: Any = message
    if name == "KeyError":  # its text is the `repr` of its key
        with suppress(*LITERAL_ERRORS):
            argument = key if isinstance(key := ast.literal_eval(message[:10_000]), str | int) else message
    return {
        "$": "exception",
        "class": f"{found.__module__}:{found.__qualname__}" if found else f"{module or '__main__'}:{name}",
        "bases": [],
        "text": message,
        "repr": f"{name}({argument!r})" if message else f"{name}()",
        "args": [argument] if message else [],
        "fields": {"message": message} if module else {},
        "frames": [],
    }
