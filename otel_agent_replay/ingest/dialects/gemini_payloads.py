"""Converts what tracing keeps of Google's GenAI SDK, its arguments and results, to Gemini's wire form.

The SDK accepts shorthands for a message, spells fields in snake case, and dumps each unset field as null.
"""

import re
from typing import Any

from ...providers.loose_json import JsonObject, as_object, objects

_SNAKE_CASE = re.compile(r"_([a-z])")
_SETTINGS = ("temperature", "top_p", "top_k", "seed", "max_output_tokens", "stop_sequences")


def config_fields(config: JsonObject) -> JsonObject:
    """Return the system prompt and the tools in a config, as fields of a request."""
    instructions = contents(_fields(config).get("systemInstruction"))
    return {
        "systemInstruction": {"parts": [part for message in instructions for part in message["parts"]]},
        "tools": [_fields(tool) for tool in objects(config.get("tools"))],
    }


def settings(config: JsonObject) -> JsonObject:
    """Return the sampling settings in a config. Its other fields may hold credentials."""
    given = _fields(config)
    return {name: given[_camel_case(name)] for name in _SETTINGS if _camel_case(name) in given}


def response_body(response: JsonObject) -> JsonObject:
    body = _fields(response)
    return body | {
        "usageMetadata": _fields(body.get("usageMetadata")),
        "promptFeedback": _fields(body.get("promptFeedback")),
        "candidates": [
            _fields(candidate) | {"content": content(as_object(candidate.get("content")))}
            for candidate in objects(body.get("candidates"))
        ],
    }


def content(message: JsonObject) -> JsonObject:
    """Return one message, which Gemini calls a content."""
    return {"role": message.get("role"), "parts": list(map(_part, _listed(message.get("parts"))))}


def contents(value: Any) -> list[JsonObject]:
    """Return a list of messages. Texts and parts that stand alone are the user's, but for a tool call."""
    messages = []
    for item in _listed(value):
        if "parts" not in as_object(item):
            item = {"role": "model" if "functionCall" in _fields(item) else "user", "parts": item}
        messages.append(content(item))
    return messages


def _part(part: Any) -> JsonObject:
    return {"text": part} if isinstance(part, str) else _fields(part)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _fields(value: Any) -> JsonObject:
    """Return an object's own fields that are set, in camel case. Deeper ones may be the app's data."""
    return {_camel_case(name): field for name, field in as_object(value).items() if field is not None}


def _camel_case(name: str) -> str:
    return _SNAKE_CASE.sub(lambda found: found[1].upper(), name)
