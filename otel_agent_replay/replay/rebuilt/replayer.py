"""The session of a rebuilt run. Its script is in the form of a recording: see `app/scripting.py`."""

from typing import Any

from ...hooks.session import MISSING, Call, ReturnType, Scope
from ...hooks.tools import discovery
from ...hooks.tools.state import is_data
from ...model.effect import Effect, Outcome
from ...model.verdict import Divergence
from ...wire.effects import RecordedEffect
from ...wire.values import Encoder
from ..answers import MatchedCall, RecordedAnswer
from ..compare import Comparer, Difference
from ..reads import CLOCKS
from ..replayer import Replayer
from . import comparison, responses, results

_UNTRACED = ("approval", "retrieval", "verification")
_ADVICE = (
    "This run was rebuilt from tracing, which has answers for model calls and the tools that they asked "
    "for, and for nothing else. Record the agent with `agent-replay run` to replay the rest."
)


class RebuiltReplayer(Replayer):
    """What the trace does not hold is as it is today: variables, files, random numbers and stdin."""

    reads_stdin = True
    _refused: RecordedEffect | None = None

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        if effect.kind in _UNTRACED:
            return self.recorder.begin(scope, effect, start_ns)
        if (
            effect.retry_of
            and self._refused
            and not self._is_free()
            and not self.matcher.fits(self.scope_of(scope), effect)
        ):
            # A trace shows an SDK's last attempt alone.
            call = MatchedCall(self, self._refused, self.recorder.begin(scope, effect, start_ns))
            call.answer = RecordedAnswer(self, call)
            return call
        return super().begin(scope, effect, start_ns)

    def difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        trial = Comparer(self.replay.bindings.copy(), self.replay.moved)
        found = comparison.difference(trial, recorded, effect, live=self._is_free())
        if commit and not found:
            self.replay.bindings.update(trial.bindings)
        return found

    def _is_free(self) -> bool:
        return bool(self.onward and self.onward.is_free)

    def answer(self, call: MatchedCall, effect: Effect) -> RecordedAnswer:
        recorded = call.recorded
        traced = recorded.effect.details["traced"]
        if effect.kind == "model":
            recorded.outcome = responses.outcome(traced, effect)
            self._refused = recorded if traced["error"] else None
            return RecordedAnswer(self, call)
        if not (traced["known"] or traced["error"]):
            self.diverge_at(recorded, "is not in the trace")
        if found := comparison.changed_argument(recorded.effect, effect):
            self.replay.note(
                f"{effect.name} was given {found.actual!r} where the model said {found.recorded!r}. "
                "The trace does not show what it was given then."
            )
        return _ToolAnswer(self, call)

    def finished(self, recorded: RecordedEffect) -> None:
        super().finished(recorded)
        if recorded is self._refused:
            self.skip_retry_waits()

    def explain(self, scope: Scope, effect: Effect) -> Divergence:
        divergence = super().explain(scope, effect)
        if divergence.reason == "unrecorded" and effect.kind != "model":
            divergence.advice = _ADVICE
        return divergence

    def refuse(self, action: str, advice: str | None = None) -> None:
        super().refuse(action, _ADVICE)

    def recall(self, scope: Scope, kind: str, key: str) -> Any:
        """The clock runs from the start of the trace, so that a date in a prompt is the same."""
        return self.reads.again(self.scope_id, kind, key) if kind in CLOCKS else MISSING

    def at_exit(self) -> None:
        names = {item.effect.name for item in self.matcher.everything() if item.effect.kind == "tool"}
        self.replay.report.add("functions", [name for name in names if discovery.is_watched(name)])
        self.replay.report.add("built in", [name for name in names if discovery.is_built_in(name)])


class _ToolAnswer(RecordedAnswer):
    def fit(self, returns: ReturnType) -> None:
        effect = self._recorded.effect
        traced = effect.details["traced"]
        if error := results.tool_error(traced):
            self.outcome = Outcome({}, error)
            return
        readings = [traced["sent"]] if traced["error"] else results.readings(traced, returns)
        if len(readings) > 1:
            self._replay.report.add("guess", [effect.name, len(readings)])
        chosen = readings[min(self._replay.plan.readings.get(effect.name, 0), len(readings) - 1)]
        self.outcome = Outcome({"result": Encoder(is_data).encode(chosen)})
