"""What makes an HTTP request a model call: its GenAI attributes, and the tools that it offers."""

from typing import Any
from urllib.parse import urlsplit

from ... import providers
from ...model.effect import Effect
from ...providers.loose_json import as_object
from ...providers.settings import sampling
from ..pending_calls import PendingCall
from ..session import Session, current
from ..tools import discovery


class ModelCall:
    def __init__(self, session: Session, protocol: providers.WireProtocol, effect: Effect) -> None:
        """Turns `effect` into a model call."""
        self._session, self._protocol = session, protocol
        self._within = scope.tool if (scope := current()) else None
        ask = describe(protocol, effect)
        self._offered = {
            tool["name"]: str(tool.get("description"))
            for tool in ask.tools
            if isinstance(tool.get("name"), str)
        }
        if self._offered:
            discovery.offered(self._offered)
        if session.state.pending:
            self._settle(protocol.history(effect.request["json"]))

    def offers_tools(self) -> bool:
        return bool(self._offered)

    def read(self, body: bytes, content_type: str, span_id: str) -> dict[str, Any]:
        """Take note of the tool calls in a response, whole or so far, and give its attributes."""
        reply = self._protocol.reply(body, content_type)
        if calls := self._session.state.pending.add(reply.messages, span_id, self._within):
            discovery.requested({call.name for call in calls})
        return attributes_of(reply)

    def _settle(self, history: list[Any]) -> None:
        """Close the pending calls whose results this request carries."""
        for item in reversed(history):
            messages = self._protocol.messages(item)
            if any(message.get("role") == "assistant" for message in messages):
                return
            parts = (part for message in messages for part in message["parts"])
            for part in parts:
                if part.get("type") == "tool_call_response":
                    call = self._session.state.pending.answered(part, self._within)
                    if call and self._was_missed(call):
                        self._session.gap(
                            f"The function behind the tool {call.name!r} was not "
                            "found, so a replay runs that "
                            "code again under the guard, with its HTTP calls and processes answered. "
                            "Mark the function with @otel_agent_replay.tool to have it answered instead."
                        )

    def _was_missed(self, call: PendingCall) -> bool:
        """A name that the model made up has no function, and what lies inside a tool is never run again."""
        if call.ran or self._within is not None or not discovery.was_offered(call.name):
            return False
        return not discovery.is_known(call.name) or discovery.has_a_namesake(call.name)


def describe(protocol: providers.WireProtocol, effect: Effect) -> providers.ModelRequest:
    url = urlsplit(effect.request["url"])
    ask = protocol.ask(url.path, effect.request["json"])
    effect.kind, effect.name = "model", ask.model
    effect.details["protocol"] = protocol.name
    body = effect.request["json"]
    choices = body.get("n", as_object(body.get("generationConfig")).get("candidateCount"))
    effect.attributes |= {
        "gen_ai.operation.name": "generate_content" if protocol.name == "gemini" else "chat",
        "gen_ai.provider.name": providers.provider_name(protocol, url.hostname or ""),
        "gen_ai.request.model": ask.model,
        "gen_ai.request.stream": protocol.streams(url.path, body) or None,
        "gen_ai.request.choice.count": choices if type(choices) is int and 1 < choices < 2**31 else None,
        "user.id": ask.user,
    } | _settings(ask.settings)
    return ask


def attributes_of(reply: providers.ModelReply) -> dict[str, Any]:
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


def _settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        f"gen_ai.request.{name}": value
        for name, value in sampling(settings).items()
        if isinstance(value, int | float) and abs(value) < 2**63
    }
