"""Providers insist that each tool call has an id of its own, and its result right after it."""

import re

from ..model.message import Message, Part
from ..providers.loose_json import as_text, objects
from ..providers.parts import text, tool_response
from ..wire.jsontext import dumps

_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_MISSING = "The log holds no result for this call."


def paired(messages: list[Message]) -> list[Message]:
    """A log may lack either half. A result without a call becomes text."""
    written: list[Message] = []
    used: set[str] = set()
    waiting: list[tuple[object, Part]] = []  # a call's id in the log, and the place for its result
    for message in messages:
        kept, results = [], []
        for part in objects(message.get("parts")):
            if part.get("type") == "tool_call":
                name = as_text(part.get("id"))
                name = (
                    name if _ID.fullmatch(name) and name not in used else f"forked_{len(used)}_{len(written)}"
                )
                used.add(name)
                kept.append(part | {"id": name})
                results.append((part.get("id"), tool_response(name, _MISSING)))
            elif part.get("type") != "tool_call_response":
                kept.append(part)
            elif found := [at for at, (name, _) in enumerate(waiting) if part.get("id") in (name, None)]:
                place = waiting.pop(found[0])[1]
                place |= part | {"id": place["id"]}
            else:
                kept += text(f"A tool's result: {dumps(part.get('response'))}")
        written += [message | {"parts": kept}] if kept else []
        if results:
            written.append({"role": "tool", "parts": [place for _, place in results]})
            waiting = results + waiting[:100]
    if not written or written[-1].get("role") == "assistant":
        written.append({"role": "user", "parts": text("Go on.")})
    return written
