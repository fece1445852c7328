"""The result of replaying a rebuilt run, whose trace shows less than a recording does."""

import re
from functools import cached_property

from ..ingest.dialects.parsed_span import SpanCategory
from ..ingest.rebuilt import RebuiltRun
from ..launcher.child import ChildExit
from ..model.kinds import Kind
from ..model.run import Failure, Status
from ..model.span import Span
from ..model.verdict import Divergence, DivergenceReason
from ..replay.report import AttemptReport
from .result import AttemptResult, EffectFilter, error_text
from .spec import AttemptSpec

# What an agent tells the model about a tool call that it did not make.
_REFUSAL = re.compile(
    r"\b(den(y|ied)|declin|reject|refus|cancel|not (approved|allowed|permitted)|error|invalid|unknown)",
    re.IGNORECASE,
)
_NO_REQUEST = "The command started a server, but a trace does not hold the request to send to it."
_NO_REQUEST_ADVICE = (
    "Give a script that makes the request with your framework's test client, or calls the handler. "
    "A server that is recorded with `agent-replay run` needs none."
)


class RebuiltAttemptResult(AttemptResult):
    """Forgives the differences that the trace's gaps can explain, and adds a note for each."""

    def __init__(
        self, spec: AttemptSpec, report: AttemptReport, ended: ChildExit, rebuilt: RebuiltRun
    ) -> None:
        super().__init__(spec, report, ended)
        self._rebuilt = rebuilt

    def skipped_effect(self, is_needed: EffectFilter = lambda *_: True) -> Divergence | None:
        if self.report.served and self.report.claimed.isdisjoint(self.plan.steps):
            return Divergence(DivergenceReason.SKIPPED, _NO_REQUEST, step=1, advice=_NO_REQUEST_ADVICE)
        return super().skipped_effect(is_needed)

    def _may_be_left_out(self, span: Span) -> bool:
        number, report = self.plan.steps[span.span_id], self.report
        call = self._rebuilt.step_spans[number - 1]
        is_model = call.kind == SpanCategory.MODEL
        if number in self._steps_inside_tools and (is_model or self._is_requested_inside_a_tool(number)):
            self._note("Model calls between a tool's request and its result were taken to be the tool's own.")
        elif is_model or report.tool_functions is None:
            return False
        elif call.name in (report.built_in_tools or ()):
            pass  # the framework handles it, with no function of the user's
        elif call.name not in report.tool_functions:
            self._note(
                f"No function was found for the tool {call.name}, so any code behind it ran under the guard. "
                "Mark the function with @otel_agent_replay.tool to have it answered."
            )
        elif call.call_id is None and not call.was_sent:
            self._note(f"No model asked for the tool {call.name}, so it may have run under the guard.")
        elif (call.inferred or call.error) and call.was_sent and _REFUSAL.search(str(call.sent)[:200]):
            self._note(f"The agent answered step {number} itself, without calling {call.name}.")
        else:
            return False
        return True

    @cached_property
    def _steps_inside_tools(self) -> set[int]:
        """The steps that a tool with no span of its own may have taken, before its result was sent."""
        numbers = {call: number for number, call in enumerate(self._rebuilt.step_spans, 1)}
        inside: set[int] = set()
        for request in self._rebuilt.requests:
            if request.step and request.step.inferred:
                answered_at = numbers[request.answered_in] if request.answered_in else len(numbers) + 1
                inside.update(range(numbers[request.step] + 1, answered_at))
        return inside

    def _is_requested_inside_a_tool(self, number: int) -> bool:
        """True if the model call that asked for this tool step may itself lie inside a tool."""
        calls = self._rebuilt.step_spans
        model_calls = (
            request.model_call for request in self._rebuilt.requests if request.step is calls[number - 1]
        )
        return any(calls.index(model_call) + 1 in self._steps_inside_tools for model_call in model_calls)

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def different_ending(self) -> Divergence | None:
        run = self._target.run
        traced, actual = run.error, self._error_in(self._main_scope)
        if traced and actual and self._is_same_error(traced, actual):
            return None
        if traced and not actual and self._came_from_a_step(traced) and not self.exit.killed_by:
            self._note(f"The error of step {traced.step} came back, and the program went on to catch it.")
            return None
        if actual or (traced and traced.traceback):
            if actual and run.status == Status.UNKNOWN:
                self._note(
                    "The trace does not show how the run ended, so this may be just what happened then."
                )
            return self._ending_divergence("error", error_text(traced), error_text(actual))
        if traced:
            self._note(f"The trace is marked as failed ({traced.type}), but shows no exception to compare.")
        elif self.exit.code:
            return self._ending_divergence(
                "exit_code", 0 if run.status == Status.OK else None, self.exit.code
            )
        return None

    def _came_from_a_step(self, traced: Failure) -> bool:
        """True if the run's error is that of a step, which the replay gives back to the agent."""
        step = self._target.run.steps[traced.step - 1] if traced.step else None
        return bool(step and step.error and (step.kind == Kind.MODEL or step.error.message == traced.message))

    def _is_same_error(self, traced: Failure, actual: Failure) -> bool:
        """Compare loosely: an SDK words a model's error in its own way, and some spans name no class."""
        from_a_step = self._came_from_a_step(traced)
        if traced.type == "Error" or traced.type.startswith("HTTP "):
            return from_a_step or (
                bool(traced.message) and traced.message in f"{actual.type}: {actual.message}"
            )
        return traced.type == actual.type and (
            from_a_step or self.is_same_text(traced.message, actual.message)
        )

    def hints(self, divergence: Divergence) -> list[str]:
        if divergence.path and divergence.path.startswith("messages") and (divergence.step or 1) == 1:
            return [
                "A trace does not hold the agent's input. "
                "Give it the same arguments, stdin and files as then."
            ]
        return []
