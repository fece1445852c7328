"""A step's values and messages as text. None of it is safe for a terminal or a page yet."""

import json
from typing import Any

from ..wire.strict_json import json_text

_ONE_LINE = 70
_WORTH_INDENTING = 1_000_000  # indenting is done in Python, and would be slow past this


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON, on several lines if it needs them."""
    if isinstance(value, str):
        return value or '""'
    compact = json_text(value)
    if len(compact) > _WORTH_INDENTING:
        return compact
    try:
        plain = json.loads(compact)
        return json.dumps(plain, ensure_ascii=False, indent=2 if len(compact) > _ONE_LINE else None)
    except RecursionError:
        return compact


def messages_in(value: Any) -> list[dict[str, Any]]:
    """Of a model step's input or output, which a forged trace can make anything."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def listed(sent: object) -> list[Any]:
    """Unchecked, since going through every call's whole history would be quadratic."""
    return sent if isinstance(sent, list) else []


def parts_of(message: Any) -> list[dict[str, Any]]:
    return messages_in(message.get("parts") if isinstance(message, dict) else None)


def part_text(part: dict[str, Any]) -> str:
    call = f" [{part['id']}]" if part.get("id") else ""
    match part.get("type"):
        case "text":
            return as_text(part.get("content"))
        case "reasoning":
            return f"(reasoning) {as_text(part.get('content'))}"
        case "tool_call":
            return f"→ {part.get('name')}({as_text(part.get('arguments'))}){call}"
        case "tool_call_response":
            return f"← {as_text(part.get('response'))}{call}"
        case _:
            return json_text(part)


def signature(tool: dict[str, Any]) -> str:
    """Of a tool that a model was offered."""
    schema = tool.get("parameters")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    arguments = ", ".join(properties) if isinstance(properties, dict) else ""
    description = f": {tool['description']}" if tool.get("description") else ""
    return f"{tool.get('name') or tool.get('type')}({arguments}){description}"
