"""The span that stands for a whole run. The launcher writes it, since only it sees every way to exit."""

import os
import signal
import time
from contextlib import suppress
from typing import Any

from .. import config
from ..record import resource
from ..record.commands import redact_command
from ..record.ids import new_span_id
from ..redact import Redactor
from ..wire import attributes as names
from ..wire import spool, store_key
from ..wire.handover import Handover
from ..wire.jsontext import printable
from .child import ChildExit


class RootSpan:
    def __init__(
        self,
        trace_id: str,
        agent: str,
        command: list[str],
        labels: dict[str, Any],
        *,
        scratch: str = "",
        failures_only: bool = False,
    ) -> None:
        home, redactor = config.home(), Redactor(config.redaction_patterns())
        store_key.key_of(home)  # a wrong key is refused before the agent starts
        redactor.learn_environment(os.environ)
        agent = printable(redactor.text(agent))
        self.handover = Handover(
            home, trace_id, new_span_id(), os.getcwd(), agent, failures_only, os.getpid(), scratch=scratch
        )
        self.writer = spool.SpoolWriter(spool.path_for(home, trace_id, replay=bool(scratch)))
        self._start_ns = time.time_ns()
        self._attributes = {
            names.KIND: "run",
            names.FORMAT: names.VERSION,
            names.COMMAND: list(map(printable, redact_command(redactor, command))),
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
        } | {
            name: printable(value) if isinstance(value, str) else value
            for name, value in labels.items()
            if value
        }
        described = resource.describe(agent, self.handover.root, redactor)
        self._resource = {printable(name): printable(value) for name, value in described.items()}

    def start(self) -> None:
        """Raises `OSError` if the store cannot be written."""
        if self.handover.failures_only:
            self.writer.mark_tentative()
        self.writer.write({"trace": self.handover.trace_id, "resource": self._resource})
        self._write(
            name=f"invoke_agent {self.handover.agent}", start=self._start_ns, attributes=self._attributes
        )

    def gap(self, sentence: str) -> None:
        now, attributes = time.time_ns(), {names.KIND: "note", names.GAP: sentence}
        with suppress(OSError):
            self._write(
                span=new_span_id(),
                parent=self.handover.parent,
                name="note",
                start=now,
                end=now,
                attributes=attributes,
            )

    def end(self, ended: ChildExit | None) -> None:
        """None for a run that we stopped, which has no ending of its own."""
        if ended is None:
            with suppress(OSError):
                self._write(end=time.time_ns(), attributes={names.ENDING_UNKNOWN: True})
            return
        attributes: dict[str, Any] = {"process.exit.code": ended.code}
        failure = {}
        if interruption := ended.killed_by or ended.received:
            attributes[names.SIGNAL] = int(interruption)
        if ended.code:
            attributes["error.type"] = "Signal" if ended.killed_by else "ExitCode"
            failure["error"] = (
                f"killed by {signal_name(ended.killed_by)}" if ended.killed_by else f"exit code {ended.code}"
            )
        with suppress(OSError):
            self._write(end=time.time_ns(), attributes=attributes, **failure)

    def settle(self, *, failed: bool) -> bool:
        """Keep the run or discard it, and say whether it was kept."""
        handover, keep = self.handover, failed or not spool.is_tentative(self.writer.path)
        with suppress(OSError):
            if keep:
                self.writer.keep()
            else:
                self.writer.discard(
                    handover.trace_id, handover.parent, handover.agent, self._start_ns, time.time_ns()
                )
        self.writer.close()
        return keep

    def _write(self, **fields: Any) -> None:
        self.writer.write({"trace": self.handover.trace_id, "span": self.handover.parent} | fields)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
