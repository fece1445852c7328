"""Makes one model step of a response that ran in the background, and of the requests that polled for it."""

from ..model.kinds import Kind
from ..model.requests import HttpDetails, HttpRequest
from ..model.run import Failure, Step, moment
from ..wire.effects import RecordedEffect


class BackgroundResponses:
    """The model steps of one run whose first response did not hold the whole answer."""

    def __init__(self, *, content: bool) -> None:
        self._content = content
        self._calls: dict[str, tuple[Step, RecordedEffect]] = {}  # by the response's id
        self._bodies: dict[str, bytes] = {}

    def add(self, step: Step, recorded: RecordedEffect) -> None:
        """Expect polls for a model step, if it is unfinished."""
        if not step.finish_reason and (name := recorded.span.attributes.get("gen_ai.response.id")):
            self._calls[name] = step, recorded

    def take_poll(self, poll: RecordedEffect) -> Step | None:
        """If an effect polls for a step's response, put what it received into that step and return it."""
        if not self._calls or poll.effect.kind != Kind.HTTP:
            return None
        from ..providers import background, by_name  # imported late, since few runs need it

        request = poll.effect.request_as(HttpRequest)
        name = background.retrieved_id(request.get("method", ""), request.get("url", "")) or ""
        if name not in self._calls:
            return None
        step, call = self._calls[name]
        protocol = by_name(call.effect.details_as(HttpDetails).get("protocol", ""))
        if protocol is None or step.finish_reason:
            return step
        body = background.joined(self._bodies.get(name) or _body(call), _body(poll))
        reply = protocol.parse_reply(body, "")
        if not (reply.id or reply.messages):  # the poll failed, and the response may yet succeed
            return step
        self._bodies[name] = body
        step.finish_reason = next((message.get("finish_reason") for message in reply.messages), None)
        step.response_model = reply.model or step.response_model
        step.input_tokens, step.output_tokens = reply.input_tokens, reply.output_tokens
        step.cached_tokens, step.cache_write_tokens = reply.cached_tokens, reply.cache_write_tokens
        step.error = Failure("ModelError", reply.error, step=step.step) if reply.error else None
        if poll.span.end_ns is not None:
            step.latency_ms = (moment(poll.span.end_ns) - step.started_at).total_seconds() * 1000
        if self._content:
            step.output = reply.messages or None
        return step


def _body(recorded: RecordedEffect) -> bytes:
    return b"".join(recorded.outcome.chunks) if recorded.outcome and not recorded.damaged else b""
