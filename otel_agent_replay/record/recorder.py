"""The session that records one run, and the calls that it hands to the hooks."""

import os
import sys
import traceback
import weakref
from array import array
from collections import deque
from functools import partial
from typing import Any, NamedTuple, Protocol

from ..config.limits import BODY_BYTES, NOTES_PER_RUN, READS_PER_RUN, WHOLE_BYTES
from ..hooks.ambient import held_variables
from ..hooks.buffers import ByteBuffer
from ..hooks.containment import contained
from ..hooks.lanes import lane
from ..hooks.patches import hide_our_frames
from ..hooks.session import Call, RunEntry, RunState, Scope, Session, is_unguarded, within
from ..hooks.tools import unseen_calls
from ..hooks.tools.state import is_data
from ..hooks.tools.stdout_log import printed_tail, watch_real_stdout
from ..hooks.written_files import Mask, WrittenFiles
from ..model.effect import Effect, End, Outcome, ReadKind
from ..model.kinds import Kind
from ..redact import Redactor
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import outcome_to_json
from ..wire.handover import VARIABLE, Handover
from ..wire.lossless_json import dumps
from ..wire.pieces import PieceParser, PieceWriter
from ..wire.spool.spills import SpillForm
from ..wire.values import Encoder
from ..wire.values.encode import safe_text
from . import budget, large_bodies, redaction, span_log, spill_buffers
from .chunks import BodyChunks
from .ids import new_trace_id
from .reads import ReadBuffer
from .span_log import OpenSpan

STRICT_EXIT_CODE = 70
"""The exit code of a process in which our own code failed while `AGENT_REPLAY_STRICT` was set."""

_APP_LABELS = ("session.id", "user.id", "enduser.id", "gen_ai.conversation.id")
_MAX_CHUNKS = BODY_BYTES // 64
_MAX_CAUSES = 100


class RecorderOwner(Protocol):
    """What a recorder needs from its process, which is a `RecordedProcess`."""

    handover: Handover
    strict: bool

    def snapshot_sources(self) -> None: ...

    def worker_attributes(self) -> dict[str, int]: ...

    def start_hosted_run(
        self, entry: RunEntry, labels: dict[str, Any], trace_id: str, *, failures_only: bool
    ) -> "Recorder": ...


class _EffectError(NamedTuple):
    """Identifies an exception that an effect raised, without keeping it or its frames alive."""

    identity: int
    error_type: type
    span_id: str


class _StrictMode:
    """A fault handler that ends the process if strict mode is on, and otherwise does nothing."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def fault(self, doing: str, error: Exception) -> None:
        if self._enabled:
            traceback.print_exception(error, file=sys.stderr)
            sys.stderr.flush()
            os._exit(STRICT_EXIT_CODE)


def _has_more_of(placeholders: list[str], whole: Any, part: Any) -> bool:
    """True if any of the placeholders is in a request more often than in its new part."""
    whole_text, part_text = dumps(whole), dumps(part)
    return any(whole_text.count(each) > part_text.count(each) for each in placeholders)


class Recorder(Session):
    """A session that lets every effect happen, and writes it as a span.

    No method raises into the agent: a fault in our own code becomes a gap in the run.
    """

    is_live = True
    shares_files = False  # other runs of its process may write to the same files

    def __init__(self, process: RecorderOwner, log: span_log.SpanLog, redactor: Redactor) -> None:
        self.process, self.log, self.redactor = process, log, redactor
        self.trace_id, self.root = log.trace_id, process.handover.root
        self.state, self.ended = RunState(), False
        self.scope_id = ""  # the span that effects outside any tool go under
        self.raised_errors: deque[_EffectError] = deque(maxlen=64)
        self.declared_failure = False  # the run was marked as failed without an exception, as by `fail()`
        self._strict_mode = _StrictMode(enabled=process.strict)
        self._pieces = PieceWriter()
        self._secrets_checked = 0  # how many of the removed secrets were looked for in a conversation
        self._last_conversation: tuple[str, Any] | None = None  # the latest model call's span and body
        self._remembered_bytes = 0  # of the requests that `_pieces` and the parser may still hold
        self._reads = ReadBuffer(weakref.proxy(self))  # with no cycle, a run is freed as soon as it ends
        self._reads_left = READS_PER_RUN
        self._noted: set[str] = set()
        self._rules_noted = 0
        self.state.output.redact, self.state.output.folders = redactor.text, [self.root]
        self.state.output.starts_late = not process.handover.parent  # there is no launcher

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        watch_real_stdout()
        with contained(self, "recording a request"), within(None), span_log.lock:
            if not (effect.background or effect.kind.traits.is_folded):
                self.on_step()
            self.process.snapshot_sources()
            self.flush()
            self._note_app_trace()
            if self.state.written_files and (self.shares_files or effect.kind == Kind.PROCESS):
                self.state.written_files.read_closed(self._mask(), only_cheap=effect.kind != Kind.PROCESS)
            return RecordedCall(self, self._start_span(scope, effect, start_ns or 0), effect.kind)
        return Call()

    def on_step(self) -> None:
        """Do nothing. A subclass whose run is kept only if it takes a step learns here that it has."""

    def _start_span(self, scope: Scope, effect: Effect, start_ns: int) -> OpenSpan:
        """Redact an effect and write the start of its span."""
        request: dict[str, Any] = dict(effect.request)
        shared: dict[str, Any] = {}
        # A model call repeats the conversation so far, so write only the new part and refer to the rest.
        if (document := request.pop("json", None)) is not None:
            new, shared = self._pieces.split(document)
            request["json"] = new
        held_variables.notice(self, request)
        if isinstance(upload := request.get("body"), spill_buffers.SpillingBytes):
            request = self.redactor.value(request | {"body": None})
            request["body"] = upload.stored(SpillForm.SEARCHABLE)
        elif effect.kind == Kind.HTTP and isinstance(upload, bytes):
            del request["body"]
            large_bodies.notice_variables(self, upload)
            request = self.redactor.value(request) | large_bodies.stored_request(self, upload)
        else:
            request = self.redactor.value(request)
        if effect.kind == Kind.MODEL and len(self.redactor.removed) > self._secrets_checked:
            secrets = list(self.redactor.removed)[self._secrets_checked :]
            self._secrets_checked += len(secrets)
            # If earlier messages hold a new secret, write them again. The store compares the two copies.
            if shared and _has_more_of(secrets, whole := self.redactor.value(document), request["json"]):
                request["json"], shared, self._pieces = whole, {}, PieceWriter()
        name, request_json = self.redactor.text(effect.name), dumps(request)
        attributes = redaction.attributes(self.redactor, effect.attributes) | {
            names.KIND: effect.kind,
            names.NAME: name,
            names.REQUEST: request_json,
            names.SHARED: dumps(shared) if shared else None,
            names.DETAILS: dumps(self.redactor.value(effect.details)) if effect.details else None,
            names.LANE: lane().name or None,
            names.RETRY_OF: effect.retry_of,
            names.BACKGROUND: effect.background or None,
        }
        attributes |= self.process.worker_attributes()
        if effect.site:
            file, line, function = effect.site
            attributes |= {"code.file.path": file, "code.line.number": line, "code.function.name": function}
        operation = effect.attributes.get(
            "gen_ai.operation.name", "" if effect.kind == Kind.HTTP else effect.kind
        )
        parent = scope.parent.span_id if scope.parent and scope.parent.span_id else self.scope_id
        client = effect.kind.traits.is_client
        span = self.log.start(
            f"{operation} {name}".strip(), parent, attributes, client=client, time_ns=start_ns
        )
        # A later request may refer to this one only if it reached the disk.
        if document is not None and self.log.write_error is None:
            self._pieces.written(span.span_id, document)
            if effect.kind == Kind.MODEL:
                self._last_conversation = span.span_id, document
            self._remembered_bytes += len(request_json)
            budget.remembered.charge(self, len(request_json))
        return span

    def buffer(self) -> ByteBuffer:
        return spill_buffers.SpillingBytes(weakref.proxy(self), has_fingerprint=True)

    def start_writing(self) -> None:
        """Do nothing. A subclass whose log is held in memory learns here that memory is short."""

    def payload(self, value: Any) -> Any:
        """Return redacted JSON data. Large bytes and buffers at its top level are written ahead of it."""
        value = spill_buffers.buffered(self, value, over=WHOLE_BYTES)
        return spill_buffers.redacted(value, partial(redaction.payload, self.redactor))

    def record_read(self, scope: Scope, kind: ReadKind, key: str, value: Any) -> None:
        if self._reads_left > 0:
            self._reads_left -= 1
            parent_id = scope.parent.span_id if scope.parent else self.scope_id
            with span_log.lock:
                self._reads.add((parent_id, kind, key, lane().name), value)
        elif self.takes_reads:
            self.takes_reads = False
            self.gap(
                f"After {READS_PER_RUN:,} reads of the clock, random numbers and files, later ones were not "
                "recorded. Move the busy loop into a @tool function, or use capture() around each job."
            )

    def flush(self) -> None:
        """Write the reads that have gathered since the last effect, and note any new loss of data."""
        if not self.log.is_held and (rows := self._reads.take_rows()):
            self.log.instant(
                DataKind.READS, self.scope_id, {names.READS: dumps(rows)} | self.process.worker_attributes()
            )
        self._note_losses()

    def _note_losses(self) -> None:
        """Note which redaction rules have removed something, and any failure to write to the spool."""
        if len(self.redactor.rules) != self._rules_noted:
            self._rules_noted = len(self.redactor.rules)
            self.log.instant(
                DataKind.NOTE, self.scope_id, {names.REDACTED: tuple(sorted(self.redactor.rules))}
            )
        if (write_error := self.log.write_error) is not None:
            self.log.write_error = None  # set again if this fails too
            sentence = (
                f"Part of this run could not be written ({write_error.strerror or write_error}). "
                "Free some space and record again."
            )
            self.log.instant(DataKind.NOTE, self.scope_id, {names.GAP: sentence, names.BLOCKS_REPLAY: True})

    def drop_reads(self) -> None:
        self._reads.clear()

    def held_bytes(self) -> int:
        return self._remembered_bytes

    def free_memory(self) -> None:
        """Forget the earlier requests, so that the next is written whole."""
        self._pieces, self.state.parser, self._remembered_bytes = PieceWriter(), PieceParser(), 0
        self._last_conversation = None

    def reset_after_fork(self) -> None:
        """In a forked child, drop the buffered reads and open effects, which the parent writes itself."""
        self.drop_reads()
        self.state.unfinished.clear()
        self.state.written_files = WrittenFiles()

    def note(self, attributes: dict[str, Any]) -> None:
        # A fault here must not become a gap, because a gap is itself written as a note.
        with contained(self._strict_mode, "writing a note"), within(None), span_log.lock:
            self.declared_failure |= names.FAILURE in attributes
            essential = (
                names.RERUN in attributes
                or names.FAILURE in attributes
                or attributes.get(names.BLOCKS_REPLAY)
            )
            text = repr(attributes)
            if text not in self._noted and (essential or len(self._noted) < NOTES_PER_RUN):
                self._noted.add(text)
                self.log.instant(
                    DataKind.NOTE, self.scope_id, redaction.attributes(self.redactor, attributes)
                )

    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None:
        self.note({names.GAP: sentence, names.BLOCKS_REPLAY: blocks_replay or None})

    def fault(self, doing: str, error: Exception) -> None:
        self._strict_mode.fault(doing, error)
        self.gap(
            f"agent-replay failed while {doing} ({type(error).__name__}), so that part is missing. "
            "Set AGENT_REPLAY_STRICT=1 to see the traceback, and please report it."
        )

    def learn_secret(self, name: str, value: str) -> None:
        self.redactor.learn_header(name, value)

    def is_free_of_secrets(self, content: bytes) -> bool:
        return self.redactor.child().data(content) == content

    def enter(self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None) -> Session:
        return self.start_hosted_run(entry, labels, new_trace_id(), failures_only=failures_only)

    def start_hosted_run(
        self, entry: RunEntry, labels: dict[str, Any], trace_id: str, *, failures_only: bool | None
    ) -> "Recorder":
        """Start the run of one request or job under `trace_id`, and return its recorder."""
        failures_only = failures_only or self.process.handover.failures_only
        watch_real_stdout()
        return self.process.start_hosted_run(entry, labels, trace_id, failures_only=failures_only)

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        """Do nothing, because a process's own run ends when the process does."""

    def close(
        self,
        span: OpenSpan,
        error: BaseException | None,
        attributes: dict[str, Any],
        *,
        failure: str | None = None,
    ) -> None:
        """End the open effects, then the span that stands for the whole run or process.

        `failure` is the message for a run that failed without an exception.
        """
        if error is not None:
            held_variables.notice(self, safe_text(error))
        elif failure is None and self.state.pending:
            with contained(self, "looking for tools that ran unseen"):
                unseen_calls.report(self)
        for finish in list(self.state.unfinished.values()):
            finish()
        events = []
        attributes = attributes | self.output_attributes() | self.file_attributes()
        if error is not None:
            hide_our_frames(error)
            events.append(("exception", event := redaction.exception(self.redactor, error)))
            attributes = attributes | {
                "error.type": event["exception.type"],
                names.FAILED_AT: self._raised_by(error),
            }
            failure = event["exception.message"]
        self._redact_last_conversation()
        self.flush()
        self.log.end(span, attributes, error=failure, events=events)

    def output_attributes(self) -> dict[str, Any]:
        """Return the attributes that say what the run has printed."""
        printed = printed_tail(self.state)
        with within(None):
            output = dumps(self.state.output.summary(printed))
            return {names.PRINTED: self.redactor.text(printed) or None, names.OUTPUT: output}

    def file_attributes(self) -> dict[str, Any]:
        """Return the attribute that says what the run has done to files."""
        with contained(self, "reading back the written files"):
            is_replay = bool(self.process.handover.scratch)
            return {names.FILES: dumps(self.state.written_files.summary(self._mask(), with_text=is_replay))}
        return {}

    def _mask(self) -> Mask:
        return Mask(self.redactor.child().data, self.root, self.state.output.folders)

    def _redact_last_conversation(self) -> None:
        """Write the last model call's body again, if a later step gave away a secret that it holds."""
        if self._last_conversation and (secrets := list(self.redactor.removed)[self._secrets_checked :]):
            span_id, document = self._last_conversation
            if _has_more_of(secrets, clean := self.redactor.value(document), None):
                self.log.instant(DataKind.NOTE, self.scope_id, {names.REDACTED_BODY: dumps([span_id, clean])})

    def _raised_by(self, error: BaseException) -> str | None:
        """Return the span id of the innermost effect that raised this error or one of its causes."""
        chain = [error]
        for exception in chain:  # the list grows as causes are found
            for raised in self.raised_errors:
                if raised.identity == id(exception) and raised.error_type is type(exception):
                    return raised.span_id
            causes = [exception.__cause__ or exception.__context__]
            if isinstance(exception, BaseExceptionGroup):
                causes += exception.exceptions
            if len(chain) < _MAX_CAUSES:
                chain += [cause for cause in causes if cause is not None]
        return None

    def _note_app_trace(self) -> None:
        """Note the trace id and labels of the app's own tracing, since people look runs up by those."""
        # An app that has not imported these modules has no span and no baggage, and may not install them.
        trace, baggage = sys.modules.get("opentelemetry.trace"), sys.modules.get("opentelemetry.baggage")
        span = trace.get_current_span() if trace and hasattr(trace, "get_current_span") else None
        if span is not None and span.get_span_context().is_valid:
            self.note({names.ALIAS: f"{span.get_span_context().trace_id:032x}"})
        app_attributes = dict(baggage.get_all()) if baggage and hasattr(baggage, "get_all") else {}
        # Only the SDK's spans have `attributes`. The API's placeholder spans do not.
        app_attributes.update(getattr(span, "attributes", None) or {})
        if labels := {name: str(app_attributes[name]) for name in _APP_LABELS if name in app_attributes}:
            self.note(labels)


class RecordedCall(Call):
    """An effect in progress, whose outcome is written when it finishes."""

    def __init__(self, recorder: Recorder, span: OpenSpan, kind: Kind) -> None:
        super().__init__()
        self.span_id = span.span_id
        self._recorder, self._span, self._kind = recorder, span, kind
        self._start_ns = span.start_ns
        self._outcome: Outcome | None = Outcome()  # None once it has finished
        self._chunks: BodyChunks | spill_buffers.SpillingItems | None = None
        self._times = array("q")

    def opened(self, value: Any) -> None:
        if self._outcome is not None:
            self._outcome.value = value
            self._times.append((span_log.now() - self._start_ns) // 1000)

    def chunk(self, item: Any) -> None:
        outcome, recorder = self._outcome, self._recorder
        if outcome is None:
            return
        if len(self._times) <= _MAX_CHUNKS:
            if self._chunks is None:
                self._chunks = (
                    BodyChunks(recorder, item, is_model=self._kind == Kind.MODEL)
                    if isinstance(item, bytes)
                    else spill_buffers.SpillingItems(recorder)
                )
            self._times.append((span_log.now() - self._start_ns) // 1000)
            self._chunks.add(item)
        elif outcome.end != End.LOST:
            outcome.end = End.LOST
            sentence = f"A stream of more than {_MAX_CHUNKS:,} pieces passed through unrecorded."
            recorder.gap(sentence, blocks_replay=True)

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: End = End.COMPLETE,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        outcome, self._outcome = self._outcome, None
        if outcome is None:
            return
        self.has_finished = True
        end_ns, recorder = span_log.now(), self._recorder
        with contained(recorder, "recording an outcome"), within(None), span_log.lock:
            redactor = recorder.redactor
            outcome.value = recorder.payload(outcome.value if value is None else value)
            outcome.end = End.LOST if outcome.end == End.LOST else end
            outcome.times = list(self._times)
            stored_chunks = self._take_chunks(outcome.end, attributes or {})
            clean = redaction.attributes(redactor, attributes or {})
            message, events = clean.pop("error.message", ""), []
            if error is not None:
                hide_our_frames(error)
                tagged = error.tagged if isinstance(error, redaction.ForeignError) else None
                outcome.error = redactor.value(tagged or Encoder(is_data).encode(error))
                events.append(("exception", event := redaction.exception(redactor, error)))
                clean["error.type"], message = event["exception.type"], event["exception.message"]
                recorder.raised_errors.append(_EffectError(id(error), type(error), self.span_id))
            clean[names.OUTCOME] = dumps(outcome_to_json(outcome) | stored_chunks)
            recorder.flush()
            failure = message if "error.type" in clean else None
            recorder.log.end(self._span, clean, error=failure, events=events, time_ns=end_ns)

    def _take_chunks(self, end: End, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return the members of the outcome that hold the stream, redacted."""
        chunks, self._chunks = self._chunks, None
        if chunks is None:
            return {}
        if end == End.LOST:
            chunks.discard()
            return {}
        return chunks.stored(attributes) if isinstance(chunks, BodyChunks) else {"items": chunks.stored()}

    def child_environment(self) -> dict[str, str]:
        if is_unguarded():  # the child of a tool that runs for real is no part of the replay
            return {VARIABLE: ""}
        handover = self._recorder.process.handover
        return handover._replace(trace_id=self._recorder.trace_id, parent=self.span_id, pid=0).variables()
