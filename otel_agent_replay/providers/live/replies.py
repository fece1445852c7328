"""Reads and edits a response in its wire form, whether it came whole or as a stream."""

import json
import re
from collections.abc import Callable

from ..events import events
from ..loose_json import JsonObject, as_count, as_list, as_object, as_text, parse_json

_DATA_EVENT = re.compile(rb"(?m)^data: ?(\{.*\})(\r?\n\r?\n)")
_UNFINISHED = ("queued", "in_progress")


def final_response(body: bytes) -> JsonObject | None:
    """Return the response object of the Responses protocol, or None if the body lacks its end."""
    response: JsonObject = {}
    items = []
    for event in events(body):
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
        response = event if "output" in event else as_object(event.get("response")) or response
    if not response or response.get("status") in _UNFINISHED:
        return None
    return response | {"output": response.get("output") or items}


def final_message(body: bytes) -> JsonObject | None:
    """Return the message of Anthropic's protocol, with its blocks as a request takes them, or None if cut."""
    blocks: dict[int | None, JsonObject] = {}
    for event in events(body):
        index = as_count(event.get("index"))
        block = blocks.get(index, {})
        match event.get("type"):
            case "content_block_start":
                blocks[index] = as_object(event.get("content_block"))
            case "content_block_delta":
                for name, piece in as_object(event.get("delta")).items():
                    if name == "citation":
                        block["citations"] = [*as_list(block.get("citations")), piece]
                    elif name != "type":
                        block[name] = as_text(block.get(name)) + as_text(piece)
            case "content_block_stop" if event.get("incomplete"):  # the server discarded this block
                blocks.pop(index, None)
            case "content_block_stop" if "partial_json" in block:
                block["input"] = parse_json(block.pop("partial_json")) or {}
            case "message_stop":
                return {"content": list(blocks.values())}
            case _ if "content" in event:
                return event
    return None


def with_links(body: bytes, request: JsonObject) -> bytes:
    """Make a response of the Responses protocol repeat the links that were taken out of its request."""
    links = {name: request[name] for name in ("conversation", "previous_response_id") if request.get(name)}
    if not links:
        return body
    if isinstance(links.get("conversation"), str):
        links["conversation"] = {"id": links["conversation"]}
    if "output" in (whole := as_object(parse_json(body))):
        return json.dumps(whole | links).encode()
    return _edited(
        body, lambda event: event | {"response": inner | links} if (inner := _response_in(event)) else event
    )


def with_interaction_id(body: bytes, new_id: str) -> bytes:
    """Give an interaction an id if it has none, as one that is not stored may not. The agent links to it."""

    def named(interaction: JsonObject) -> JsonObject:
        return interaction if interaction.get("id") else interaction | {"id": new_id}

    if "status" in (whole := as_object(parse_json(body))):
        return json.dumps(named(whole)).encode()
    return _edited(
        body,
        lambda event: (
            event | {"interaction": named(inner)} if (inner := as_object(event.get("interaction"))) else event
        ),
    )


def without_usage_chunk(body: bytes) -> bytes:
    """Return a Chat Completions stream without the chunk that `include_usage` adds, which has no choices."""
    return _edited(body, lambda event: None if event.get("usage") and not event.get("choices") else event)


def _response_in(event: JsonObject) -> JsonObject:
    return as_object(event.get("response"))


def _edited(stream: bytes, edit: Callable[[JsonObject], JsonObject | None]) -> bytes:
    """Return server-sent events with each replaced by what `edit` returns, or removed if that is None."""

    def replacement(found: re.Match[bytes]) -> bytes:
        event = as_object(parse_json(found[1]))
        if (new := edit(event)) is event:
            return found[0]
        return b"" if new is None else b"data: " + json.dumps(new).encode() + found[2]

    return _DATA_EVENT.sub(replacement, stream)
