"""Builds the input and output messages of a logged model step.

While a log is read, a tool step stands in for its own result in a model's input, and for its own call in a
model's output. That keeps the content in memory only once.
"""

from collections.abc import Iterable
from typing import Any

from ...model.message import Message, Part, PartType, Role
from ...model.run import Step
from ...providers.loose_json import as_text

# Looking up an enum member is slow on Python 3.11, so those used in hot loops are bound once.
_ASSISTANT = Role.ASSISTANT
_TOOL = Role.TOOL
_TEXT = PartType.TEXT
_TOOL_CALL = PartType.TOOL_CALL
_TOOL_RESPONSE = PartType.TOOL_RESPONSE


def messages_of(items: Iterable[Any]) -> list[Message]:
    """Return a model step's input as messages. Each item is a message or a tool step."""
    return [_result(item) if isinstance(item, Step) else item for item in items]


def answer_of(items: Iterable[Any], finish_reason: str | None) -> list[Message]:
    """Return a model step's output as messages. Each item is a text, a part or a tool step."""
    parts = [_part(item) for item in items]
    return [{"role": _ASSISTANT, "parts": parts, "finish_reason": finish_reason}] if parts else []


def content_text(content: Any) -> str:
    """Return the text of a string or of a list of blocks. A block such as an image is shown as `[image]`."""
    if not isinstance(content, list):
        return as_text(content)
    texts = [
        as_text(block["text"]) if "text" in block else f"[{as_text(block.get('type')) or 'content'}]"
        for block in (each if isinstance(each, dict) else {"text": each} for each in content)
    ]
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts[:-1]) + "".join(texts[-1:])


def _result(step: Step) -> Message:
    part: Part = {"type": _TOOL_RESPONSE, "id": step.call_id, "response": step.output}
    if step.error:
        part["is_error"] = True
    return {"role": _TOOL, "parts": [part]}


def _part(item: Any) -> Any:
    if isinstance(item, Step):
        return {"type": _TOOL_CALL, "id": item.call_id, "name": item.name, "arguments": item.input}
    return {"type": _TEXT, "content": item} if isinstance(item, str) else item
