"""Conversations reduced to what every dialect keeps, so that two accounts of one can be compared.

Reasoning, media, ids, the order of parts and the splitting of a turn into messages are all left out.
"""

from typing import Any

from ..model.message import Message, Part
from .loose_json import as_list, as_object, as_text, parsed

Turn = dict[str, Any]
"""`role` and `texts`; for the assistant also `calls`; for tools `results` instead."""

_INSTRUCTING = ("system", "developer")
_TEXT_BLOCKS = ("text", "input_text", "output_text")


def turns(messages: list[Message]) -> list[Turn]:
    """Any instructions come first. Each turn also has `at`, the index of its first message."""
    system: Turn = {"role": "system", "texts": [], "at": 0}
    found: list[Turn] = []
    asked: list[Part] = []
    for at, message in enumerate(messages):
        role, parts = message["role"], message["parts"]
        texts = [part["content"] for part in parts if part["type"] == "text"]
        calls = [part for part in parts if part["type"] == "tool_call"]
        results = [part for part in parts if part["type"] == "tool_call_response"]
        if role in _INSTRUCTING:
            system["texts"] += texts
        elif texts or calls or results:
            if not found or found[-1]["role"] != role:
                found.append({"role": role, "texts": [], "calls": [], "results": [], "at": at})
                asked = [] if role == "assistant" else asked
            asked += calls
            turn = found[-1]
            turn["texts"] += texts
            turn["calls"] += [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
            for result in results:  # in the order of the calls, whichever finished first
                place = next(
                    (n for n, call in enumerate(asked) if call["id"] and call["id"] == result["id"]), None
                )
                turn["results"].append((len(turn["results"]) if place is None else place, result["response"]))
    for turn in found:
        turn["results"] = [
            result_value(value) for _, value in sorted(turn["results"], key=lambda item: item[0])
        ]
    return [system, *found] if system["texts"] else found


def result_text(result: Any) -> Any:
    """A result that is only blocks of text, as that text. Any other as it is."""
    blocks = [as_object(block) for block in as_list(result)]
    if blocks and all(block.get("type") in _TEXT_BLOCKS for block in blocks):
        return "".join(as_text(block.get("text", block.get("content"))) for block in blocks)
    return result


def result_value(result: Any) -> Any:
    """One account has the text that was sent, and another the value that the text spells."""
    result = result_text(result)
    if isinstance(result, str) and result[:1] in '{["-0123456789tfn':
        value = parsed(result)
        return result if value is None and result != "null" else value
    return result


def same_text(these: list[str], those: list[str]) -> bool:
    """Where a text came in parts, it is not known what went between them."""
    if len(these) == len(those):
        return these == those
    return "".join("".join(these).split()) == "".join("".join(those).split())


def same_instructions(traced: list[str], asked: list[str]) -> bool:
    """A trace may keep a prompt's parts in two attributes, which loses their order."""
    rest = "".join("".join(asked).split())
    for part in sorted(("".join(text.split()) for text in traced), key=len, reverse=True):
        before, found, after = rest.partition(part) if part else (rest, "-", "")
        if not found:
            return False
        rest = before + after
    return not rest if len(traced) > 1 else same_text(traced, asked)
