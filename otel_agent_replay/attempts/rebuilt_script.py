"""Writes a rebuilt run in the form of a recording, so that one replayer serves both kinds.

The script is never stored. Where a recording has bytes, it has what the trace said, under `traced`.
"""

from dataclasses import asdict
from typing import Any

from ..ingest.dialects.parsed_span import ParsedSpan
from ..ingest.rebuilt import RebuiltRun
from ..model.run import Step
from ..model.span import Event, Span
from ..wire import attributes as names
from ..wire.jsontext import dumps

_ROOT, _INTERPRETER = "f" * 16, "e" * 16


def script(rebuilt: RebuiltRun) -> list[Span]:
    """The root, the interpreter, and an effect for each call, whose span id is the number of its step."""
    run = rebuilt.run
    start = min((seen.span.start_ns for seen in rebuilt.sightings), default=0)
    end = max((seen.end_ns for seen in rebuilt.sightings), default=0)
    root = Span(run.trace_id, _ROOT, None, "run", start, end, attributes={names.KIND: "run"})
    interpreter = Span(run.trace_id, _INTERPRETER, _ROOT, "python", start, end)
    interpreter.attributes[names.KIND] = "interpreter"
    if raised := rebuilt.raised:
        details = {"exception.type": raised.type, "exception.message": raised.message}
        interpreter.events.append(Event("exception", end, details))
    spans = [root, interpreter]
    for step, seen in zip(run.steps, rebuilt.sightings, strict=True):
        if seen.kind in ("model", "tool"):
            parent = _INTERPRETER if step.parent is None else f"{step.parent:016x}"
            span = Span(run.trace_id, f"{step.step:016x}", parent, step.name, seen.span.start_ns, seen.end_ns)
            span.attributes = _effect(step, seen)
            spans.append(span)
    return spans


def _effect(step: Step, seen: ParsedSpan) -> dict[str, Any]:
    traced: dict[str, Any] = {"error": seen.error and asdict(seen.error)}
    if seen.kind == "model":
        request = {
            "model": seen.name,
            "messages": seen.input or [],
            "headless": seen.missing == "head",
            "tools": seen.tools,
            "settings": seen.settings or {},
            "wire": seen.is_wire,
        }
        traced["reply"] = _reply(seen)
    else:
        request = {"arguments": seen.input}
        traced |= {
            "result": seen.output,
            "sent": seen.sent,
            "was_sent": seen.was_sent,
            "inferred": seen.inferred,
        }
        traced["known"] = seen.has_output
    return {
        names.KIND: seen.kind,
        names.NAME: step.name,
        names.REQUEST: dumps(request),
        names.DETAILS: dumps({"traced": traced, "call_id": seen.call_id, "inferred": seen.inferred}),
        names.OUTCOME: dumps({"value": None, "end": "complete"}),
    }


def _reply(seen: ParsedSpan) -> dict[str, Any]:
    def spelled(part: dict[str, Any]) -> dict[str, Any]:
        text = seen.spellings.get(part["id"]) if part["type"] == "tool_call" else None
        return part | {"arguments_text": text} if text else part

    return {
        "messages": [
            message | {"parts": list(map(spelled, message["parts"]))} for message in seen.output or ()
        ],
        "id": seen.response_id,
        "model": seen.response_model or seen.name or None,
        "input_tokens": seen.input_tokens,
        "cached_tokens": seen.cached_tokens,
        "cache_write_tokens": seen.cache_write_tokens,
        "output_tokens": seen.output_tokens,
    }


def inside_tools(rebuilt: RebuiltRun) -> set[int]:
    """The steps that a tool with no span of its own may have taken, before its result was sent."""
    numbers = {seen: number for number, seen in enumerate(rebuilt.sightings, 1)}
    found: set[int] = set()
    for request in rebuilt.requests:
        if request.step and request.step.inferred:
            last = numbers[request.answered_in] if request.answered_in else len(numbers) + 1
            found.update(range(numbers[request.step] + 1, last))
    return found
