"""Gathers what is known about a failure and its fix before any attempt runs."""

from dataclasses import dataclass, field

from ..attempts.target import ReplayTarget
from ..errors import AgentReplayError
from ..model.run import Status
from . import expectations, failure_place, run_annotations
from .code import CodeVersions
from .criteria import RunCriteria
from .expectations import Breach, Expectation
from .failure_place import FailurePlace
from .outcome import Behaviour


@dataclass(slots=True)
class VerifyContext:
    """The recorded run, its expectations and the edit: everything that an attempt is judged against."""

    target: ReplayTarget
    code: CodeVersions
    place: FailurePlace
    expectations: list[Expectation]
    recorded_breaches: list[Breach]  # the expectations that the recorded run breaks
    criteria: RunCriteria
    accepted: Behaviour | None = None
    is_red_proved: bool = False  # the old code has been seen to fail as recorded
    # By path, today's text of the changed files that are served as recorded, and that may be prompts.
    doubtful_files: dict[str, str | None] = field(default_factory=dict)

    @property
    def crashed(self) -> bool:
        return self.target.run.status == Status.FAILED

    @property
    def failed(self) -> bool:
        """True if the recorded run crashed or breaks an expectation or a criterion."""
        return self.crashed or bool(self.recorded_breaches) or self.criteria.are_broken

    @property
    def is_failure_reproduced(self) -> bool:
        """True if the old code has been seen to fail, or a person has accepted an outcome in its place."""
        return self.is_red_proved or self.accepted is not None

    @property
    def may_pass_by_expectations(self) -> bool:
        """True if neither the recorded run nor one that does nothing meets all the expectations."""
        return bool(self.recorded_breaches) and any(each.is_positive for each in self.expectations)

    @property
    def first_optional_step(self) -> int:
        """The first step that a fix may skip, as the fix for a loop or a forbidden write has to."""
        breach_steps = (breach.since or breach.step for breach in self.recorded_breaches)
        return min(filter(None, breach_steps), default=len(self.target.run.steps) + 1)


def prepare(
    target: ReplayTarget, code: CodeVersions, criteria: RunCriteria, *, accepted: Behaviour | None = None
) -> VerifyContext:
    """Check the recorded run against its expectations, and find its failure in today's code."""
    expected, broken = run_annotations.expectations_of(target), []
    if expected:
        broken = expectations.breaches(
            expected, run_annotations.observe_run(target.loaded.spans, expected, target)
        )
    _check_verifiable(target, expected, broken)
    place = failure_place.find(target, code) if target.run.error and not accepted else FailurePlace()
    return VerifyContext(target, code, place, expected, broken, criteria, accepted)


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
