"""Gathers what is known about a failure and its fix before any attempt runs."""

from dataclasses import dataclass

from ..attempts.target import ReplayTarget
from ..errors import AgentReplayError
from ..model.run import Status
from . import expectations, run_annotations
from .code import CodeVersions
from .expectations import Breach, Expectation, ExpectationKind
from .watch import StatementWatch, watch


@dataclass(slots=True)
class VerifyContext:
    """The recorded run, its expectations and the edit: everything that an attempt is judged against."""

    target: ReplayTarget
    watch: StatementWatch
    expectations: list[Expectation]
    recorded_breaches: list[Breach]  # the expectations that the recorded run breaks
    known_files: set[str]  # the source files that were recorded, changed, or named in the traceback
    has_other_changes: bool  # a variable, package or data file differs, or the changes are unknown

    @property
    def crashed(self) -> bool:
        return self.target.run.status == Status.FAILED

    @property
    def failed(self) -> bool:
        """True if the recorded run crashed or breaks an expectation."""
        return self.crashed or bool(self.recorded_breaches)

    @property
    def first_optional_step(self) -> int:
        """The first step that a fix may skip, as the fix for a loop or a forbidden write has to."""
        breach_steps = (breach.since or breach.step for breach in self.recorded_breaches)
        return min(filter(None, breach_steps), default=len(self.target.run.steps) + 1)


def prepare(target: ReplayTarget, code: CodeVersions, *, has_variables: bool) -> VerifyContext:
    """Check the recorded run against its expectations, and choose the statements to watch.

    `has_variables` says whether `--env` replaces any recorded variable.
    """
    expected, broken = run_annotations.expectations_of(target), []
    if expected:
        broken = expectations.breaches(
            expected, run_annotations.observe_run(target.loaded.spans, expected, target)
        )
    _check_verifiable(target, expected, broken)
    frames = code.frames(target) if target.run.status == Status.FAILED else None
    today = {frame.path: code.text_of(frame.path) or "" for frame in frames or ()}
    today |= {each.today_path: each.today or "" for each in code.files}
    before = today | {each.today_path: each.recorded_today() for each in code.changed}
    outputs = [each.expectation.pattern for each in broken if each.expectation.kind == ExpectationKind.OUTPUT]
    try:
        watched = watch(before, today, frames, outputs, exact=code.is_exact, folder=code.folder)
    except RecursionError:
        raise AgentReplayError(
            "An expression in the changed or failing code is nested too deeply to compare. Split it up."
        ) from None
    changes_are_unknown = not code.is_exact and code.old_files is None
    if target.capabilities.has_javascript:
        from .node import add_doubts

        paths = {each.path for each in frames or ()} | {each.today_path for each in code.changed}
        add_doubts(
            watched, target, [(path, texts[path]) for path in sorted(paths) for texts in (before, today)]
        )
    has_changed_data = any(each.today_path.endswith(".json") for each in code.changed)
    return VerifyContext(
        target=target,
        watch=watched,
        expectations=expected,
        recorded_breaches=broken,
        known_files=set(today),
        has_other_changes=has_variables or changes_are_unknown or has_changed_data,
    )


def _check_verifiable(target: ReplayTarget, expected: list[Expectation], broken: list[Breach]) -> None:
    """Raise if there is nothing to verify against, or if an agent that does nothing would pass."""
    run = target.run
    if run.status == Status.UNKNOWN and not expected:
        raise AgentReplayError(
            f"It is not known how {run.id} ended, so there is nothing to verify against. "
            f"State what should hold, as in:\n  agent-replay expect {run.id} --output REGEX"
        )
    if (
        run.status != Status.FAILED
        and (broken or run.status == Status.UNKNOWN)
        and not any(each.is_positive for each in expected)
    ):
        raise AgentReplayError(
            f"An agent that does nothing would meet all that is expected of {run.id}. "
            f"Add something that it must do:\n  agent-replay expect {run.id} "
            "--tool NAME   # or --output REGEX"
        )
