"""The usual recording and replay, for an agent that is a child of this process."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ...record.commands import redact_command
from ...record.process import RecordedProcess
from ...replay.session import ReplayProcess
from ...wire import attributes as names
from ...wire.effects import json_attribute, of_kind
from ...wire.handover import Handover
from ..root_span import signal_name
from . import LANGUAGE, process_tree, routes
from .fingerprint import fingerprint

_UNSEEN = "Through the proxy, only the agent's model calls and its exit code are judged."


class ProxiedProcess(RecordedProcess):
    language = LANGUAGE

    def __init__(self, handover: Handover, command: list[str], first_placeholder: int = 1) -> None:
        self._agent, self.fingerprint = command, fingerprint(command)
        super().__init__(handover, first_placeholder=first_placeholder)

    def _describe(self) -> dict[str, Any]:
        argv = redact_command(self.recorder.redactor, self._agent)
        where = {"platform": sys.platform, "cwd": os.getcwd(), "root": self.handover.root}
        return {"argv": argv, "executable": argv[0], "fingerprint": self.fingerprint} | where

    def snapshot_sources(self) -> None:
        """Those of this process are not the agent's."""


class ProxiedReplay(ReplayProcess):
    process: ProxiedProcess

    def __init__(self, handover: Handover, command: list[str]) -> None:
        self._command = command
        super().__init__(handover)
        self._heed_the_signal()
        if (policy := self.plan.policy) and not policy.fork:
            self.note(_UNSEEN)
            recorded = json_attribute(of_kind(self.plan.host, "interpreter")[0], names.CONTEXT, {})
            if recorded.get("fingerprint") != self.process.fingerprint:
                self.report.add("fresh", "code")

    def _start_process(self, handover: Handover) -> RecordedProcess:
        return ProxiedProcess(handover, self._command, self.plan.first_placeholder)

    def variables(self) -> list[str]:
        """Those that the recording led through the proxy. A trace from elsewhere may not name just any."""
        rows = (
            row for span in of_kind(self.plan.host, "reads") for row in json_attribute(span, names.READS, [])
        )
        found = [key for _, kind, key, _, _ in rows if kind == "variable" and key not in routes.KEYS]
        if not self.plan.trusted and (unknown := set(found) - set(routes.known_variables())):
            self.stop(
                f"The run was recorded elsewhere, with the model's address in {min(unknown)}. "
                "If that is right, name it in AGENT_REPLAY_PROXY_VARIABLES."
            )
        return found

    def interrupt_if_due(self) -> bool:
        """A shell does not pass a signal on to the program that it waits for."""
        if due := self._is_interruption_due():
            self._interrupted, number = True, self.plan.signal or 0
            self.note(
                f"{signal_name(number)} ended the recording after its last step, and so the replay too."
            )
            process_tree.send(process_tree.descendants(os.getpid()), number)
        return due

    def finish(self, stop_serving: Callable[[], None]) -> None:
        """The agent has ended. What it asked for after it was interrupted is no divergence."""
        if not self._interrupted:
            stop_serving()
        self._leaving.acquire()  # another thread may have ended it, and be about to end this process
        self.process.finish()

    def leave(self, code: int = 0) -> NoReturn:
        """The agent must not go on with nothing beneath it."""
        with self._leaving:
            process_tree.end_descendants(os.getpid())
            super().leave(code)
