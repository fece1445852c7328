"""The verdict on a rebuilt run, whose trace shows less than a recording does."""

import re
from collections.abc import Callable
from functools import cached_property

from ..ingest.rebuilt import RebuiltRun
from ..model.run import Failure
from ..model.span import Span
from ..model.verdict import Divergence
from .rebuilt_script import inside_tools
from .result import AttemptResult

# What an agent tells the model about a call that it did not make.
_NOT_MADE = re.compile(
    r"\b(den(y|ied)|declin|reject|refus|cancel|not (approved|allowed|permitted)|error|invalid|unknown)",
    re.IGNORECASE,
)
_NO_REQUEST = "The command started a server, but a trace does not hold the request to send to it."
_SEND_IT = (
    "Give a script that makes the request with your framework's test client, or calls the handler. "
    "A server that is recorded with `agent-replay run` needs none."
)


class RebuiltAttemptResult(AttemptResult):
    @cached_property
    def _rebuilt(self) -> RebuiltRun:
        assert self._subject.rebuilt is not None
        return self._subject.rebuilt

    @cached_property
    def _inside_tools(self) -> set[int]:
        return inside_tools(self._rebuilt)

    def left_over(self, counts: Callable[[str, str | None], bool] = lambda *_: True) -> Divergence | None:
        if "served" in self.events and not any(map(self.report.is_claimed, self.plan.steps)):
            return Divergence("skipped", _NO_REQUEST, 1, advice=_SEND_IT)
        return super().left_over(counts)

    def _may_be_left_out(self, span: Span) -> bool:
        number = self.plan.steps[span.span_id]
        seen = self._rebuilt.sightings[number - 1]
        if number in self._inside_tools and (seen.kind == "model" or self._is_asked_inside(number)):
            return self._noting(
                "Model calls between a tool's request and its result were taken to be the tool's own."
            )
        if seen.kind == "model" or "functions" not in self.events:
            return False
        if seen.name in self.events["built in"][0]:
            return True
        if seen.name not in self.events["functions"][0]:
            return self._noting(
                f"No function was found for the tool {seen.name}, so any code behind it ran under the guard. "
                "Mark the function with @otel_agent_replay.tool to have it answered."
            )
        if seen.call_id is None and not seen.was_sent:
            return self._noting(
                f"No model asked for the tool {seen.name}, so it may have run under the guard."
            )
        turned_down = (
            (seen.inferred or seen.error) and seen.was_sent and _NOT_MADE.search(str(seen.sent)[:200])
        )
        return bool(turned_down) and self._noting(
            f"The agent answered step {number} itself, without calling {seen.name}."
        )

    def _is_asked_inside(self, number: int) -> bool:
        sightings = self._rebuilt.sightings
        askers = (
            request.asker for request in self._rebuilt.requests if request.step is sightings[number - 1]
        )
        return any(sightings.index(asker) + 1 in self._inside_tools for asker in askers)

    def _noting(self, sentence: str) -> bool:
        if sentence not in self.notes:
            self.notes.append(sentence)
        return True

    def different_ending(self) -> Divergence | None:
        run, actual = self._subject.run, self._error(self._main)
        traced = run.error
        step = run.steps[traced.step - 1] if traced and traced.step else None
        served = bool(
            step and step.error and traced and (step.kind == "model" or step.error.message == traced.message)
        )
        if actual and traced and self._is_same_error(traced, actual, served):
            return None
        if actual is None and traced and served and not self._exit.killed_by:
            self._noting(f"The error of step {traced.step} came back, and the program went on to catch it.")
            return None
        if actual or (traced and traced.traceback):
            if actual and run.status == "unknown":
                self._noting(
                    "The trace does not show how the run ended, so this may be just what happened then."
                )
            return self._ending_differs(
                "error", *(each and f"{each.type}: {each.message}" for each in (traced, actual))
            )
        if traced:
            self._noting(f"The trace is marked as failed ({traced.type}), but shows no exception to compare.")
        elif self._exit.code:
            return self._ending_differs("exit_code", 0 if run.status == "ok" else None, self._exit.code)
        return None

    def _is_same_error(self, traced: Failure, actual: Failure, served: bool) -> bool:
        """An SDK words a model's error in its own way, and some spans give no class."""
        if traced.type == "Error" or traced.type.startswith("HTTP "):
            return served or (bool(traced.message) and traced.message in f"{actual.type}: {actual.message}")
        return traced.type == actual.type and (served or self.same(traced.message, actual.message))

    def hints(self, divergence: Divergence) -> list[str]:
        if divergence.path and divergence.path.startswith("messages") and (divergence.step or 1) == 1:
            return [
                "A trace does not hold the agent's input. Give it the same "
                "arguments, stdin and files as then."
            ]
        return []
