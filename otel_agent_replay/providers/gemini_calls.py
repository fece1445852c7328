"""Joins the function calls that Vertex AI streams in pieces, each value with the JSON path of its place."""

import re
from typing import Any

from .loose_json import Object, as_object, as_text, objects

_STEP = re.compile(r"""\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]|\[(\d{1,9})\]""")
_VALUES = ("stringValue", "numberValue", "boolValue")


def with_whole_calls(wires: list[Object]) -> list[Object]:
    """A candidate's parts, with each call where its first piece was."""
    joined: list[Object] = []
    arguments: Object | None = None  # of the call that is to continue
    for wire in wires:
        call = as_object(wire.get("functionCall"))
        if "functionCall" not in wire:
            joined.append(wire)
            continue
        if arguments is None or call.get("name"):
            arguments = dict(as_object(call.get("args")))
            joined += [{"functionCall": call | {"args": arguments}}] if call.get("name") else []
        for piece in objects(call.get("partialArgs")):
            _put(arguments, piece)
        arguments = arguments if call.get("willContinue") else None
    return joined


def _put(arguments: Object, piece: Object) -> None:
    found = _STEP.findall(as_text(piece.get("jsonPath")))
    steps = [int(index) if index else "".join(names) for *names, index in found]
    values = [piece[name] for name in _VALUES if name in piece] + [None] * ("nullValue" in piece)
    if not (steps and values) or isinstance(steps[0], int):
        return
    owner: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, int) and step >= len(owner):
            step = len(owner)  # elements come in order
            owner.append(None)
        before = owner[step] if isinstance(step, int) else owner.get(step)
        if following is None:
            owner[step] = before + values[0] if as_text(before) and isinstance(values[0], str) else values[0]
        else:
            kind = list if isinstance(following, int) else dict
            owner[step] = before if isinstance(before, kind) else kind()
            owner = owner[step]
