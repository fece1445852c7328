"""The span that stands for a whole run.

The launcher writes it, because only the launcher sees every way in which the agent can exit.
"""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .. import config
from ..record import resource
from ..record.commands import redact_command
from ..record.ids import new_span_id
from ..redact import Redactor
from ..wire import attributes as names
from ..wire import spool, store_key
from ..wire.attributes import DataKind
from ..wire.handover import Handover
from ..wire.lossless_json import escape_surrogates
from ..wire.spool.lines import SpanRecord
from .child import ChildExit


class RootSpan:
    """Writes a run's root span to its spool file. `handover` tells the agent's processes about the run."""

    def __init__(
        self,
        trace_id: str,
        agent: str,
        command: list[str],
        labels: dict[str, Any],
        *,
        scratch: str = "",
        failures_only: bool = False,
        home: str | None = None,
        folder: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Prepare the span, and write nothing yet.

        `labels` are further attributes, of which empty ones are left out. `scratch` is the working folder
        of a replay, and empty for a recording. `home` is the store, and `folder` and `environment` are the
        agent's. Each of those three defaults to this process's own.
        """
        home = config.home() if home is None else home
        folder = os.getcwd() if folder is None else folder
        redactor = Redactor(config.redaction_patterns())
        store_key.key_of(home)  # refuses a wrong key before the agent starts
        redactor.learn_environment(os.environ if environment is None else environment)
        agent = escape_surrogates(redactor.text(agent))
        self.handover = Handover(
            home, trace_id, new_span_id(), folder, agent, failures_only, os.getpid(), scratch=scratch
        )
        self.writer = spool.SpoolWriter(spool.path_for(home, trace_id, replay=bool(scratch)))
        self._start_ns = time.time_ns()
        self._attributes: dict[str, Any] = {
            names.KIND: DataKind.RUN,
            names.FORMAT: names.VERSION,
            names.COMMAND: list(map(escape_surrogates, redact_command(redactor, command))),
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
        }
        for name, value in labels.items():
            if value:
                self._attributes[name] = escape_surrogates(value) if isinstance(value, str) else value
        described = resource.describe(agent, self.handover.root, redactor)
        self._resource = {
            escape_surrogates(name): escape_surrogates(value) for name, value in described.items()
        }

    def start(self) -> None:
        """Write the resource and the start of the span. Raises `OSError` if the store cannot be written."""
        if self.handover.failures_only:
            self.writer.mark_tentative()
        self.writer.write({"trace": self.handover.trace_id, "resource": self._resource})
        record = self._new_record()
        record["name"] = f"invoke_agent {self.handover.agent}"
        record["start"] = self._start_ns
        record["attributes"] = self._attributes
        self.writer.write(record)

    def add_gap(self, sentence: str) -> None:
        """Add a note to the run that says what its recording lacks."""
        now = time.time_ns()
        note: SpanRecord = {
            "trace": self.handover.trace_id,
            "span": new_span_id(),
            "parent": self.handover.parent,
            "name": "note",
            "start": now,
            "end": now,
            "attributes": {names.KIND: DataKind.NOTE, names.GAP: sentence},
        }
        with suppress(OSError):
            self.writer.write(note)

    def end(self, child_exit: ChildExit | None) -> None:
        """Write how the agent exited. Pass None if we stopped it, so that it has no ending of its own."""
        record = self._new_record()
        record["end"] = time.time_ns()
        attributes = record["attributes"] = {}
        if child_exit is None:
            attributes[names.ENDING_UNKNOWN] = True
        else:
            attributes["process.exit.code"] = child_exit.code
            if signal_number := child_exit.killed_by or child_exit.received:
                attributes[names.SIGNAL] = int(signal_number)
            if child_exit.code and child_exit.killed_by:
                attributes["error.type"] = "Signal"
                record["error"] = f"killed by {signal_name(child_exit.killed_by)}"
            elif child_exit.code:
                attributes["error.type"] = "ExitCode"
                record["error"] = f"exit code {child_exit.code}"
        with suppress(OSError):
            self.writer.write(record)

    def keep_or_discard(self, *, failed: bool) -> bool:
        """Close the file, and discard the run if it is tentative and did not fail. True if it was kept."""
        handover = self.handover
        keep = failed or not spool.is_tentative(self.writer.path)
        with suppress(OSError):
            if keep:
                self.writer.keep()
            else:
                self.writer.discard(
                    handover.trace_id, handover.parent, handover.agent, self._start_ns, time.time_ns()
                )
        self.writer.close()
        return keep

    def _new_record(self) -> SpanRecord:
        # The handover's `parent` is the id of this span, which is the parent of the agent's own spans.
        return {"trace": self.handover.trace_id, "span": self.handover.parent}


def signal_name(number: int) -> str:
    """Return a name such as "SIGKILL", or the number if the signal has no name."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
