"""Validates the JSON attributes that a replay starts from, since anyone may have written a recording."""

from collections.abc import Callable
from typing import Any

from ..model.span import Span
from . import attributes as names
from .effects import json_attribute

_CONTEXT_STRINGS = (
    "cwd",
    "root",
    "executable",
    "python",
    "hash_seed",
    "time_zone",
    "python_path",
    "node_options",
)
_CONTEXT_TYPES = {"argv": list, "own_packages": list} | dict.fromkeys(_CONTEXT_STRINGS, str)


def check_shapes(spans: list[Span]) -> None:
    """Raise a `ValueError` that names the first attribute whose JSON has the wrong structure."""
    for span in spans:
        for name, is_valid in _VALIDATORS.items():
            if name in span.attributes and not is_valid(json_attribute(span, name)):
                raise ValueError(f"{name} has another shape than the recorder gives it")


def _is_source(item: Any) -> bool:
    match item:
        case {"path": str(path), "text": str()}:
            return "\0" not in path
    return False


def _is_read(read: Any) -> bool:
    match read:
        case [_, str(), str() | int() | None, _, list()]:
            return True
    return False


def is_file_change(change: Any) -> bool:
    match change:
        case {"path": str(), "verb": str()}:
            texts = [change.get(name, "") for name in ("source", "digest", "any_order", "text")]
            tools = change.get("tools", [])
            is_typed = isinstance(change.get("size", 0), int) and isinstance(tools, list)
            return is_typed and all(isinstance(text, str) for text in [*texts, *tools])
    return False


def is_output(output: Any) -> bool:
    if not isinstance(output, dict) or not isinstance(output.get("text", ""), str):
        return False
    match output.get("digests"):
        case {"in_order": _, "any_order": _, "characters": _}:
            return True
    return "digests" not in output


def _is_context(context: Any) -> bool:
    if not isinstance(context, dict):
        return False
    if not all(isinstance(context.get(key), expected | None) for key, expected in _CONTEXT_TYPES.items()):
        return False
    packages = context.get("packages", {})
    if not isinstance(packages, dict):
        return False
    return all(isinstance(text, str) for text in [*(context.get("argv") or ()), *packages.values()])


_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    names.SOURCE: _is_source,
    names.READS: lambda reads: isinstance(reads, list) and all(map(_is_read, reads)),
    names.CONTEXT: _is_context,
    names.OUTPUT: is_output,
    names.FILES: lambda files: isinstance(files, list) and all(map(is_file_change, files)),
    names.ENTRY: lambda entry: isinstance(entry, dict),
}
