"""The usual recording and replay, for an agent that is a child of this process."""

import os
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any, NoReturn

from ...model.effect import ReadKind
from ...record.commands import redact_command
from ...record.process import RecordedProcess
from ...replay.session import ReplayProcess
from ...wire import attributes as names
from ...wire.attributes import DataKind
from ...wire.effects import json_attribute, of_kind
from ...wire.handover import Handover
from ..root_span import signal_name
from . import LANGUAGE, process_tree, routes

_LIMITED_VERDICT_NOTE = "Through the proxy, only the agent's requests and its exit code are judged."
_MAX_BLOCKED_NOTES = 3


class ProxiedProcess(RecordedProcess):
    """A recording that describes the proxied command in place of this process."""

    language = LANGUAGE

    def __init__(self, handover: Handover, command: list[str], *, first_placeholder: int = 1) -> None:
        self._agent_command = command
        super().__init__(handover, first_placeholder=first_placeholder)

    def _describe(self) -> dict[str, Any]:
        argv = redact_command(self.recorder.redactor, self._agent_command)
        return {
            "argv": argv,
            "executable": argv[0],
            "platform": sys.platform,
            "cwd": os.getcwd(),
            "root": self.handover.root,
        }

    def snapshot_sources(self) -> None:
        """Do nothing, since this process's source files are not the agent's."""


class ProxiedReplay(ReplayProcess):
    """A replay whose signals and exit apply to all the processes of the command."""

    process: ProxiedProcess

    def __init__(self, handover: Handover, command: list[str], project: str) -> None:
        """`project` is the project's folder as the command sees it, which may be a copy."""
        self._command, self._real_project = command, handover.root
        self._suspects: dict[str, str] = {}  # what was blocked while the agent went on, with the advice
        super().__init__(handover._replace(root=project))
        self._stop_ignoring_recorded_signal()
        if (rules := self.plan.policy) and not rules.fork:
            self.context.note(_LIMITED_VERDICT_NOTE)

    def _start_own_recording(self, handover: Handover) -> RecordedProcess:
        handover = handover._replace(root=self._real_project)
        return ProxiedProcess(handover, self._command, first_placeholder=self.plan.first_placeholder)

    def address_variables(self) -> list[str]:
        """Return the variables that the recording pointed at the proxy.

        The replay sets them for the command, so an untrusted trace may name only known ones.
        """
        variables = [
            key
            for span in of_kind(self.plan.host, DataKind.READS)
            for _, kind, key, _, _ in json_attribute(span, names.READS, [])
            if kind == ReadKind.VARIABLE and key not in routes.KEY_VARIABLES
        ]
        if not self.plan.trusted and (unknown := set(variables) - set(routes.known_variables())):
            self.stop(
                f"The run was recorded elsewhere, with the model's address in {min(unknown)}. "
                "If that is right, name it in AGENT_REPLAY_PROXY_VARIABLES."
            )
        return variables

    def recorded_ports(self, attribute: str) -> set[int]:
        """Return the ports that the recording's spans have in an attribute."""
        values = (span.attributes.get(attribute) for span in self.plan.host)
        return {value for value in values if isinstance(value, int)}

    def block(self, action: str, advice: str) -> None:
        """End the replay, because the agent tried to do something that the recording cannot answer."""
        self.acquit(action)
        self.top.refuse(action, advice)

    def suspect(self, action: str, advice: str) -> None:
        """Let the agent go on after something was blocked. The replay diverges when it ends."""
        self._suspects.setdefault(action, advice)

    def acquit(self, action: str) -> None:
        self._suspects.pop(action, None)

    def _send_recorded_signal(self, number: int) -> None:
        """Signal every descendant, since a shell does not pass a signal on to a program that it waits for."""
        self.context.note(
            f"{signal_name(number)} ended the recording after its last step, and so the replay too."
        )
        process_tree.send(process_tree.descendants(os.getpid()), number)

    def finish(self, stop_serving: Callable[[], None]) -> None:
        """Finish the replay, once the agent has exited."""
        for action, advice in self._suspects.copy().items():
            self.block(action, advice)
        # Stopping the server judges the requests that are still open. After the signal, those do not count.
        if not self._was_interrupted:
            stop_serving()
        # Another thread may have killed the agent at a divergence. Then this blocks until that one exits.
        self._exit_lock.acquire()
        process_tree.end_descendants(os.getpid())
        self.process.finish()

    def exit(self, code: int = 0) -> NoReturn:
        """Kill the agent too, which must not run on with nothing to answer it."""
        with self._exit_lock:
            process_tree.end_descendants(os.getpid())
            for action, advice in islice(self._suspects.copy().items(), _MAX_BLOCKED_NOTES):
                self.context.note(f"The agent was not allowed to {action}. {advice}")
            super().exit(code)
