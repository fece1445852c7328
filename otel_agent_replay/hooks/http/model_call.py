"""Describes an HTTP request as a model call, with its GenAI attributes and the tools that it offers."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from ... import providers
from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.message import PartType, Role
from ...model.requests import HttpDetails, HttpRequest
from ...providers import background
from ...providers.gemini_interactions import GeminiInteractions
from ...providers.loose_json import as_object
from ...providers.openai_responses import AGENT_TOOLS
from ...providers.settings import sampling_settings
from ..pending_calls import PendingCall
from ..session import Scope, Session, current
from ..tools import discovery, unseen_calls

# A body that every protocol accepts, so that the path alone decides.
_ANY_REQUEST = {"model": "", "messages": [], "contents": [], "input": [], "anthropic_version": ""}
_MAX_UNFINISHED = 1000


@dataclass(slots=True)
class _UnfinishedResponse:
    """A response that the provider is still working on, and that the agent may poll for."""

    protocol: providers.WireProtocol
    span_id: str  # of its model call
    body: bytes  # as much as has arrived
    unseen_tools: frozenset[str]  # see `_unseen_tools`
    is_forced: bool  # see `PendingCall`


_unfinished: WeakKeyDictionary[Session, dict[str, _UnfinishedResponse]] = WeakKeyDictionary()  # by its id


class ModelCall:
    """Follows one model call, and keeps the run's pending tool calls up to date with it."""

    def __init__(self, session: Session, protocol: providers.WireProtocol, effect: Effect) -> None:
        """Turn `effect` into a model call, and hook the functions behind the tools that it offers."""
        self._session, self._protocol = session, protocol
        self._tool_frame = scope.tool if (scope := current()) else None
        parsed = describe(protocol, effect)
        self._is_background = bool(parsed.settings.get("background"))
        self._unseen_tools = _unseen_tools(scope, protocol, effect, parsed) if scope else frozenset[str]()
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
        for call in _add_pending_calls(self._session, reply, span_id, self._tool_frame, self._unseen_tools):
            call.is_forced = self._is_forced
        if self._is_background and reply.id and not background.is_finished(reply):
            unfinished = _unfinished.setdefault(self._session, {})
            unfinished[reply.id] = _UnfinishedResponse(
                self._protocol, span_id, body, self._unseen_tools, self._is_forced
            )
            if len(unfinished) > _MAX_UNFINISHED:
                unfinished.pop(next(iter(unfinished)), None)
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


class Poll:
    """Follows a request for a background response, whose tool calls belong to the call that started it."""

    def __init__(self, scope: Scope, response_id: str, response: _UnfinishedResponse) -> None:
        self._scope, self._id, self._response, self._earlier = scope, response_id, response, response.body

    @staticmethod
    def of(scope: Scope, effect: Effect) -> "Poll | None":
        """Mark an effect as a poll if it asks for an unfinished response of this run. Else return None."""
        request, unfinished = effect.request_as(HttpRequest), _unfinished.get(scope.session)
        name = background.retrieved_id(request["method"], request["url"]) if unfinished else None
        if not (unfinished and name and (response := unfinished.get(name))):
            return None
        effect.details_as(HttpDetails)["is_poll"] = True
        return Poll(scope, name, response)

    def offers_tools(self) -> bool:
        return True

    def read(self, body: bytes, content_type: str, span_id: str) -> dict[str, Any]:
        """Register the tool calls in the response. Its span gets no attributes, since it is no model call."""
        session, response = self._scope.session, self._response
        body = background.joined(self._earlier, body)
        reply = response.protocol.parse_reply(body, content_type)
        response.body = body if reply.id or reply.messages else self._earlier
        tool_frame = self._scope.tool
        for call in _add_pending_calls(session, reply, response.span_id, tool_frame, response.unseen_tools):
            call.is_forced = response.is_forced
        if background.is_finished(reply):
            _unfinished[session].pop(self._id, None)
        return {}


def _add_pending_calls(
    session: Session, reply: providers.ModelReply, span_id: str, tool_frame: object, unseen: frozenset[str]
) -> list[PendingCall]:
    messages = reply.messages
    if unseen:
        messages = [
            each | {"parts": [part for part in each["parts"] if part.get("name") not in unseen]}
            for each in messages
        ]
    if calls := session.state.pending.add(messages, span_id, tool_frame):
        discovery.on_tools_requested({call.name for call in calls})
    return calls


def _unseen_tools(
    scope: Scope, protocol: providers.WireProtocol, effect: Effect, request: providers.ModelRequest
) -> frozenset[str]:
    """Return the tools whose calls the recording did not see, so that a replay must run them as plain code.

    Recordings hold the calls of built-in tools, polled responses and interactions only with `all_calls`.
    """
    is_polled = request.settings.get("background") and not request.settings.get("stream")
    names = frozenset(
        tool["name"]
        for tool in request.tools
        if is_polled
        or isinstance(protocol, GeminiInteractions)
        or (tool["name"] in AGENT_TOOLS and tool["type"] not in ("function", "custom"))
    )
    if not names:
        return names
    effect.details_as(HttpDetails)["all_calls"] = True
    url = effect.request_as(HttpRequest)["url"]
    recorded = scope.session.next_recorded(scope, lambda each: each.request.get("url") == url)
    return names if recorded and recorded.details.keys().isdisjoint(("all_calls", "traced")) else frozenset()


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
