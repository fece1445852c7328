"""An effect that has found its recorded twin."""

import asyncio
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from ..hooks.session import Call, ServedOutcome
from ..model.effect import Outcome
from ..redact import Bindings
from ..wire import attributes as names
from ..wire.effects import RecordedEffect
from ..wire.jsontext import pack, unpack

if TYPE_CHECKING:
    from .replayer import Replayer

_now, _sleep, _async_sleep = time.monotonic, time.sleep, asyncio.sleep
_GRACE = 2.0


class MatchedCall(Call):
    """Passes everything on to the replay's own recording."""

    def __init__(self, replayer: "Replayer", recorded: RecordedEffect, inner: Call) -> None:
        super().__init__()
        self.recorded, self.span_id = recorded, inner.span_id
        self._replayer, self._inner = replayer, inner

    def opened(self, value: Any) -> None:
        self._inner.opened(value)

    def chunk(self, item: Any) -> None:
        self._inner.chunk(item)

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: str = "complete",
        attributes: dict[str, Any] | None = None,
    ) -> None:
        self._inner.finish(value, error=error, end=end, attributes=attributes)
        self._replayer.finished(self.recorded)

    def confirm(self, name: str, sent: bytes) -> None:
        if self.recorded.outcome is None:
            return
        recorded = unpack((self.recorded.outcome.value or {}).get(name, {}))
        if recorded != sent and "divergence" not in self._replayer.replay.report.events():
            self._replayer.confirm(self.recorded, {name: pack(recorded)}, {name: pack(sent)})

    def has_changed(self) -> None:
        if onward := self._replayer.onward:
            onward.must_run(self.recorded)

    def child_environment(self) -> dict[str, str]:
        handover = self._replayer.replay.process.handover
        recorded = self._replayer.interpreters_under(self.recorded)
        return handover._replace(
            trace_id=self._replayer.trace_id, parent=self.span_id, pid=0, recorded=recorded
        ).variables()


class RecordedAnswer(ServedOutcome):
    def __init__(self, replayer: "Replayer", call: MatchedCall) -> None:
        self._replayer, self._call, self._recorded = replayer, call, call.recorded
        self._replay = replayer.replay
        self.decoder = self._replay.decoder
        self.outcome = call.recorded.outcome or Outcome(end="unfinished")
        if self._replay.has_secrets and "__REDACTED_" in call.recorded.span.attributes.get(names.OUTCOME, ""):
            self.outcome = replace(
                self.outcome,
                value=restored(self.outcome.value, self._replay.bindings),
                error=restored(self.outcome.error, self._replay.bindings),
                chunks=restored(self.outcome.chunks, self._replay.bindings),
            )
        if call.recorded.effect.kind == "process":
            self._say_what_is_left_out()

    def _say_what_is_left_out(self) -> None:
        effect = self._recorded.effect
        if effect.details.get("prints"):
            self._replay.note(
                f"Anything that {effect.name} printed went straight to the terminal, so it was not recorded "
                "and is not shown again. Capture its output to keep it."
            )
        if self._replayer.interpreters_under(self._recorded) and self._replay.process.language != "python":
            self._replay.note(
                f"The code that {effect.name} ran was answered as a whole, so an edit to it goes unnoticed."
            )
        elif self._replayer.interpreters_under(self._recorded):
            self._replay.note(
                f"The Python code that {effect.name} ran was answered as a whole, "
                "so an edit to it goes unnoticed. "
                "A child is replayed only if it asks a model and is started as `python ...` with no shell."
            )

    def turn(self, position: int) -> None:
        self._replay.order.wait(self._recorded, position)

    async def async_turn(self, position: int) -> None:
        await self._replay.order.async_wait(self._recorded, position)

    def stall(self) -> NoReturn:
        deadline = _now() + self.start_stalling()
        while _now() < deadline:
            self._replay.interrupt_if_due()
            _sleep(0.02)
        self.never_interrupted()

    async def async_stall(self) -> NoReturn:
        deadline = _now() + self.start_stalling()
        while _now() < deadline:
            self._replay.interrupt_if_due()
            await _async_sleep(0.02)
        self.never_interrupted()

    def start_stalling(self) -> float:
        """Gives the seconds within which the interruption has to come."""
        self._replay.order.done(self._recorded)
        span = self._recorded.span
        return _GRACE + ((span.end_ns or self._replayer.last_ns) - span.start_ns) / 1e9

    def never_interrupted(self) -> NoReturn:
        self._replayer.diverge_at(
            self._recorded,
            "was cancelled or cut short in the recording, but now the agent waits for its answer",
        )

    def overrun(self) -> NoReturn:
        self._replayer.diverge_at(
            self._recorded, "was closed early in the recording, but now the agent reads on"
        )

    def run_instead(self, reason: str) -> None:
        self._call.answer = None
        self._replayer.run(self._recorded, reason)


def restored(value: Any, bindings: Bindings) -> Any:
    """With each secret back in its place, where today's run has shown what it is."""
    if isinstance(value, str):
        return bindings.restore(value)
    if isinstance(value, bytes):
        text = bindings.restore(original := value.decode("latin-1"))
        # A secret that JSON would have escaped stays a placeholder.
        plain = all(text.count(mark) == original.count(mark) for mark in '"\\\n')
        return text.encode("latin-1") if plain and all(mark <= "\xff" for mark in text) else value
    if isinstance(value, list):
        return [restored(item, bindings) for item in value]
    if isinstance(value, dict):
        return {bindings.restore(key): restored(item, bindings) for key, item in value.items()}
    return value
