"""Reduces a conversation to what every tracing dialect keeps, so that two copies can be compared.

Reasoning, media, ids, the order of parts and the splitting of a turn into messages are all left out.
"""

from typing import Any

from ..model.message import Message, Part, PartType, Role
from .loose_json import as_list, as_object, as_text, parse_json

ConversationTurn = dict[str, Any]
"""Consecutive messages of one role.

It has `role`, `texts`, and `at`, the index of its first message. Every turn but the system prompt also has
`calls` (each a tool's `name` and `arguments`) and `results` (the values that tools returned).
"""

_SYSTEM_ROLES = (Role.SYSTEM, "developer")
_TEXT_BLOCKS = ("text", "input_text", "output_text")

# Looking up an enum member is slow on Python 3.11, so those used in hot loops are bound once.
_TEXT = PartType.TEXT
_TOOL_CALL = PartType.TOOL_CALL
_TOOL_RESPONSE = PartType.TOOL_RESPONSE
_ASSISTANT = Role.ASSISTANT


def turns(messages: list[Message]) -> list[ConversationTurn]:
    """Group messages into turns. All system messages are gathered into one turn, which comes first."""
    system: ConversationTurn = {"role": Role.SYSTEM, "texts": [], "at": 0}
    spoken: list[ConversationTurn] = []
    latest_calls: list[Part] = []  # those of the assistant's latest turn
    for index, message in enumerate(messages):
        role, parts = message["role"], message["parts"]
        texts = [part["content"] for part in parts if part["type"] == _TEXT]
        calls = [part for part in parts if part["type"] == _TOOL_CALL]
        results = [part for part in parts if part["type"] == _TOOL_RESPONSE]
        if role in _SYSTEM_ROLES:
            system["texts"] += texts
        elif texts or calls or results:
            if not spoken or spoken[-1]["role"] != role:
                spoken.append({"role": role, "texts": [], "calls": [], "results": [], "at": index})
                if role == _ASSISTANT:
                    latest_calls = []
            latest_calls += calls
            turn = spoken[-1]
            turn["texts"] += texts
            turn["calls"] += [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
            for result in results:
                position = _call_position(latest_calls, result, default=len(turn["results"]))
                turn["results"].append((position, result["response"]))
    # Results are put in the order of their calls, whichever finished first.
    for turn in spoken:
        turn["results"] = [
            result_value(value) for _, value in sorted(turn["results"], key=lambda item: item[0])
        ]
    return [system, *spoken] if system["texts"] else spoken


def _call_position(calls: list[Part], result: Part, default: int) -> int:
    matches = (index for index, call in enumerate(calls) if call["id"] and call["id"] == result["id"])
    return next(matches, default)


def result_text(result: Any) -> Any:
    """Return a tool result that consists only of text blocks as one string, and any other unchanged."""
    blocks = [as_object(block) for block in as_list(result)]
    if blocks and all(block.get("type") in _TEXT_BLOCKS for block in blocks):
        return "".join(as_text(block.get("text", block.get("content"))) for block in blocks)
    return result


def result_value(result: Any) -> Any:
    """Return a tool result, parsed if it is JSON text.

    One source may hold the text that was sent to the model, and another the value that the text encodes.
    """
    result = result_text(result)
    if isinstance(result, str) and result[:1] in '{["-0123456789tfn':
        value = parse_json(result)
        return result if value is None and result != "null" else value
    return result


def same_text(these: list[str], those: list[str]) -> bool:
    """True if two lists of text parts say the same.

    If they are split differently, whitespace is ignored, since it is not known what joined the parts.
    """
    if len(these) == len(those):
        return these == those
    return "".join("".join(these).split()) == "".join("".join(those).split())


def same_instructions(traced: list[str], asked: list[str]) -> bool:
    """True if a traced system prompt matches the one that was sent, with its parts in any order.

    A trace may keep the parts in two attributes, which loses their order.
    """
    rest = "".join("".join(asked).split())
    for part in sorted(("".join(text.split()) for text in traced), key=len, reverse=True):
        before, found, after = rest.partition(part) if part else (rest, "-", "")
        if not found:
            return False
        rest = before + after
    return not rest if len(traced) > 1 else same_text(traced, asked)
