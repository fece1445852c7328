"""Makes messages of what a model step was sent and said. A tool step stands for its result, or its call."""

from collections.abc import Iterable
from typing import Any

from ...model.message import Message
from ...model.run import Step
from ...providers.loose_json import as_text


def messages_of(items: Iterable[Any]) -> list[Message]:
    return [_result(item) if isinstance(item, Step) else item for item in items]


def answer_of(items: Iterable[Any], finish_reason: str | None) -> list[Message]:
    parts = [_part(item) for item in items]
    return [{"role": "assistant", "parts": parts, "finish_reason": finish_reason}] if parts else []


def text_of(content: Any) -> str:
    """Of a text, or a list of blocks. A block that is no text, such as an image, is only named."""
    if not isinstance(content, list):
        return as_text(content)
    texts = [
        as_text(block["text"]) if "text" in block else f"[{as_text(block.get('type')) or 'content'}]"
        for block in (each if isinstance(each, dict) else {"text": each} for each in content)
    ]
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts[:-1]) + "".join(texts[-1:])


def _result(step: Step) -> Message:
    part = {"type": "tool_call_response", "id": step.call_id, "response": step.output}
    return {"role": "tool", "parts": [part | {"is_error": True} if step.error else part]}


def _part(item: Any) -> Any:
    if isinstance(item, Step):
        return {"type": "tool_call", "id": item.call_id, "name": item.name, "arguments": item.input}
    return {"type": "text", "content": item} if isinstance(item, str) else item
