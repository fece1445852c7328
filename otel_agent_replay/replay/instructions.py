"""For `--same-answers`: takes the instructions and the tool definitions out of a model call."""

from dataclasses import replace
from itertools import dropwhile

from ..model.effect import Effect
from ..model.message import Role
from ..model.requests import HttpDetails, HttpRequest, TracedModelRequest
from ..providers import by_name, writers
from ..providers.loose_json import as_object, without

# An SDK may derive `prompt_cache_key` from the instructions. It has no bearing on the answer.
_LEFT_OUT = ("tools", "functions", "prompt_cache_key")


def without_instructions(call: Effect) -> Effect:
    """Return a copy of a model call that has only its conversation and its settings."""
    if "messages" in call.request:
        traced = call.request_as(TracedModelRequest)
        messages = list(
            dropwhile(lambda each: each["role"] in (Role.SYSTEM, "developer"), traced["messages"])
        )
        return replace(call, request=traced | {"messages": messages, "tools": None})
    request, protocol = call.request_as(HttpRequest), call.details_as(HttpDetails).get("protocol", "")
    if "json" not in request or by_name(protocol) is None:
        return call
    _, body = writers.changed(protocol, request["url"], request["json"], system="")
    body = without(body, *_LEFT_OUT)
    if config := without(as_object(body.pop("toolConfig", None)), "tools"):  # where Bedrock has its tools
        body["toolConfig"] = config
    if body.get("tool_choice") in ("auto", {"type": "auto"}):  # the default, which comes with a first tool
        del body["tool_choice"]
    return replace(call, request=request | {"json": body})
