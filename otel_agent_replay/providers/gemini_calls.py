"""Reassembles the function calls that Vertex AI streams in pieces, each a value with its JSON path."""

import re
from typing import Any

from .loose_json import Object, as_object, as_text, objects

_PATH_SEGMENT = re.compile(r"""\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]|\[(\d{1,9})\]""")
_VALUE_FIELDS = ("stringValue", "numberValue", "boolValue")


def with_whole_calls(wire_parts: list[Object]) -> list[Object]:
    """Return a candidate's parts, with each streamed call joined at the position of its first piece."""
    joined: list[Object] = []
    arguments: Object | None = None  # those of the call that has more pieces to come
    for wire_part in wire_parts:
        call = as_object(wire_part.get("functionCall"))
        if "functionCall" not in wire_part:
            joined.append(wire_part)
            continue
        if arguments is None or call.get("name"):
            arguments = dict(as_object(call.get("args")))
            joined += [{"functionCall": call | {"args": arguments}}] if call.get("name") else []
        for piece in objects(call.get("partialArgs")):
            _apply_piece(arguments, piece)
        arguments = arguments if call.get("willContinue") else None
    return joined


def _apply_piece(arguments: Object, piece: Object) -> None:
    """Store a piece's value at its JSON path. A string is appended to any string that is already there."""
    segments = _PATH_SEGMENT.findall(as_text(piece.get("jsonPath")))
    path = [int(index) if index else "".join(names) for *names, index in segments]
    values = [piece[name] for name in _VALUE_FIELDS if name in piece]
    if "nullValue" in piece:
        values.append(None)
    if not (path and values) or isinstance(path[0], int):
        return
    container: Any = arguments
    for key, next_key in zip(path, [*path[1:], None], strict=True):
        if isinstance(key, int) and key >= len(container):
            key = len(container)  # elements come in order
            container.append(None)
        current = container[key] if isinstance(key, int) else container.get(key)
        if next_key is None:
            container[key] = (
                current + values[0] if as_text(current) and isinstance(values[0], str) else values[0]
            )
        else:
            container_type = list if isinstance(next_key, int) else dict
            container[key] = current if isinstance(current, container_type) else container_type()
            container = container[key]
