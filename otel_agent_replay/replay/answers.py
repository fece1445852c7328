"""What a hook is handed in a replay: the call in progress, and the answer to give the agent."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, Protocol

from ..hooks.session import Call, Scope, ServedOutcome, Session, unguarded, within
from ..model.effect import End, Outcome
from ..redact import Bindings, has_placeholder
from ..wire import attributes as names
from ..wire.effects import RecordedEffect
from .context import ReplayContext

# These are saved before the hooks patch them.
_now, _sleep, _async_sleep = time.monotonic, time.sleep, asyncio.sleep

_STALL_GRACE_SECONDS = 2.0
_STALL_POLL_SECONDS = 0.02
_PARKED_POLL_SECONDS = 10.0


class CallOwner(Protocol):
    """The run that a call belongs to. `Replayer` implements and documents these."""

    context: ReplayContext
    last_ns: int

    def effect_finished(self, recorded: RecordedEffect) -> None: ...

    def code_failed(self, recorded: RecordedEffect, error: BaseException) -> None: ...

    def confirm_sent(self, recorded: RecordedEffect, name: str, sent: bytes) -> None: ...

    def tool_has_changed(self, recorded: RecordedEffect) -> None: ...

    def child_environment(self, recorded: RecordedEffect, span_id: str) -> dict[str, str]: ...

    def run_tool(self, recorded: RecordedEffect, reason: str | None) -> None: ...

    def interrupt_if_due(self) -> None: ...

    def diverge_at(self, recorded: RecordedEffect, problem: str) -> NoReturn: ...


class MatchedCall(Call):
    """An effect that is paired with a recorded one. It is also written to the replay's own recording."""

    stubbed_tool: Any = None  # the `StubbedCall` that it is, or lies within

    def __init__(self, run: CallOwner, recorded: RecordedEffect, own_call: Call) -> None:
        """`own_call` is this effect in the replay's own recording."""
        super().__init__()
        self.run, self.recorded, self.span_id = run, recorded, own_call.span_id
        self._own_call = own_call

    def opened(self, value: Any) -> None:
        self._own_call.opened(value)

    def chunk(self, item: Any) -> None:
        self._own_call.chunk(item)

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: End = End.COMPLETE,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        if self.run.context.plan.policy:
            pairing = {names.MATCHED: self.recorded.span.span_id, names.ANSWERED: bool(self.answer) or None}
            attributes = (attributes or {}) | pairing
        self._own_call.finish(value, error=error, end=end, attributes=attributes)
        if error is not None and self.answer is None:
            self.run.code_failed(self.recorded, error)
        self.run.effect_finished(self.recorded)

    def confirm(self, name: str, sent: bytes) -> None:
        self.run.confirm_sent(self.recorded, name, sent)

    def mark_edited(self) -> None:
        self.run.tool_has_changed(self.recorded)

    def child_environment(self) -> dict[str, str]:
        return self.run.child_environment(self.recorded, self.span_id)


class UnguardedCall(Call):
    """A tool that runs for real. The effects inside it are recorded, as they are by `agent-replay run`."""

    def __init__(self, call: MatchedCall, recorder: Session) -> None:
        super().__init__()
        self._recorder, self.span_id = recorder, call.span_id
        # Only these are delegated. As this is no `MatchedCall`, nothing inside it is matched.
        vars(self).update(opened=call.opened, chunk=call.chunk, finish=call.finish)

    def inside(self, scope: Scope) -> within:
        return unguarded(scope._replace(session=self._recorder))


class RecordedAnswer(ServedOutcome):
    """The recorded outcome of a call, with its known secrets restored, released in recorded order."""

    def __init__(self, call: MatchedCall) -> None:
        self._call, self._run, self._recorded = call, call.run, call.recorded
        self._context = context = call.run.context
        self.decoder = context.decoder
        self.outcome = call.recorded.outcome or Outcome(end=End.UNFINISHED)
        if context.has_secrets and has_placeholder(call.recorded.span.attributes.get(names.OUTCOME, "")):
            self.outcome = replace(
                self.outcome,
                value=restore_secrets(self.outcome.value, context.bindings),
                error=restore_secrets(self.outcome.error, context.bindings),
                chunks=restore_secrets(self.outcome.chunks, context.bindings),
            )

    def wait_for_turn(self, position: int) -> None:
        self._context.order.wait(self._recorded, position)

    async def async_wait_for_turn(self, position: int) -> None:
        await self._context.order.async_wait(self._recorded, position)

    def stall(self) -> NoReturn:
        deadline = _now() + self.start_stalling()
        while _now() < deadline:
            self._run.interrupt_if_due()
            _sleep(_STALL_POLL_SECONDS)
        self.stall_timed_out()

    async def async_stall(self) -> NoReturn:
        deadline = _now() + self.start_stalling()
        while _now() < deadline:
            self._run.interrupt_if_due()
            await _async_sleep(_STALL_POLL_SECONDS)
        self.stall_timed_out()

    def pause_before(self, position: int) -> float:
        return self._context.order.pause_before(self._recorded, position)

    def start_stalling(self) -> float:
        """Let later answers go ahead, and return the seconds within which this call must be interrupted."""
        self._context.order.done(self._recorded)
        span = self._recorded.span
        return _STALL_GRACE_SECONDS + ((span.end_ns or self._run.last_ns) - span.start_ns) / 1e9

    def stall_timed_out(self) -> NoReturn:
        self._run.diverge_at(
            self._recorded,
            "was cancelled or cut short in the recording, but now the agent waits for its answer",
        )

    def overrun(self) -> NoReturn:
        self._run.diverge_at(self._recorded, "was closed early in the recording, but now the agent reads on")

    def run_instead(self, reason: str) -> None:
        self._call.answer = None
        self._run.run_tool(self._recorded, reason)


class ParkedCall(Call, ServedOutcome):
    """An unrecorded effect that the rest of a program makes while one of its jobs is being replayed.

    It never gets an answer, so every way of asking for one blocks. It is a divergence only if the job
    stops making progress, since the job may then be waiting for this effect.
    """

    def __init__(
        self, context: ReplayContext, *, may_idle: Callable[[], bool], diverge: Callable[[], NoReturn]
    ) -> None:
        """`may_idle` returns True while the job has a good reason to make no progress."""
        self.answer, self.outcome, self.decoder = self, Outcome(end=End.UNFINISHED), context.decoder
        self._context, self._may_idle, self._diverge = context, may_idle, diverge
        self._matched_count = -1

    def check_progress(self) -> float:
        """Diverge if the job is stuck. Otherwise return the seconds to wait before the next check."""
        previous_count, self._matched_count = self._matched_count, len(self._context.matched)
        if previous_count == self._matched_count and not self._may_idle():
            self._diverge()
        return _PARKED_POLL_SECONDS

    def stall(self) -> NoReturn:
        while True:
            _sleep(self.check_progress())

    async def async_stall(self) -> NoReturn:
        while True:
            await _async_sleep(self.check_progress())

    def wait_for_turn(self, position: int) -> None:
        self.stall()

    async def async_wait_for_turn(self, position: int) -> None:
        await self.async_stall()

    def overrun(self) -> NoReturn:
        self.stall()

    def confirm(self, name: str, sent: bytes) -> None:
        self.stall()

    def run_instead(self, reason: str) -> None:
        self.stall()


def restore_secrets(value: Any, bindings: Bindings) -> Any:
    """Return `value` with each placeholder replaced by its secret, where today's run has shown it."""
    if isinstance(value, str):
        return bindings.restore(value)
    if type(value) is int:
        return bindings.restore_number(value)
    if isinstance(value, bytes):
        original = value.decode("latin-1")
        text = bindings.restore(original)
        # The bytes may be JSON, so a secret that JSON would have escaped stays a placeholder.
        needs_no_escape = all(text.count(char) == original.count(char) for char in '"\\\n')
        return text.encode("latin-1") if needs_no_escape and all(char <= "\xff" for char in text) else value
    if isinstance(value, list):
        return [restore_secrets(item, bindings) for item in value]
    if isinstance(value, dict):
        return {bindings.restore(key): restore_secrets(item, bindings) for key, item in value.items()}
    return value
