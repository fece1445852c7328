"""Draws the one-line parts of the run screen: its header, diagnosis, step rows and context bar."""

from rich.text import Text

from ..model.run import Run, Status, StepOutcome
from ..view import gist
from ..view.blame import MARK
from ..view.gist import ResultGist
from ..view.step_tree import MAX_INDENT
from ..view.text import count, dollars, duration, number, one_line, percent
from . import theme
from .opened_run import OpenedRun

_WIDE = 110  # columns; a narrower screen shows fewer figures
_RED_FILL, _YELLOW_FILL = 0.9, 0.7  # shares of the context window at which its gauge changes colour


def status(run: Run) -> tuple[str, str]:
    """Return a run's status with its style."""
    return one_line(run.status, 10), f"bold {theme.STATUSES.get(run.status, theme.DIM)}"


def title(opened: OpenedRun, width: int) -> Text:
    """Return the first header line: the agent, run id and status, and the totals on the right."""
    run = opened.run
    totals = [
        gist.tokens(run),
        None if run.cost_usd is None else dollars(run.cost_usd),
        None if run.duration_ms is None else duration(run.duration_ms),
    ]
    left = theme.dotted([(one_line(run.agent, width // 3), theme.BRIGHT), (run.id, theme.DIM), status(run)])
    if run.status == Status.RUNNING:
        left.append("  r reloads", theme.DIM)
    shown = totals if width >= _WIDE else totals[1:]
    return theme.spread(left, theme.dotted((each, theme.DIM) for each in shown if each), width)


def position(opened: OpenedRun, step: int) -> Text:
    """Return the second header line: the step, iteration, phase and cost so far."""
    if not step:
        return theme.line(
            ("No steps yet" if opened.run.status == Status.RUNNING else "No steps", theme.BRIGHT)
        )
    place = opened.outline.place(step)
    spent = dollars(place.cost_usd) + ("+" if place.cost_is_partial else "")
    cost = theme.line((spent, theme.BRIGHT), " so far")
    total, last = opened.run.cost_usd, opened.outline.place(len(opened.run.steps))
    if total is not None and last.cost_usd is None and not opened.pricing:  # some logs give only a total
        cost = theme.line((dollars(total), theme.BRIGHT), " in all")
    elif opened.pricing or place.cost_usd is None:
        cost = theme.line(("pricing…" if opened.pricing else "cost unknown", theme.DIM))
    return theme.dotted(
        [
            theme.line((f"Step {step:,}", theme.BRIGHT), f" of {len(opened.run.steps):,}"),
            f"iteration {place.iteration:,}",
            (opened.outline.phase(step), f"bold {theme.kind_style(opened.outline.step(step).kind)[1]}"),
            cost,
        ]
    )


def diagnosis(opened: OpenedRun, step_number: int) -> Text:
    """Return this step's finding, or else the run's finding or error. It is empty if nothing is wrong."""
    run, here = opened.run, opened.outline.findings(step_number)
    if (blame := opened.blame) and (blame.step == step_number or not here):
        rate = next((row.sentence for row in blame.rates if row.step == step_number), blame.summary)
        return theme.line((f"{MARK} {blame.headline}", f"bold {theme.BAD}"), f"  {rate}")
    if finding := next(iter(here + run.labels), run.root_cause):
        label, step, detail = finding.label, finding.step, finding.evidence
    elif run.error:
        label, step, detail = run.error.type, run.error.step, run.error.message
    else:
        return theme.line()
    where = f" at step {step:,}" if step else ""
    cause = run.root_cause if run.root_cause is not finding else None
    return theme.line(
        (f"▲ {one_line(label, 40)}{where}", f"bold {theme.BAD}"),
        (f"  cause: {one_line(cause.label, 40)}" if cause else "", theme.WARN),
        f"  {opened.redacted_line(detail)}",
    )


def step_name(opened: OpenedRun, step_number: int) -> Text:
    """Return a step's number, nesting and name, with a mark if it is blamed, failed or has a finding."""
    step, outline = opened.outline.step(step_number), opened.outline
    mark, colour = theme.kind_style(step.kind)
    has_failed = step.error or step.outcome == StepOutcome.FAILED
    is_blamed = opened.blame and opened.blame.step == step_number
    has_finding = outline.next_problem(step_number - 1) == step_number
    return theme.line(
        (MARK if is_blamed else "✗" if has_failed else "▲" if has_finding else " ", f"bold {theme.BAD}"),
        (f"{step_number:>{len(str(len(opened.run.steps))) + 1}} ", theme.DIM),
        ("│ " * min(outline.place(step_number).depth, MAX_INDENT), theme.FAINT),
        (f"{mark} ", colour),
        (opened.redacted_line(step.name, 40), theme.BAD if has_failed else ""),
    )


def step_line(opened: OpenedRun, step_number: int) -> Text:
    """Return a step's row in a list: its name, and then its target or else its result."""
    step = opened.step(step_number)
    text, tone = ResultGist(target) if (target := gist.target(step)) else gist.result(step)
    return theme.line(step_name(opened, step_number), (f" {opened.redacted_line(text)}", theme.TONES[tone]))


def context_bar(opened: OpenedRun, step: int, width: int) -> Text:
    """Return the line with the context gauge, compactions, cache hit rate and efficiency."""
    if not step:
        return theme.line()
    place, is_wide = opened.outline.place(step), width >= _WIDE
    call = opened.outline.step(place.model_step) if place.model_step else None
    fill, tokens = (call.context_fill, call.input_tokens) if call else (None, None)
    if (here := opened.outline.step(step)).context_fill is not None:  # some logs measure only a compaction
        fill, tokens = here.context_fill, here.input_tokens
    gauge = theme.line(("Context ", theme.DIM))
    if fill is not None and 0 <= fill < 100:
        cells = 30 if is_wide else 10
        filled = min(max(round(fill * cells), 1 if fill > 0 else 0), cells)
        colour = theme.BAD if fill >= _RED_FILL else theme.WARN if fill >= _YELLOW_FILL else theme.GOOD
        share = percent(fill)
        gauge = theme.line(gauge, ("━" * filled, colour), ("─" * (cells - filled), theme.FAINT), f" {share}")
        gauge.append(f"  {number(tokens)} tokens" if is_wide and tokens is not None else "", theme.DIM)
    else:
        gauge.append("size unknown" if tokens is None else f"{number(tokens)} tokens")
    facts = [
        gauge,
        theme.line((count(place.compactions, "compaction"), theme.WARN if place.compactions else theme.DIM)),
        _rate("cache hits", place.cache_hit_rate),
        _rate("efficiency", place.efficiency),
    ]
    return theme.dotted(facts) if is_wide else theme.line("   ").join(facts)


def _rate(name: str, rate: float | None) -> Text:
    return theme.line((f"{name} ", theme.DIM), "-" if rate is None else f"{rate:.0%}")
