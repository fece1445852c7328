"""The single lines of the run's screen: its header, diagnosis, list of steps and context bar."""

from rich.text import Text

from ..model.run import Run
from ..view import gist
from ..view.text import count, dollars, duration, number, one_line
from . import theme
from .opened_run import OpenedRun

_WIDE = 110
_FULL, _FILLING = 0.9, 0.7


def status(run: Run) -> tuple[str, str]:
    return one_line(run.status, 10), f"bold {theme.STATUSES.get(run.status, theme.DIM)}"


def title(opened: OpenedRun, width: int) -> Text:
    run = opened.run
    totals = [
        gist.tokens(run),
        None if run.cost_usd is None else dollars(run.cost_usd),
        None if run.duration_ms is None else duration(run.duration_ms),
    ]
    left = theme.dotted([(one_line(run.agent, width // 3), theme.BRIGHT), (run.id, theme.DIM), status(run)])
    if run.status == "running":
        left.append("  r reloads", theme.DIM)
    shown = totals if width >= _WIDE else totals[1:]
    return theme.spread(left, theme.dotted((each, theme.DIM) for each in shown if each), width)


def position(opened: OpenedRun, step: int) -> Text:
    if not step:
        return theme.line(("No steps yet" if opened.run.status == "running" else "No steps", theme.BRIGHT))
    place = opened.story.place(step)
    spent = dollars(place.cost_usd) + ("+" if place.cost_is_partial else "")
    cost = theme.line((spent, theme.BRIGHT), " so far")
    if opened.pricing or place.cost_usd is None:
        cost = theme.line(("pricing…" if opened.pricing else "cost unknown", theme.DIM))
    return theme.dotted(
        [
            theme.line((f"Step {step:,}", theme.BRIGHT), f" of {len(opened.run.steps):,}"),
            f"iteration {place.iteration:,}",
            (opened.story.phase(step), f"bold {theme.kind(opened.story.step(step).kind)[1]}"),
            cost,
        ]
    )


def diagnosis(opened: OpenedRun, at: int) -> Text:
    """This step's finding, or else the run's. Empty where nothing is wrong."""
    run = opened.run
    if finding := next(iter(opened.story.findings(at) + run.labels), run.root_cause):
        label, step, said = finding.label, finding.step, finding.evidence
    elif run.error:
        label, step, said = run.error.type, run.error.step, run.error.message
    else:
        return theme.line()
    where = f" at step {step:,}" if step else ""
    cause = run.root_cause if run.root_cause is not finding else None
    return theme.line(
        (f"▲ {one_line(label, 40)}{where}", f"bold {theme.BAD}"),
        (f"  cause: {one_line(cause.label, 40)}" if cause else "", theme.WARN),
        f"  {opened.brief(said)}",
    )


def step_name(opened: OpenedRun, at: int) -> Text:
    """With its number, its depth, and a mark if something is wrong with it."""
    step, story = opened.story.step(at), opened.story
    mark, colour = theme.kind(step.kind)
    has_failed = step.error or step.outcome == "failed"
    has_finding = story.next_problem(at - 1) == at
    return theme.line(
        ("✗" if has_failed else "▲" if has_finding else " ", f"bold {theme.BAD}"),
        (f"{at:>{len(str(len(opened.run.steps))) + 1}} ", theme.DIM),
        ("│ " * min(story.place(at).depth, 6), theme.FAINT),
        (f"{mark} ", colour),
        (opened.brief(step.name, 40), theme.BAD if has_failed else ""),
    )


def step_line(opened: OpenedRun, at: int) -> Text:
    step = opened.step(at)
    text, tone = (target, "plain") if (target := gist.target(step)) else gist.result(step)
    return theme.line(step_name(opened, at), (f" {opened.brief(text)}", theme.TONES[tone]))


def context_bar(opened: OpenedRun, step: int, width: int) -> Text:
    if not step:
        return theme.line()
    place, is_wide = opened.story.place(step), width >= _WIDE
    call = opened.story.step(place.model_step) if place.model_step else None
    fill, sent = (call.context_fill, call.input_tokens) if call else (None, None)
    gauge = theme.line(("Context ", theme.DIM))
    if fill is not None and 0 <= fill < 100:
        cells = 30 if is_wide else 10
        filled = min(max(round(fill * cells), fill > 0), cells)
        colour = theme.BAD if fill >= _FULL else theme.WARN if fill >= _FILLING else theme.GOOD
        share = "<1%" if 0 < fill < 0.005 else f"{fill:.0%}"
        gauge = theme.line(gauge, ("━" * filled, colour), ("─" * (cells - filled), theme.FAINT), f" {share}")
        gauge.append(f"  {number(sent)} tokens" if is_wide and sent is not None else "", theme.DIM)
    else:
        gauge.append("size unknown" if sent is None else f"{number(sent)} tokens")
    facts = [
        gauge,
        theme.line((count(place.compactions, "compaction"), theme.WARN if place.compactions else theme.DIM)),
        _rate("cache hits", place.cache_hit_rate),
        _rate("efficiency", place.efficiency),
    ]
    return theme.dotted(facts) if is_wide else theme.line("   ").join(facts)


def _rate(name: str, rate: float | None) -> Text:
    return theme.line((f"{name} ", theme.DIM), "-" if rate is None else f"{rate:.0%}")
