"""Describes an HTTP request as a model call, with its GenAI attributes and the tools that it offers."""

from typing import Any
from urllib.parse import urlsplit

from ... import providers
from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.message import PartType, Role
from ...model.requests import HttpDetails, HttpRequest
from ...providers.loose_json import as_object
from ...providers.settings import sampling_settings
from ..pending_calls import PendingCall
from ..session import Session, current
from ..tools import discovery, unseen_calls

# A body that every protocol accepts, so that the path alone decides.
_ANY_REQUEST = {"model": "", "messages": [], "contents": [], "input": [], "anthropic_version": ""}


class ModelCall:
    """Follows one model call, and keeps the run's pending tool calls up to date with it."""

    def __init__(self, session: Session, protocol: providers.WireProtocol, effect: Effect) -> None:
        """Turn `effect` into a model call, and hook the functions behind the tools that it offers."""
        self._session, self._protocol = session, protocol
        self._tool_frame = scope.tool if (scope := current()) else None
        parsed = describe(protocol, effect)
        self._offered = {
            tool["name"]: str(tool.get("description"))
            for tool in parsed.tools
            if isinstance(tool.get("name"), str)
        }
        self._is_forced = unseen_calls.forces_one_tool(effect.request_as(HttpRequest), len(self._offered))
        if self._offered:
            discovery.on_tools_offered(self._offered)
        if session.state.pending:
            self._close_answered_calls(protocol.history(effect.request_as(HttpRequest)["json"]))

    def offers_tools(self) -> bool:
        return bool(self._offered)

    def read(self, body: bytes, content_type: str, span_id: str) -> dict[str, Any]:
        """Register the tool calls in a response, whole or partial, and return its span attributes."""
        reply = self._protocol.parse_reply(body, content_type)
        if calls := self._session.state.pending.add(reply.messages, span_id, self._tool_frame):
            for call in calls:
                call.is_forced = self._is_forced
            discovery.on_tools_requested({call.name for call in calls})
        return attributes_of(reply)

    def _close_answered_calls(self, history: list[Any]) -> None:
        """Remove the pending calls whose results this request carries, and warn of any that ran unseen."""
        for item in reversed(history):
            messages = self._protocol.messages(item)
            if any(message.get("role") == Role.ASSISTANT for message in messages):
                return
            parts = (part for message in messages for part in message["parts"])
            for part in parts:
                if part.get("type") != PartType.TOOL_RESPONSE:
                    continue
                call = self._session.state.pending.pop_answered(part, self._tool_frame)
                if call and self._was_missed(call):
                    self._session.gap(
                        f"The function behind the tool {call.name!r} was not found, so a replay runs that "
                        "code again under the guard, with its HTTP calls and processes answered. "
                        "Mark the function with @otel_agent_replay.tool to have it answered instead."
                    )

    def _was_missed(self, call: PendingCall) -> bool:
        """True if a function that we did not hook answered this call.

        A name that the model made up has no function. A call inside a tool does not matter either, since a
        replay does not run that tool.
        """
        if call.has_run or self._tool_frame is not None or not discovery.was_offered(call.name):
            return False
        return not discovery.is_known(call.name) or discovery.hook_namesake(call.name)


def may_be_model_call(path: str) -> bool:
    """True if a request to this URL path is a model call, given a suitable body."""
    return providers.detect(path, _ANY_REQUEST) is not None


def describe(protocol: providers.WireProtocol, effect: Effect) -> providers.ModelRequest:
    """Turn an HTTP effect into a model call, in place, and return the parsed request."""
    request = effect.request_as(HttpRequest)
    url, body = urlsplit(request["url"]), request["json"]
    parsed = protocol.parse_request(url.path, body)
    effect.kind, effect.name = Kind.MODEL, parsed.model
    effect.details_as(HttpDetails)["protocol"] = protocol.name
    choices = body.get("n", as_object(body.get("generationConfig")).get("candidateCount"))
    effect.attributes |= {
        "gen_ai.operation.name": "generate_content" if protocol.name == "gemini" else "chat",
        "gen_ai.provider.name": providers.provider_name(protocol, url.hostname or ""),
        "gen_ai.request.model": parsed.model,
        "gen_ai.request.stream": protocol.streams(url.path, body) or None,
        "gen_ai.request.choice.count": choices if type(choices) is int and 1 < choices < 2**31 else None,
        "user.id": parsed.user,
    } | _sampling_attributes(parsed.settings)
    return parsed


def attributes_of(reply: providers.ModelReply) -> dict[str, Any]:
    """Return the GenAI span attributes of a model's reply."""
    reasons = [message["finish_reason"] for message in reply.messages if message.get("finish_reason")]
    attributes = {
        "gen_ai.response.id": reply.id,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": tuple(reasons) or None,
        "gen_ai.output.messages": reply.messages or None,
        "gen_ai.usage.input_tokens": reply.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": reply.cache_write_tokens,
        "gen_ai.usage.output_tokens": reply.output_tokens,
    }
    return attributes | ({"error.type": "ModelError", "error.message": reply.error} if reply.error else {})


def _sampling_attributes(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the numeric sampling settings as span attributes, whose integers have 64 bits."""
    return {
        f"gen_ai.request.{name}": value
        for name, value in sampling_settings(settings).items()
        if isinstance(value, int | float) and abs(value) < 2**63
    }
