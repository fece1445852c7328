"""Reads a finished attempt as a sample of a fork."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ..attempts.broker import Broker, HaltCause
from ..attempts.result import AttemptResult
from ..attempts.tool_facts import ToolFacts, tools_in
from ..model.effect import ReadKind
from ..model.requests import AnswerSource
from ..model.span import Span
from ..model.verdict import Divergence, DivergenceReason
from ..replay.policy import Fork
from ..replay.report import ReportedCall
from ..store.segments.derive import run_of
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind, read_effects
from ..wire.lossless_json import unpack_bytes
from ..wire.values import plain
from .captured_writes import captured_writes
from .result import AssumedRead, BorrowedAnswer, ForkResult, StopReason, WithheldWrite

_BODY_CHARACTERS = 300
_REASONS = {
    HaltCause.BUDGET: StopReason.BUDGET,
    HaltCause.PROVIDER: StopReason.PROVIDER,
    HaltCause.CALL_LIMIT: StopReason.TIMEOUT,
    HaltCause.REPEATED_TOOL: StopReason.UNANSWERED,
}


def fork_result(attempt: AttemptResult, broker: Broker, change: Fork, tools: ToolFacts) -> ForkResult:
    """Return what the attempt did. `broker` made its live calls, and `tools` are the recording's."""
    report = attempt.report
    result = ForkResult(
        stop=_stop(attempt, change),
        tool=report.halted_tool,
        has_left_recording=report.has_left_recording,
        live_calls=broker.calls,
        reused_calls=broker.reused_calls,
        cost_usd=broker.cost if broker.is_priced else None,
        borrowed=[
            BorrowedAnswer(call.phrase, run, call.tool, call.arguments) for call, run in report.borrowed
        ],
        withheld=_withheld_call(report.halted_call, tools),
        reused_cost_usd=broker.reused_cost,
        live_latency_ms=sum(broker.latencies_ms),
        notes=[*attempt.notes, *_answered_tools(attempt)],
        attempt=attempt,
    )
    if report.has_left_recording or change.at is None:
        result.spans = attempt.spans()
        result.run = run_of(result.spans, live=False)
        result.live_steps = _live_steps(result)
        result.assumed_reads = _assumed_reads(result.spans, tools, is_traced=bool(attempt.plan.rebuilt))
    if change.at is None:
        result.withheld[:0] = _withheld_files(result.spans, attempt.plan.temporary_folder)
        result.first_difference = (
            report.first_difference or attempt.divergence() or attempt.different_output()
        )
    if result.run and attempt.plan.policy and attempt.plan.policy.is_unattended:
        result.replaced_writes, doubtful = captured_writes(attempt, tools)
        if doubtful:
            result.withheld.insert(
                0, WithheldWrite(None, None, _with_body(doubtful.described(), doubtful.request))
            )
    if result.withheld and not result.stop:
        result.stop = Divergence(DivergenceReason.UNANSWERED, result.withheld[0].described())
    if result.stop:
        result.stop_reason = _stop_reason(result, attempt, broker)
    return result


def _stop(attempt: AttemptResult, change: Fork) -> Divergence | None:
    """Return what kept a fork from reaching its step or from finishing, or None if nothing did."""
    if seconds := attempt.report.timeout:
        summary = f"It was still running after {seconds:g} seconds."
        return Divergence(DivergenceReason.UNANSWERED, summary, advice="Raise --timeout.")
    if (stop := attempt.reported_divergence()) or attempt.report.has_left_recording or change.at is None:
        return stop
    return attempt.skipped_effect() or Divergence(
        DivergenceReason.SKIPPED, "The agent never reached that step in a form that a fork can change."
    )


def _stop_reason(result: ForkResult, attempt: AttemptResult, broker: Broker) -> StopReason:
    if broker.halt_cause:
        return _REASONS[broker.halt_cause]
    if attempt.report.timeout:
        return StopReason.TIMEOUT
    if result.withheld:
        return StopReason.WRITE
    return StopReason.UNANSWERED if result.run else StopReason.DIVERGED


def _answered_tools(attempt: AttemptResult) -> list[str]:
    """Return a note for each tool that an unattended sample tried to run, and then had to answer."""
    rules = attempt.plan.policy
    reasons = rules.why_served if rules and rules.is_unattended else {}
    return [f"The code of {tool} was not run, since {why}." for tool, why in reasons.items()]


def _live_steps(result: ForkResult) -> set[int]:
    effects = read_effects(result.spans)
    live = {each.span.span_id for each in effects if each.effect.details.get("live") == AnswerSource.MODEL}
    return {step.step for step in result.run.steps if step.span_id in live} if result.run else set()


def _assumed_reads(spans: list[Span], recorded: ToolFacts, *, is_traced: bool) -> list[AssumedRead]:
    """Return the new calls that got another call's answer, though nothing shows that they only read."""
    sampled = tools_in(spans)
    unobserved = (recorded.unobserved() | sampled.unobserved()) - recorded.hints.keys()
    return [
        AssumedRead(tool.name, plain(tool.request.get("arguments")))
        for tool in (call.effect for call in sampled.calls.values())
        if tool.details.get("live") in (AnswerSource.BORROWED, AnswerSource.AGAIN)
        and (is_traced or tool.name in unobserved)
    ]


def _withheld_call(call: ReportedCall | None, tools: ToolFacts) -> list[WithheldWrite]:
    """Return the call at which the attempt was halted, if that is a write or a tool that may make one."""
    if call and call.is_tool and call.tool and tools.may_write(call.tool, call.arguments):
        return [WithheldWrite(call.tool, call.arguments, None)]
    if not (call and call.is_write):
        return []
    return [WithheldWrite(call.tool, call.arguments, _with_body(call.phrase, call.request))]


def _with_body(phrase: str, request: Mapping[str, Any]) -> str:
    """Return the phrase that names a write, followed by the start of its body if it has one."""
    if "json" in request:
        body = json.dumps(request["json"], ensure_ascii=False)
    else:
        body = unpack_bytes(request.get("body") or {}).decode(errors="replace")
    return f"{phrase} with the body {body[:_BODY_CHARACTERS]}" if body else phrase


def _withheld_files(spans: list[Span], temporary_folder: str) -> list[WithheldWrite]:
    """Return the files that tool calls which the recording lacks wrote. The overlay took those writes."""
    calls, writes = tools_in(spans).calls, {}
    for span in of_kind(spans, names.DataKind.READS):
        for scope, kind, path, *_ in json_attribute(span, names.READS, []):
            is_new = scope in calls and calls[scope].effect.details.get("live") == AnswerSource.RUN
            is_scratch = path == os.devnull or path.startswith(temporary_folder + os.sep)
            if is_new and kind == ReadKind.WRITE and not is_scratch:
                tool = calls[scope].effect
                arguments = plain(tool.request.get("arguments"))
                writes[scope, path] = WithheldWrite(tool.name, arguments, f"a change to the file {path}")
    return list(writes.values())
