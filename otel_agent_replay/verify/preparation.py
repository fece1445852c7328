"""What is known of a failure and its fix before anything runs."""

from dataclasses import dataclass

from ..attempts.target import ReplayTarget
from ..errors import AgentReplayError
from ..model.run import Status
from . import expectations, run_annotations
from .code import CodeVersions
from .expectations import Breach, Expectation, ExpectationKind
from .watch import StatementWatch, watch


@dataclass(slots=True)
class VerifyBrief:
    target: ReplayTarget
    watch: StatementWatch
    expectations: list[Expectation]
    broken: list[Breach]  # by the recorded run
    known_files: set[str]
    changed_otherwise: bool  # a variable or package differs, or what has changed cannot be told

    @property
    def crashed(self) -> bool:
        return self.target.run.status == Status.FAILED

    @property
    def failed(self) -> bool:
        return self.crashed or bool(self.broken)

    @property
    def needed(self) -> int:
        """Steps from this one on may be left out, as the fix for a loop or a forbidden write has to."""
        firsts = (breach.since or breach.step for breach in self.broken)
        return min(filter(None, firsts), default=len(self.target.run.steps) + 1)


def brief(target: ReplayTarget, code: CodeVersions, *, has_variables: bool) -> VerifyBrief:
    expected, broken = run_annotations.expectations_of(target), []
    if expected:
        broken = expectations.breaches(
            expected, run_annotations.facts_of(target.loaded.spans, expected, target)
        )
    _require_a_standard(target, expected, broken)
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
    blind = not code.is_exact and code.old is None
    if target.capabilities.has_javascript:
        from .node import add_doubts

        paths = {each.path for each in frames or ()} | {each.today_path for each in code.changed}
        add_doubts(
            watched, target, [(path, texts[path]) for path in sorted(paths) for texts in (before, today)]
        )
    has_data = any(each.today_path.endswith(".json") for each in code.changed)
    return VerifyBrief(target, watched, expected, broken, set(today), has_variables or blind or has_data)


def _require_a_standard(
    target: ReplayTarget, expected: list[expectations.Expectation], broken: list[expectations.Breach]
) -> None:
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
