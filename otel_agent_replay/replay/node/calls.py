"""One effect of a Node process, between its hooks and the session."""

from typing import Any

from ... import providers
from ...hooks.http import model_call
from ...hooks.session import Call, ReturnType, Scope, contained
from ...model.effect import Effect, Site
from ..answers import MatchedCall
from .channel import unpacked

_UNTYPED = ReturnType(Any, {}, "", 0)


def site_of(data: dict[str, Any] | None) -> Site | None:
    return Site(data["file"], data["line"], data["function"]) if data else None


def effect_of(data: dict[str, Any]) -> Effect:
    sent = data.get("sent")
    return Effect(
        data["kind"],
        data["name"],
        data["request"],
        site_of(data.get("site")),
        data.get("details") or {},
        data.get("attributes") or {},
        retry_of=data.get("retryOf"),
        sent=sent and (sent["headers"], unpacked(sent["body"])),
    )


class RemoteCall:
    def __init__(self, scope: Scope, effect: Effect) -> None:
        self.effect, self._session = effect, scope.session
        self._protocol = providers.by_name(effect.details.get("protocol", ""))
        self._content_type, self._received = "", list[bytes]()
        if self._protocol:
            model_call.describe(self._protocol, effect)
        self.call: Call = scope.session.begin(scope, effect)

    def described(self) -> dict[str, Any]:
        """What the hooks need to answer it, or to perform it."""
        call, answer = self.call, self.call.answer
        if answer is None:
            return {"spanId": call.span_id, "isAllowed": self.effect.details.get("live") == "allowed"}
        if self.effect.kind == "tool" and isinstance(call, MatchedCall):
            answer.fit(_UNTYPED)
        outcome = {
            name: getattr(answer.outcome, name) for name in ("value", "error", "chunks", "times", "end")
        }
        return {"spanId": call.span_id, "outcome": outcome, "isFinal": answer.is_final}

    def opened(self, value: Any) -> None:
        if self._protocol:
            named = {name.lower(): text for name, text in value["headers"]}
            self._content_type = named.get("content-type", "")
        self.call.opened(unpacked(value))

    def chunk(self, item: Any) -> None:
        item = unpacked(item)
        if self._protocol:
            self._received.append(item)
        self.call.chunk(item)

    def finish(self, value: Any, error: BaseException | None, end: str, attributes: dict[str, Any]) -> None:
        if self._protocol and self._received:
            with contained(self._session, "reading a response"):
                reply = self._protocol.reply(b"".join(self._received), self._content_type)
                attributes = model_call.attributes_of(reply) | attributes
        self._received = []
        self.call.finish(unpacked(value), error=error, end=end, attributes=attributes)
