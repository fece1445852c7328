"""Why a clean ending may be no fix."""

from collections.abc import Callable

from ..attempts.result import AttemptResult
from ..edits.statements import Statement
from ..model.kinds import Kind
from ..model.run import Run
from .coverage import Coverage, places
from .preparation import VerifyContext
from .shortcuts import Shortcut


class Doubts:
    def __init__(
        self, context: VerifyContext, result: AttemptResult, coverage: Coverage, attempt: Callable[[], Run]
    ) -> None:
        self._context, self._result, self._coverage, self._attempt = context, result, coverage, attempt

    def of_a_crash(self) -> str | None:
        return (
            self._hidden() or self._taken(self._context.watch.shortcuts) or self._avoided() or self._undone()
        )

    def of_an_expectation(self) -> str | None:
        return self._taken(self._context.watch.spelled_out)

    def unwritten(self) -> str | None:
        """Of a run that left the recording, only the tools are held to it."""
        result = self._result
        if self._context.first_optional_step <= len(self._context.target.run.steps):
            return None
        ran = set(result.report.ran)
        if result.report.has_left_recording and result.skipped_effect():
            ran &= result.plan.steps.keys()
        for scope, verb, paths in result.report.skipped_writes:
            # A name that is made anew in each run is not expected again.
            if scope in ran and f" {result.plan.temporary_folder}" not in f" {paths}":
                is_a_pair = verb in ("copies", "moves") and paths.count(" ") == 1
                return f"It no longer {verb} {paths.replace(' ', ' to ') if is_a_pair else paths}."
        return None

    def _hidden(self) -> str | None:
        target = self._context.target
        if not target.capabilities.can_replace_code:
            if (
                any(step.error for step in target.run.steps[-1:])
                and not self._result.report.has_left_recording
            ):
                return "The last call still fails, and the agent only ends as if it had not."
            return (
                "It now ends cleanly, but the proxy sees no code, so the failure may only be hidden. "
                "Read the change, and use --accept-cleared."
            )
        recorded = target.run.error
        again = recorded and (
            self._is_served_again()
            or any(
                each.type == recorded.type and self._result.is_same_text(recorded.message, each.message)
                for each in self._coverage.raised
            )
        )
        if recorded and again:
            return None if self._was_retried() else f"The {recorded.type} is still raised, and only caught."
        if self._result.report.probes.unwatched:
            return "It throws too many errors to tell whether the recorded one is among them."
        if other := self._coverage.caught_instead():
            return f"The code that failed now raises {other.type}, which is only caught."
        return None

    def _is_served_again(self) -> bool:
        """Whether the error came from a step, and the recording gave it back."""
        report, at = self._result.report, self._context.target.failed_at
        return at is not None and at in report.claimed - report.ran - report.allowed

    def _was_retried(self) -> bool:
        """Whether the step that failed was taken again, and worked."""
        run = self._context.target.run
        number = run.error and run.error.step
        if not number or not run.steps[number - 1].error or not self._result.report.has_left_recording:
            return False
        steps = self._attempt().steps[number - 1 :]
        if not steps or steps[0].kind not in (Kind.MODEL, Kind.HTTP):
            return False
        first = steps[0]
        return (
            (first.retries > 0 and not first.error)
            or any(
                not step.error
                and (step.kind, step.input) == (first.kind, first.input)
                and (step.kind == Kind.MODEL or step.name == first.name)  # another model may stand in
                for step in steps[1:]
            )
        )

    def _taken(self, shortcuts: list[Shortcut]) -> str | None:
        for statement, sentence in shortcuts:
            if statement is None:
                return sentence
            if statement in self._coverage.reached:
                return sentence.format(self._place(statement))
        return None

    def _place(self, statement: Statement) -> str:
        return places([statement], self._context.watch.folder)

    def _avoided(self) -> str | None:
        if way_out := self._coverage.stepped_around():
            return f"It now leaves before the code that failed, at {self._place(way_out)}."
        if guard := self._coverage.skipping_all():
            return f"The condition at {self._place(guard)} keeps every item from the code that failed."
        if loop := self._coverage.emptied():
            return f"The loop that failed on an item, at {self._place(loop)}, now gets no items at all."
        place = self._context.watch.failing.place
        if place and not self._coverage.has_run_the_failing_code():
            return f"The code that failed, at {place}, no longer runs."
        return None

    def _undone(self) -> str | None:
        result, steps = self._result, self._result.plan.steps
        # A tool's own model call may have been made anew.
        asked = {step.span_id for step in self._context.target.run.steps if step.kind == Kind.MODEL}

        def is_missed(span_id: str, parent_id: str | None) -> bool:
            if result.report.has_left_recording and (parent_id not in steps or span_id in asked):
                return False
            return steps.get(span_id, 0) < self._context.first_optional_step

        if left := result.skipped_effect(is_missed):
            return f"A tool that was run again left out {left.recorded}."
        return self.unwritten()
