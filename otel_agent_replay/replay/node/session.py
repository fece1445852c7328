"""A replay whose agent is another process."""

import os
import signal
from contextlib import suppress
from typing import Any, NoReturn

from ...record.commands import redact_command
from ...record.process import RecordedProcess
from ...wire.handover import Handover
from ..replayer import Replayer
from ..session import ReplayProcess
from .channel import Channel


class NotNow(Exception):
    """The effect is to wait: for a signal that has been sent, or for the job that is named."""

    def __init__(self, job: str | None = None) -> None:
        self.job = job


class NodeProcess(RecordedProcess):
    language = "node"
    error: BaseException | None = None

    def __init__(self, handover: Handover, first_placeholder: int, context: dict[str, Any]) -> None:
        self._context = context
        super().__init__(handover, first_placeholder=first_placeholder)
        self.command = redact_command(self.recorder.redactor, context["argv"])

    def _describe(self) -> dict[str, Any]:
        return self._context | {"argv": redact_command(self.recorder.redactor, self._context["argv"])}

    def _uncaught(self) -> BaseException | None:
        return self.error

    def snapshot_sources(self) -> None:
        """Those of this process are not the agent's."""


class NodeReplay(ReplayProcess):
    def __init__(self, channel: Channel, handover: Handover, process: dict[str, Any]) -> None:
        self._channel, self._context = channel, process["context"]
        self.is_asking = False  # whether the agent stands still, waiting for a reply
        super().__init__(handover, process["pid"])
        self.process.before_exit = None
        self.at_first_effect()
        self.after_effect()

    def _start_process(self, handover: Handover) -> RecordedProcess:
        return NodeProcess(handover, self.plan.first_placeholder, self._context)

    def _depart(self, code: int) -> NoReturn:
        if self.is_asking:
            self._channel.send(leave=code)
        else:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)
        os._exit(0)

    def at_unrecorded_effect(self, session: Replayer) -> None:
        if (self.plan.policy is None or self.plan.policy.interrupts) and self.interrupt_if_due():
            raise NotNow
        self.at_idle(session)

    def at_idle(self, session: Replayer) -> None:
        if session is self.top and (job := self.hosting.next_job()):
            raise NotNow(job)
        super().at_idle(session)

    def end(self, error: BaseException | None) -> None:
        """The agent's process is exiting."""
        self.ended(self.top, error)
        for each in self.open_runs:
            each.recorder.end()
        assert isinstance(self.process, NodeProcess)
        self.process.error = error
        self.process.finish()

    def is_in_debugger(self) -> bool:
        return any(word.startswith("--inspect") for word in self._context["argv"])
