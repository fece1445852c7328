"""Edits of a model request. Each copies only the objects that it changes, and shares the rest."""

import re
from typing import Any
from urllib.parse import quote

from ...errors import AgentReplayError
from ...model.message import Role
from ..loose_json import JsonObject, as_object, without

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+")
_BEDROCK_MODEL = re.compile(r"(?<=/model/).+(?=/(?:converse|invoke)[a-z-]*/?\Z)")


def with_field(fields: JsonObject, path: str, value: Any) -> JsonObject:
    """Return `fields` with a value set at a dotted path, or with that field removed if the value is None."""
    *parents, last = names = path.split(".")
    if not all(names):
        raise AgentReplayError(f"{path!r} is not the name of a setting. Write it as NAME or OUTER.INNER.")
    copy = inner = dict(fields)
    for name in parents:
        child = inner.get(name)
        if value is None and not isinstance(child, dict):
            return copy
        if not isinstance(child, dict | None):
            raise AgentReplayError(
                f"Cannot set {path!r}: the request's {name!r} is not an object. Set {name!r} as a whole."
            )
        inner[name] = dict(child or {})
        inner = inner[name]
    if value is None:
        inner.pop(last, None)
    else:
        inner[last] = value
    return copy


def with_system_message(messages: list[Any], system: str) -> list[Any]:
    """Replace the system messages that open a conversation with one, or with none if `system` is empty.

    Later system messages are part of the history, and are kept.
    """
    count = 0
    while count < len(messages) and as_object(messages[count]).get("role") in (Role.SYSTEM, "developer"):
        count += 1
    first = without(messages[0], "id") if count else {"role": Role.SYSTEM}
    return ([first | {"content": system}] if system else []) + messages[count:]


def with_deployment(path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
    """Return the path and body of an OpenAI request for another model.

    Azure names the model in the path, and its clients may name it in the body as well.
    """
    path, in_path = _DEPLOYMENT.subn(quote(model, safe=""), path, count=1)
    return path, request if in_path and "model" not in request else request | {"model": model}


def with_bedrock_model(path: str, model: str) -> str:
    return _BEDROCK_MODEL.sub(quote(model, safe=""), path, count=1)


def with_google_model(path: str, model: str) -> str:
    """Return a path that ends in `COLLECTION/NAME:METHOD`, changed to name another model.

    `model` may be given with or without its collection.
    """
    resource, method = re.split(r"(?=(?::|%3[Aa])[A-Za-z]+/?\Z)|\Z", path, maxsplit=1)
    root, _, collection = resource.rpartition("/")[0].rpartition("/")
    named_collection, _, name = model.rpartition("/")
    named_collection = named_collection.rpartition("/")[2]
    if named_collection in ("models", "tunedModels", "endpoints"):
        collection = named_collection
    elif collection == "tunedModels":
        collection = "models"
    return f"{root}/{collection}/{quote(name, safe='@')}{method}"
