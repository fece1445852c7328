"""The session of one run that is being recorded."""

import os
import sys
import traceback
from collections import deque
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import Span

from ..config.limits import NOTES_PER_RUN, READS_PER_RUN
from ..hooks.lanes import lane
from ..hooks.patches import hide
from ..hooks.session import Call, RunEntry, RunState, Scope, Session, contained, within
from ..hooks.tools.stdout_log import printed_tail
from ..model.effect import Effect
from ..redact import Redactor
from ..wire import attributes as names
from ..wire import spool
from ..wire.jsontext import dumps
from ..wire.pieces import PieceWriter
from . import redaction, span_log
from .call import RecordedCall
from .ids import new_trace_id

if TYPE_CHECKING:
    from .process import RecordedProcess

_APP_LABELS = ("session.id", "user.id", "enduser.id", "gen_ai.conversation.id")


class Recorder(Session):
    """No method raises: a fault becomes a gap in the run."""

    live = True

    def __init__(self, process: "RecordedProcess", log: span_log.SpanLog, redactor: Redactor) -> None:
        self.process, self.log, self.redactor = process, log, redactor
        self.trace_id, self.root = log.trace_id, process.handover.root
        self.state, self.ended = RunState(), False
        self.scope_id = ""  # the span that effects outside any tool go under
        self.failures: deque[tuple[int, type, str]] = deque(maxlen=64)
        self.declared_failure = False
        self._pieces = PieceWriter()
        self._reads: dict[tuple[str, str, str, str], list[Any]] = {}
        self._reads_left = READS_PER_RUN
        self._noted: set[str] = set()
        self._rules_noted = 0

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        with contained(self, "recording a request"), within(None), span_log.lock:
            if not effect.background:
                self.on_step()
            self.process.snapshot_sources()
            self.flush()
            self._note_the_apps_trace()
            return RecordedCall(self, self._start(scope, effect, start_ns or 0))
        return Call()

    def on_step(self) -> None:
        """A run that is kept only if it takes a step learns here that it has."""

    def _start(self, scope: Scope, effect: Effect, start_ns: int) -> Span:
        request, shared = dict(effect.request), dict[str, Any]()
        if (document := request.pop("json", None)) is not None:
            new, shared = self._pieces.split(document)
            request["json"] = new
        request = self.redactor.value(request)
        name = self.redactor.text(effect.name)
        attributes = redaction.attributes(self.redactor, effect.attributes) | {
            names.KIND: effect.kind,
            names.NAME: name,
            names.REQUEST: dumps(request),
            names.SHARED: dumps(shared) if shared else None,
            names.DETAILS: dumps(self.redactor.value(effect.details)) if effect.details else None,
            names.LANE: lane().name or None,
            names.RETRY_OF: effect.retry_of,
            names.BACKGROUND: effect.background or None,
        }
        attributes |= self.process.as_worker()
        if effect.site:
            file, line, function = effect.site
            attributes |= {"code.file.path": file, "code.line.number": line, "code.function.name": function}
        operation = effect.attributes.get(
            "gen_ai.operation.name", "" if effect.kind == "http" else effect.kind
        )
        parent = scope.parent.span_id if scope.parent and scope.parent.span_id else self.scope_id
        client = effect.kind in ("model", "http", "mcp", "connection")
        span = self.log.start(
            f"{operation} {name}".strip(), parent, attributes, client=client, time_ns=start_ns
        )
        if document is not None and self.log.lost is None:
            self._pieces.written(span_log.span_id(span), document)
        return span

    def remember(self, scope: Scope, kind: str, key: str, value: Any) -> None:
        if self._reads_left > 0:
            self._reads_left -= 1
            where = scope.parent.span_id if scope.parent else self.scope_id
            with span_log.lock:
                self._reads.setdefault((where, kind, key, lane().name), []).append(value)
        elif self._reads_left == 0:
            self._reads_left = -1
            self.gap(
                f"After {READS_PER_RUN:,} reads of the clock, random numbers and files, later ones were not "
                "recorded. Move the busy loop into a @tool function, or use capture() around each job."
            )

    def flush(self) -> None:
        """Write what has gathered since the last effect."""
        if self._reads and not self.log.is_held:
            reads, self._reads = self._reads, {}
            # Variables come first, so that a secret among them is known when it appears elsewhere.
            rows = [
                [where, kind, self.redactor.text(key), name, redaction.read(self.redactor, kind, key, values)]
                for (where, kind, key, name), values in sorted(
                    reads.items(), key=lambda item: item[0][1] != "variable"
                )
            ]
            self.log.instant("reads", self.scope_id, {names.READS: dumps(rows)} | self.process.as_worker())
        self.note_losses()

    def note_losses(self) -> None:
        if len(self.redactor.rules) != self._rules_noted:
            self._rules_noted = len(self.redactor.rules)
            self.log.instant("note", self.scope_id, {names.REDACTED: tuple(sorted(self.redactor.rules))})
        if (lost := self.log.lost) is not None:
            self.log.lost = None  # set again if this fails too
            sentence = (
                f"Part of this run could not be written ({lost.strerror or lost}). "
                "Free some space and record again."
            )
            self.log.instant("note", self.scope_id, {names.GAP: sentence, names.BLOCKS_REPLAY: True})

    def forget_parents_work(self) -> None:
        """In a forked child: the parent writes these itself."""
        self._reads = {}
        self.state.unfinished.clear()

    def note(self, attributes: dict[str, Any]) -> None:
        with contained(self, "writing a note"), within(None), span_log.lock:
            self.declared_failure |= names.FAILURE in attributes
            essential = (
                names.RERUN in attributes
                or names.FAILURE in attributes
                or attributes.get(names.BLOCKS_REPLAY)
            )
            if (text := repr(attributes)) not in self._noted and (
                essential or len(self._noted) < NOTES_PER_RUN
            ):
                self._noted.add(text)
                self.log.instant("note", self.scope_id, redaction.attributes(self.redactor, attributes))

    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None:
        self.note({names.GAP: sentence, names.BLOCKS_REPLAY: blocks_replay or None})

    def fault(self, doing: str, error: Exception) -> None:
        if self.process.strict:
            traceback.print_exception(error, file=sys.stderr)
            sys.stderr.flush()
            os._exit(70)
        if doing != "writing a note":
            self.gap(
                f"agent-replay failed while {doing} ({type(error).__name__}), so that part is missing. "
                "Set AGENT_REPLAY_STRICT=1 to see the traceback, and please report it."
            )

    def learn_header(self, name: str, value: str) -> None:
        self.redactor.learn_header(name, value)

    def is_free_of_secrets(self, content: bytes) -> bool:
        return self.redactor.child().data(content) == content

    def enter(self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None) -> Session:
        return self.host(entry, labels, new_trace_id(), failures_only=failures_only)

    def host(
        self, entry: RunEntry, labels: dict[str, Any], trace_id: str, *, failures_only: bool | None
    ) -> "Recorder":
        from .hosted import HostedRecorder

        handover = self.process.handover
        log = span_log.SpanLog(
            trace_id, spool.path_for(handover.home, trace_id, replay=bool(handover.scratch)), held=True
        )
        only = handover.failures_only if failures_only is None else failures_only or handover.failures_only
        return HostedRecorder(self.process, log, entry, labels, failures_only=only)

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        """A process's run ends with the process."""

    def close(
        self, span: Span, error: BaseException | None, attributes: dict[str, Any], failure: str | None = None
    ) -> None:
        """End the span that stands for the whole run or process."""
        for finish in list(self.state.unfinished.values()):
            finish()
        events = []
        attributes = attributes | {names.PRINTED: self.redactor.text(printed_tail(self.state)) or None}
        if error is not None:
            hide(error)
            events.append(("exception", event := redaction.exception(self.redactor, error)))
            attributes = attributes | {
                "error.type": event["exception.type"],
                names.FAILED_AT: self._raised_by(error),
            }
            failure = event["exception.message"]
        self.flush()
        self.log.end(span, attributes, failure, events)

    def _raised_by(self, error: BaseException) -> str | None:
        """The innermost effect that raised this error, or one of its causes."""
        waiting = [error]
        for link in waiting:
            for identity, kind, span_id in self.failures:
                if (identity, kind) == (id(link), type(link)):
                    return span_id
            causes = [
                link.__cause__ or link.__context__,
                *(link.exceptions if isinstance(link, BaseExceptionGroup) else ()),
            ]
            waiting += [cause for cause in causes if cause is not None and len(waiting) < 100]
        return None

    def _note_the_apps_trace(self) -> None:
        """People will look a run up by the ids that their own tracing shows."""
        span = trace.get_current_span()
        if span.get_span_context().is_valid:
            self.note({names.ALIAS: f"{span.get_span_context().trace_id:032x}"})
        known = {**baggage.get_all(), **(getattr(span, "attributes", None) or {})}
        if labels := {name: str(known[name]) for name in _APP_LABELS if name in known}:
            self.note(labels)
