"""All that the viewer shows of each step."""

from typing import Any

from ...model.run import Failure, Step
from ...view import gist
from ...view.content import messages_in, signature
from ...view.step_facts import step_facts
from ...view.story import Story
from ...view.text import one_line
from ...view.timeline import bars
from .contexts import contexts
from .library import Library, Part

_GIST = 120
_TARGET = 400
_INPUT_TITLES = {"tool": "Arguments", "verification": "Arguments", "http": "Request"}


def steps_of(story: Story, library: Library) -> list[dict[str, Any]]:
    results = [_result(step, library) for step in story.run.steps]  # first, as they name the tool calls
    sent = contexts(story.run, library)
    described = []
    for step, bar in zip(story.run.steps, bars(story.run), strict=True):
        place, result = story.place(step.step), gist.result(step)
        shown: dict[str, Any] = {
            "kind": step.kind,
            "name": one_line(step.name, _GIST),
            "target": one_line(gist.target(step), _TARGET) or None,
            "gist": one_line(result.text, _GIST),
            "tone": None if result.tone == "plain" else result.tone,
            "outcome": "not finished" if gist.is_unfinished(step) else step.outcome,
            "parent": bar.track,
            "depth": place.depth or None,
            "lane": bar.lane or None,
            "start": round(bar.start_ms, 1),
            "ms": bar.length_ms and round(bar.length_ms, 1),
            "iteration": place.iteration,
            "phase": story.phase(step.step),
            "cost": _rounded(step.cost_usd, 8),
            "spent": _rounded(place.cost_usd, 8),
            "partial": place.cost_is_partial or None,
            "call": place.model_step,
            "compactions": place.compactions or None,
            "hits": _rounded(place.cache_hit_rate, 4),
            "efficiency": _rounded(place.efficiency, 4),
            "facts": named({fact.label: fact.value for fact in step_facts(story, step)}) or None,
            "action": _action(step, library) or None,
            "result": results[step.step - 1] or None,
            "error": failure(step.error, library),
        }
        if step.kind == "model":
            news = story.news(step.step)
            shown |= {
                "tokens": step.input_tokens,
                "fill": _rounded(step.context_fill, 4),
                "context": sent[step.step],
                "news": [library.message(message) for message in news.messages],
                "kept": news.kept,
                "dropped": news.dropped or None,
            }
        described.append(shown)
    return described


def failure(error: Failure | None, library: Library) -> dict[str, Any] | None:
    if error is None:
        return None
    parts = [("code", "", library.text(error.message))] if error.message else []
    parts += [("code", "Traceback", library.text(error.traceback))] if error.traceback else []
    return {"type": one_line(error.type, _GIST), "step": error.step, "parts": parts}


def named(facts: dict[str, str | None]) -> list[tuple[str, str]]:
    return [(name, one_line(str(value), _TARGET)) for name, value in facts.items() if value]


def _rounded(value: float | None, digits: int) -> float | None:
    return value and round(value, digits)


def _action(step: Step, library: Library) -> list[Part]:
    parts = [("patch", "Edit", library.text(diff))] if (diff := gist.edit_diff(step)) else []
    if step.input is not None and not (step.kind == "model" and isinstance(step.input, list)):
        parts.append(library.value(_INPUT_TITLES.get(step.kind, "Input"), step.input))
    if step.settings:
        parts.append(library.value("Settings", step.settings))
    if tools := messages_in(step.tools):
        parts.append(("code", "Tools offered", library.text("\n".join(map(signature, tools)))))
    return parts


def _result(step: Step, library: Library) -> list[Part]:
    if step.kind == "model" and (answers := messages_in(step.output)):
        return [part for message in answers for part in library.parts(message)]
    return [] if step.output is None else [library.value("", step.output)]
