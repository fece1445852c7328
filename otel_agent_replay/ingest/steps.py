"""Turns recorded effects into the steps that a person would count."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..errors import AgentReplayError
from ..model.kinds import StepRule
from ..model.message import Message
from ..model.run import Failure, Step, moment
from ..model.span import Span
from ..wire.effects import RecordedEffect, json_attribute
from ..wire.jsontext import unpack
from ..wire.values import plain

if TYPE_CHECKING:
    from ..providers import WireProtocol

_YES = ("y", "yes", "ok", "approve", "approved", "allow", "accept", "true")
_NO = ("", "n", "no", "deny", "denied", "reject", "cancel", "false")
# Frameworks raise these through a tool to pause it or to hand over, which is no failure.
_SIGNALS = ("GraphInterrupt", "ParentCommand", "ApprovalRequired", "CallDeferred")


def exception_of(span: Span) -> Failure | None:
    for event in span.events:
        if event.name == "exception":
            found = event.attributes
            kind = str(found.get("exception.type", "Exception")).rpartition(".")[2]
            return Failure(kind, found.get("exception.message", ""), None, found.get("exception.stacktrace"))
    return None


def make_steps(
    effects: list[RecordedEffect], interpreters: list[Span], *, content: bool
) -> tuple[list[Step], dict[str, int]]:
    """The steps, and for each effect's span the number of the step that it is or lies within."""
    steps: list[Step] = []
    numbers: dict[str, int] = {}
    started_by = {span.span_id: span.parent_id for span in interpreters}
    ran = {item.effect.details.get("call_id") for item in effects if item.effect.kind == "tool"}
    conversation = _Conversation()
    for recorded in effects:
        span, effect = recorded.span, recorded.effect
        parent = numbers.get(started_by.get(span.parent_id or "", span.parent_id) or "")
        in_tool = parent is not None and steps[parent - 1].kind == "tool"
        if (
            effect.background
            or effect.kind.traits.step is StepRule.NEVER
            or (in_tool and effect.kind.traits.step is StepRule.OUTSIDE_TOOLS)
            or _is_open_question(recorded)
        ):
            if parent is not None:
                numbers[span.span_id] = parent
            continue
        if effect.retry_of in numbers:
            step = steps[numbers[effect.retry_of] - 1]
            step.retries += 1
        else:
            step = Step(len(steps) + 1, effect.kind, effect.name, span.span_id, moment(span.start_ns), parent)
            step.call_site = str(effect.site) if effect.site else None
            step.call_id = effect.details.get("call_id")
            steps.append(step)
        numbers[span.span_id] = step.step
        _describe(step, span)
        if content and not recorded.damaged:
            if effect.kind == "model":
                conversation.fill(step, recorded)
            else:
                step.input, step.output = _content(recorded, ran)
    return steps, numbers


def _is_open_question(recorded: RecordedEffect) -> bool:
    """A tool that asks the user for something other than a yes or a no is not seeking approval."""
    value = recorded.outcome.value if recorded.outcome else None
    if not (recorded.effect.details.get("within_tool") and isinstance(value, dict)) or "approved" in value:
        return False
    return str(value.get("answer")).strip().lower() not in _YES + _NO


def _describe(step: Step, span: Span) -> None:
    """Fill in what the latest attempt says."""
    attributes = span.attributes
    step.error = exception_of(span)
    if step.error is None and span.status == "error":
        step.error = Failure(str(attributes.get("error.type", "Error")), span.status_message)
    if step.error and step.kind == "tool" and step.error.type in _SIGNALS:
        step.error = None
    if step.error:
        step.error.step = step.step
    if span.end_ns is not None:
        step.latency_ms = (moment(span.end_ns) - step.started_at).total_seconds() * 1000
    if step.kind == "model":
        step.provider = attributes.get("gen_ai.provider.name")
        step.response_model = attributes.get("gen_ai.response.model")
        step.finish_reason = next(iter(attributes.get("gen_ai.response.finish_reasons", ())), None)
        step.input_tokens = attributes.get("gen_ai.usage.input_tokens")
        step.cached_tokens = attributes.get("gen_ai.usage.cache_read.input_tokens")
        step.cache_write_tokens = attributes.get("gen_ai.usage.cache_creation.input_tokens")
        step.output_tokens = attributes.get("gen_ai.usage.output_tokens")


class _Conversation:
    """Reads each distinct history item once, however many requests repeat it."""

    def __init__(self) -> None:
        self._by_identity: dict[int, list[Message]] = {}
        self._by_content: dict[str, list[Message]] = {}
        self._tools: dict[str, list[dict[str, Any]]] = {}
        self._alive: list[Any] = []

    def fill(self, step: Step, recorded: RecordedEffect) -> None:
        from .. import providers  # a launcher needs no content, and so none of these

        request = recorded.effect.request
        step.output = json_attribute(recorded.span, "gen_ai.output.messages")
        protocol = providers.by_name(recorded.effect.details.get("protocol", ""))
        if protocol is None or "json" not in request:
            return
        outcome = recorded.outcome
        if step.output is None and outcome and outcome.chunks and isinstance(outcome.chunks[0], bytes):
            step.output = (
                protocol.reply(b"".join(outcome.chunks), "").messages or None
            )  # Node leaves it to us
        if changes := recorded.effect.details.get("changed"):  # a fork sent this, not what the agent asked
            from ..providers.writers import changed

            with suppress(AgentReplayError):
                request = dict(
                    zip(
                        ("url", "json"),
                        changed(protocol.name, request["url"], request["json"], **changes),
                        strict=True,
                    )
                )
        ask = protocol.ask(urlsplit(request["url"]).path, request["json"])
        step.settings = ask.settings
        step.tools = self._tools.setdefault(repr(ask.tools), ask.tools)
        step.input = messages = []
        known = self._by_identity.get
        for item in protocol.history(request["json"]):
            messages += known(id(item)) or self._read(protocol, item)

    def _read(self, protocol: "WireProtocol", item: Any) -> list[Message]:
        self._alive.append(item)  # or its id could be reused
        found = self._by_content.setdefault(protocol.name + repr(item), protocol.messages(item))
        self._by_identity[id(item)] = found
        return found


def _content(recorded: RecordedEffect, ran: set[str | None]) -> tuple[Any, Any]:
    request, outcome = recorded.effect.request, recorded.outcome
    value = outcome.value if outcome and isinstance(outcome.value, dict) else {}
    match recorded.effect.kind:
        case "tool":
            streamed = outcome and outcome.times
            result = (
                [item["value"] for item in outcome.chunks] if outcome and streamed else value.get("result")
            )
            return plain(request.get("arguments")), plain(result)
        case "http":
            asked = {"method": request.get("method"), "url": request.get("url")}
            if "json" in request or "body" in request:
                asked["body"] = request["json"] if "json" in request else _body(unpack(request["body"]))
            if not (outcome and value):
                return asked, None
            return asked, {"status": value.get("status"), "body": _body(b"".join(outcome.chunks))}
        case "process":
            pipes = {name: _text(unpack(value[name])) for name in ("stdout", "stderr") if name in value}
            return request, {"exit_code": value.get("exit_code")} | pipes if value else None
        case "approval":
            details = recorded.effect.details
            asked = plain(request) | {"action": request.get("action", details.get("action"))}
            if not value or recorded.span.end_ns is None:
                return asked, None
            decided = {"decision": _decision(value, details, ran), "actor": value.get("actor")}
            time = moment(recorded.span.end_ns).isoformat().replace("+00:00", "Z")
            return asked, decided | {"answer": plain(value.get("answer")), "time": time}
        case "retrieval":
            return {"query": plain(request.get("query"))}, plain(request.get("ids"))
    return None, plain(request)


def _decision(value: dict[str, Any], details: dict[str, Any], ran: set[str | None]) -> str:
    """What happened counts for more than what was typed: a tool that then did not run was denied."""
    if "approved" in value:
        approved = value["approved"]
    elif details.get("call_id") in ran - {None} and not details.get("within_tool"):
        approved = True
    elif details.get("watched"):
        approved = False
    else:
        approved = str(value.get("answer")).strip().lower() in _YES
    return "approved" if approved else "denied"


def is_refusal(decided: dict[str, Any]) -> bool:
    """Of an approval step's output: whether the answer was no, whatever the agent did next."""
    typed = decided.get("answer")
    return decided.get("decision") == "denied" or (
        isinstance(typed, str) and typed.strip().lower() in _NO[1:]
    )


def _body(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return _text(data)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"<{len(data)} bytes>"
