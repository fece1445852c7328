"""Makes a tool's return value or exception of what a trace says, which is often only text."""

import ast
import dataclasses
import inspect
import json
import linecache
import re
import sys
import typing
from contextlib import suppress
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any

from ...hooks.session import ReturnType
from ...providers.normal_form import result_value

_RETURNS_TEXT = re.compile(
    r"^\s*return (json\.dumps\(|str\(|f?[\"'].*[\"']$|.*\.(model_dump_json|to_json)\(|.*\.text$)",
    re.MULTILINE,
)
_WRAPPERS = ("result", "output", "return_value", "content", "response")
_RETRY = "\n\nFix the errors and try again."
_CLASS_AND_FIELDS = re.compile(r"\w+\(\w+=.*\)\Z|\w+=.*\Z", re.DOTALL)


def readings(traced: dict[str, Any], returns: ReturnType) -> list[Any]:
    """What the function may have returned, the likeliest first. Its annotation usually leaves one."""
    kind, sent = _return_type(returns), traced["sent"]
    value = traced["result"]
    if traced["inferred"] and isinstance(sent, str):
        value = _value_of(sent)
    as_sent = isinstance(sent, str) and _value_of(sent) == value
    text = value if isinstance(value, str) else sent if as_sent else json.dumps(value, ensure_ascii=False)
    # An agent or its SDK may have put the result in an envelope for the model.
    inner = (
        [item for name, item in value.items() if name in _WRAPPERS]
        if isinstance(value, dict) and len(value) == 1 and traced["inferred"]
        else []
    )
    if kind is str:
        return [*(item for item in inner if isinstance(item, str)), text]
    if kind is not Any:
        return [_typed(each, kind) for each in (value, *inner)]
    if isinstance(value, str):
        return [value]
    return [text, value, *inner] if _RETURNS_TEXT.search(_source(returns)) else [value, *inner, text]


def as_annotated(value: Any, returns: ReturnType) -> Any:
    kind = _return_type(returns)
    if kind is str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if kind is Any else _typed(value, kind)


def _value_of(text: str) -> Any:
    """The value that the text spells as JSON, or as Python's `str` writes it."""
    value = result_value(text)
    if value is text and len(text) < 1_000_000 and (text[:1] in "{[(" or text in ("None", "True", "False")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return value


def _return_type(returns: ReturnType) -> Any:
    kind = returns.annotation
    if isinstance(kind, str):
        try:
            kind = typing.get_type_hints(SimpleNamespace(__annotations__={"it": kind}), returns.namespace)[
                "it"
            ]
        except Exception:  # a name that is only imported for type checkers
            return str if kind == "str" else Any
    options = [each for each in typing.get_args(kind) if each is not type(None)]
    is_union = "Union" in f"{type(kind).__name__} {typing.get_origin(kind)}"
    return Any if kind is object or (is_union and str in options) else kind


def _source(returns: ReturnType) -> str:
    try:
        return "".join(inspect.getblock(linecache.getlines(returns.file)[returns.line - 1 :]))
    except (TokenError, SyntaxError):
        return ""


def _typed(value: Any, kind: Any) -> Any:
    """As the annotation asks, if the value fits. If not, it is most likely the text of an error."""
    if isinstance(value, str) and _CLASS_AND_FIELDS.match(value):
        value = _fields_in(value) or value
    origin = typing.get_origin(kind) or kind
    with suppress(Exception):
        if origin in (dict, list, int, float, bool) and not any(map(_is_record, typing.get_args(kind))):
            return value
        if "pydantic" in sys.modules:
            return sys.modules["pydantic"].TypeAdapter(kind).validate_python(value)
        if dataclasses.is_dataclass(kind):
            return typing.cast(Any, kind)(**value)
    return value


def _is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")


def _fields_in(text: str) -> dict[str, Any] | None:
    """Those of a dataclass or a pydantic model, from the text that `str` gives of one."""
    call = text if re.match(r"\w+\(", text) else "f(" + re.sub(r" (?=\w+=)", ", ", text) + ")"
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        parsed = ast.parse(call[:100_000], mode="eval").body
        if isinstance(parsed, ast.Call):
            return {str(field.arg): ast.literal_eval(field.value) for field in parsed.keywords}
    return None


def tool_error(traced: dict[str, Any]) -> dict[str, Any] | None:
    """None if the trace has no class for it, and the text that the model was sent will do instead."""
    error = traced["error"]
    if error is None or (error["type"] in ("Error", "ToolError") and traced["was_sent"]):
        return None
    if error["type"].endswith("ToolRetryError"):  # Pydantic AI reports its own wrapper
        return exception("pydantic_ai.exceptions.ModelRetry", error["message"].removesuffix(_RETRY))
    return exception(error["type"], error["message"])


def exception(qualified: str, message: str) -> dict[str, Any]:
    """As a tagged value, of the class of that name if one is loaded."""
    module, _, name = qualified.rpartition(".")
    waiting, fitting = [Exception], []
    for kind in waiting:
        waiting += type.__subclasses__(kind)
        fitting += [kind] if kind.__name__ == name else []
    package = (module or "builtins").partition(".")[0]
    found = max(
        fitting,
        key=lambda kind: (kind.__module__ == module, kind.__module__.startswith(package)),
        default=None,
    )
    argument: Any = message
    if name == "KeyError":  # whose text is the `repr` of its key
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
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
