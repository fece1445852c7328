"""Why a clean ending may be no fix."""

from collections.abc import Callable

from ..attempts.result import AttemptResult
from ..model.run import Run
from .coverage import Coverage, places
from .preparation import VerifyBrief
from .shortcuts import Shortcut


class Doubts:
    def __init__(
        self, brief: VerifyBrief, case: AttemptResult, coverage: Coverage, attempt: Callable[[], Run]
    ) -> None:
        self._brief, self._case, self._coverage, self._attempt = brief, case, coverage, attempt

    def of_a_crash(self) -> str | None:
        return self._hidden() or self._taken(self._brief.watch.shortcuts) or self._avoided() or self._undone()

    def of_an_expectation(self) -> str | None:
        return self._taken(self._brief.watch.spelled_out)

    def unwritten(self) -> str | None:
        """Of a run that left the recording, only the tools are held to it."""
        case = self._case
        if self._brief.needed <= len(self._brief.subject.run.steps):
            return None
        ran = set(case.events.get("ran", ()))
        if "free" in case.events and case.left_over():
            ran &= case.plan.steps.keys()
        for scope, verb, paths in (row for each in case.events.get("unwritten", ()) for row in each):
            # A name that is made anew in each run is not expected again.
            if scope in ran and f" {case.plan.temporary_folder}" not in f" {paths}":
                is_a_pair = verb in ("copies", "moves") and paths.count(" ") == 1
                return f"It no longer {verb} {paths.replace(' ', ' to ') if is_a_pair else paths}."
        return None

    def _hidden(self) -> str | None:
        subject = self._brief.subject
        if subject.is_proxied:
            if any(step.error for step in subject.run.steps[-1:]) and "free" not in self._case.events:
                return "The last call still fails, and the agent only ends as if it had not."
            return (
                "It now ends cleanly, but the proxy sees no code, so the failure may only be hidden. "
                "Read the change, and use --accept-cleared."
            )
        recorded = subject.run.error
        again = recorded and (
            self._is_served_again()
            or any(
                each.type == recorded.type and self._case.same(recorded.message, each.message)
                for each in self._coverage.raised
            )
        )
        if recorded and again:
            return None if self._was_retried() else f"The {recorded.type} is still raised, and only caught."
        if "unwatched" in self._case.events:
            return "It throws too many errors to tell whether the recorded one is among them."
        if other := self._coverage.caught_instead():
            return f"The code that failed now raises {other.type}, which is only caught."
        return None

    def _is_served_again(self) -> bool:
        """Whether the error came from a step, and the recording gave it back."""
        case, at = self._case, self._brief.failed_at
        return (
            at is not None
            and case.report.is_claimed(at)
            and at not in (*case.events.get("ran", ()), *case.events.get("allowed", ()))
        )

    def _was_retried(self) -> bool:
        """Whether the step that failed was taken again, and worked."""
        run = self._brief.subject.run
        number = run.error and run.error.step
        if not number or not run.steps[number - 1].error or "free" not in self._case.events:
            return False
        steps = self._attempt().steps[number - 1 :]
        if not steps or steps[0].kind not in ("model", "http"):
            return False
        first = steps[0]
        return (
            (first.retries > 0 and not first.error)
            or any(
                not step.error
                and (step.kind, step.input) == (first.kind, first.input)
                and (step.kind == "model" or step.name == first.name)  # another model may stand in
                for step in steps[1:]
            )
        )

    def _taken(self, shortcuts: list[Shortcut]) -> str | None:
        for statement, sentence in shortcuts:
            if statement is None:
                return sentence
            if statement in self._coverage.reached:
                return sentence.format(places([statement]))
        return None

    def _avoided(self) -> str | None:
        if way_out := self._coverage.stepped_around():
            return f"It now leaves before the code that failed, at {places([way_out])}."
        if guard := self._coverage.skipping_all():
            return f"The condition at {places([guard])} keeps every item from the code that failed."
        if loop := self._coverage.emptied():
            return f"The loop that failed on an item, at {places([loop])}, now gets no items at all."
        place = self._brief.watch.failing.place
        if place and not self._coverage.has_run_the_failing_code():
            return f"The code that failed, at {place}, no longer runs."
        return None

    def _undone(self) -> str | None:
        case, steps = self._case, self._case.plan.steps
        # A tool's own model call may have been made anew.
        asked = {step.span_id for step in self._brief.subject.run.steps if step.kind == "model"}

        def is_missed(span_id: str, parent_id: str | None) -> bool:
            if "free" in case.events and (parent_id not in steps or span_id in asked):
                return False
            return steps.get(span_id, 0) < self._brief.needed

        if left := case.left_over(is_missed):
            return f"A tool that was run again left out {left.recorded}."
        return self.unwritten()
