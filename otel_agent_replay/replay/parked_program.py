"""Holds back the rest of a program while one of its jobs is replayed."""

import asyncio
import time
from typing import TYPE_CHECKING, Any, NoReturn

from ..hooks.session import Call, ServedOutcome
from ..model.effect import Outcome
from ..model.verdict import Divergence

if TYPE_CHECKING:
    from .session import ReplayProcess

_sleep, _async_sleep = time.sleep, asyncio.sleep
_PATIENCE = 10.0


class ParkedProgram(Call, ServedOutcome):
    """An effect that gets no answer. It diverges only if the job stands still, as if waiting for it."""

    def __init__(self, replay: "ReplayProcess", divergence: Divergence) -> None:
        self.answer, self.outcome, self.decoder = self, Outcome(end="unfinished"), replay.decoder
        self._replay, self._divergence = replay, divergence
        self._progress = -1

    def _job_goes_on(self) -> bool:
        before, self._progress = self._progress, len(self._replay.claimed)
        return before != self._progress or self._replay.hosting.is_over or self._replay.is_in_debugger()

    def patience(self) -> float:
        """How long to wait before asking again."""
        if not self._job_goes_on():
            self._replay.diverge(self._divergence)
        return _PATIENCE

    def stall(self, *_: Any) -> NoReturn:
        while True:
            _sleep(self.patience())

    async def async_stall(self, *_: Any) -> NoReturn:
        while True:
            await _async_sleep(self.patience())

    turn = overrun = confirm = run_instead = stall  # type: ignore[assignment]
    async_turn = async_stall  # type: ignore[assignment]
