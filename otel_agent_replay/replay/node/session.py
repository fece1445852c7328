"""A replay whose agent is a Node process, which this Python process answers over a channel."""

import os
import signal
from contextlib import suppress
from typing import Any, NoReturn

from ...model.effect import Site
from ...record.commands import redact_command
from ...record.process import RecordedProcess
from ...wire.handover import Handover
from ..replayer import Replayer
from ..session import ReplayProcess
from .channel import Channel


class MustWait(Exception):
    """The agent's effect must wait: for a signal that has been sent, or for `job`, which Node is to start."""

    def __init__(self, job: str | None = None) -> None:
        self.job = job


class NodeProcess(RecordedProcess):
    """The replay's own recording, which describes the Node process in place of this one."""

    language = "node"
    error: BaseException | None = None  # the uncaught error that ended the agent

    def __init__(self, handover: Handover, description: dict[str, Any], *, first_placeholder: int) -> None:
        self._description = description
        super().__init__(handover, first_placeholder=first_placeholder)
        self.command = redact_command(self.recorder.redactor, description["argv"])

    def _describe(self) -> dict[str, Any]:
        return self._description | {"argv": redact_command(self.recorder.redactor, self._description["argv"])}

    def _uncaught(self) -> BaseException | None:
        return self.error

    def snapshot_sources(self) -> None:
        """Do nothing, since this process's source files are not the agent's."""


class NodeReplay(ReplayProcess):
    """Where a Python replay would block or start a job itself, this raises `MustWait` so that Node does."""

    process: NodeProcess

    def __init__(
        self, channel: Channel, handover: Handover, *, agent_pid: int, description: dict[str, Any]
    ) -> None:
        """`description` is what Node says about its own process, such as `argv`."""
        self._channel, self._description = channel, description
        self.agent_awaits_reply = False
        self.agent_stack: list[Site] = []  # at its latest effect, if the failure is being watched
        super().__init__(handover, agent_pid=agent_pid)
        self.process.before_exit = None
        self.before_effect()  # restores the garbage collector, as no agent is imported here
        self.after_effect()

    def _start_own_recording(self, handover: Handover) -> RecordedProcess:
        return NodeProcess(handover, self._description, first_placeholder=self.plan.first_placeholder)

    def _terminate(self, code: int) -> NoReturn:
        if self.agent_awaits_reply:
            self._channel.send(leave=code)
        else:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)
        os._exit(0)

    def _user_stack(self) -> list[Site]:
        return self.agent_stack

    def _wait_for_signal(self) -> None:
        raise MustWait

    def at_idle(self, run: Replayer) -> None:
        if run is self.top and (job := self.startable_job()):
            raise MustWait(job)
        super().at_idle(run)

    def agent_exited(self, error: BaseException | None) -> None:
        """Report how the agent's process ended, and finish the replay's own recording."""
        self._report_ending(self.top, error)
        for run in self.open_runs:
            run.recorder.end()
        self.process.error = error
        self.process.finish()

    def is_in_debugger(self) -> bool:
        return any(word.startswith("--inspect") for word in self._description["argv"])
