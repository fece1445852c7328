"""Answers the messages of one Node process, which js/src/core/replay sends."""

import math
import os
import signal
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ... import config, providers
from ...hooks.containment import contained
from ...hooks.http import model_call
from ...hooks.lanes import Lane, in_lane
from ...hooks.session import MISSING, Call, ReturnType, RunEntry, Scope, ToolFrame, within
from ...hooks.tools.stubbed_tool import HasStub
from ...model.effect import Effect, End, EntryKind, ReadKind, Site
from ...model.kinds import Kind
from ...model.requests import AnswerSource, Details, HttpDetails
from ...model.verdict import Divergence, DivergenceReason
from ...record.redaction import ForeignError
from ...wire import attributes as names
from ...wire import spool
from ...wire.file_changes import FileVerb
from ...wire.handover import Handover
from ...wire.lossless_json import dumps
from ..answers import MatchedCall, ParkedCall, RecordedAnswer
from ..overlay import Overlay
from ..plan import Plan
from ..replayer import BLOCKED_SUMMARY, FAULT_MESSAGE, Replayer
from ..report import ReportEvent, ReportFile
from .channel import Channel, unpacked
from .files import NodeFiles
from .probes import NodeProbes
from .session import MustWait, NodeReplay

_QUIET_SECONDS = 2.0
_SERVER = ("server.address", "server.port")
_NO_ANNOTATION = ReturnType(Any, {}, "", 0)


def serve(channel: Channel, scratch: str) -> None:
    """Answer a Node process or worker thread until it ends. Its first message says which it is."""
    messages = channel.messages()
    if (greeting := next(messages, None)) is None:
        return
    agent = greeting.arguments
    if greeting.method == "thread":
        _serve_worker_thread(channel, scratch, agent["pid"])
        return
    os.environ.clear()
    os.environ.update(agent["environment"])
    handover = Handover(**agent["handover"])
    replay = NodeReplay(channel, handover, agent_pid=agent["pid"], description=agent["context"])
    helper = NodeHelper(replay)
    channel.send(value=helper.settings())
    for message in messages:
        replay.agent_awaits_reply = message.awaits_reply
        try:
            reply = {"value": helper.dispatch(message.method, **message.arguments)}
        except MustWait as wait:
            reply = {"value": {"parked": True}, "job": wait.job}
        replay.agent_awaits_reply = False
        if message.awaits_reply:
            channel.send(**reply)
    replay.process.finish()


def _serve_worker_thread(channel: Channel, scratch: str, pid: int) -> None:
    """Serve the overlay to a worker thread. It has no hooks, so any other effect of its own is blocked."""
    plan = Plan.load(scratch)
    files = NodeFiles(Overlay(scratch, spool.folder(config.home()), plan.temporary_folder))
    channel.send(value=None)
    for message in channel.messages():
        if message.method != "files":
            action = f"{message.arguments['action']} from a worker thread"
            divergence = Divergence(DivergenceReason.BLOCKED, BLOCKED_SUMMARY.format(action), actual=action)
            ReportFile(scratch).add(ReportEvent.DIVERGENCE, asdict(divergence) | {"trace_id": plan.target})
            os.kill(pid, signal.SIGKILL)
            return
        channel.send(value=files.perform(**message.arguments))


class NodeHelper:
    """Passes Node's messages on to the `Replayer` of their run.

    Each public method after `dispatch` is a message: Node sends its name, and its parameters by name. Most
    mirror a method of `Session`, `Call` or `ServedOutcome`. Node refers to a run or a call by its index.
    """

    def __init__(self, replay: NodeReplay) -> None:
        self._replay, self._probes = replay, NodeProbes(replay.plan.policy, replay.report)
        self._files = NodeFiles(replay.context.overlay)
        self._runs: list[Replayer] = [replay.top]
        self._calls: list[_NodeCall] = []
        self._errors: dict[int, ForeignError] = {}
        # The run and the scope of the message that is being handled.
        self._run: Replayer = replay.top
        self._scope = Scope(replay.top)

    def settings(self) -> dict[str, Any]:
        """Return the reply to Node's first message."""
        replay, rules = self._replay, self._replay.plan.policy
        return {
            "traceId": replay.top.trace_id,
            "recordedRoot": replay.plan.recorded_root,
            "environment": replay.handover.variables() | (rules.variables if rules else {}),
            "listsSources": bool(rules),
            "watch": asdict(rules.watch) if rules and rules.watch else None,
        }

    def dispatch(self, method: str, scope: dict[str, Any] | None = None, **arguments: Any) -> Any:
        """Handle one message, within the run, tool and call site that its `scope` names."""
        scope = scope or {}
        run = self._runs[scope.get("run", 0)]
        parent = self._calls[scope["parent"]].call if scope.get("parent") is not None else None
        tool = ToolFrame(scope["tool"], None, None) if scope.get("tool") else None
        self._run, self._scope = run, Scope(run.recorder if scope.get("live") else run, parent, tool)
        with within(self._scope), in_lane(Lane("", _parse_site(scope.get("site")))):
            return getattr(self, method)(**arguments)

    # Effects.

    def begin(self, effect: dict[str, Any], stack: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
        self._replay.agent_stack = [Site(**frame) for frame in stack]
        node_call = _NodeCall(self._scope, _parse_effect(effect))
        self._calls.append(node_call)
        return {"id": len(self._calls) - 1} | node_call.instructions()

    def opened(self, call: int, value: Any) -> None:
        self._calls[call].opened(value)

    def chunk(self, call: int, item: Any) -> None:
        self._calls[call].chunk(item)

    def finish(self, call: int, value: Any, error: Any, end: str, attributes: dict[str, Any]) -> None:
        self._calls[call].finish(value, error=self._error(error), end=End(end), attributes=attributes)

    def confirm(self, call: int, name: str, sent: Any) -> None:
        self._calls[call].call.confirm(name, unpacked(sent))

    def must_run(self, call: int) -> None:
        self._calls[call].call.mark_edited()

    def stub(self, call: int, has_failed: bool) -> dict[str, Any] | None:
        """Return the outcome that replaces that of a stubbed tool which has run, if one does."""
        stubbed = self._calls[call].call
        if not (isinstance(stubbed, HasStub) and (answer := stubbed.stub_answer(has_failed=has_failed))):
            return None
        answer.adapt_to(_NO_ANNOTATION)
        return {"value": answer.outcome.value, "chunks": answer.outcome.chunks}

    def turn(self, waiting: list[list[int]]) -> int | None:
        """Return the index of the waiting call and position that may go next, if any."""
        places = [(self._matched_call(call).recorded, position) for call, position in waiting]
        return self._replay.context.order.poll(places)

    def stall(self, call: int, is_over: bool) -> float:
        """Return how many seconds Node is to wait before it sends this again, with `is_over`."""
        if isinstance(parked := self._calls[call].call, ParkedCall):
            return parked.check_progress()
        if is_over:
            self._answer(call).stall_timed_out()
        seconds = self._answer(call).start_stalling()
        self._replay.interrupt_if_due()
        return seconds

    def overrun(self, call: int) -> None:
        self._answer(call).overrun()

    def run_instead(self, call: int, reason: str) -> None:
        self._answer(call).run_instead(reason)

    def is_next_query(self, request: dict[str, Any]) -> bool:
        """True if the recording has this query, and no other that is left for its server ended before it."""
        comparer, scope_id = self._replay.context.comparer, self._run.scope_id_of(self._scope)
        left = [
            each for each in self._run.matcher.unmatched_steps(scope_id) if each.effect.kind == Kind.QUERY
        ]
        same = (each for each in left if not comparer.difference(each.effect.request, request, commit=False))
        if (wanted := next((each.span for each in same), None)) is None:
            return False
        return not any(
            (each.span.end_ns or math.inf) < wanted.start_ns
            and all(each.span.attributes.get(name) == wanted.attributes.get(name) for name in _SERVER)
            for each in left
        )

    def has_changed(self, name: str) -> bool:
        return self._run.has_changed({f"tool {name}"})

    def refuse(self, action: str, advice: str | None, can_wait: bool) -> None:
        """Diverge. If the action lies outside the job that is being replayed and `can_wait`, it blocks."""
        try:
            if not self._replay.must_wait_for_job(self._run):
                self._run.refuse(action, advice)
        except MustWait:
            if can_wait:
                raise
        if not can_wait:
            self._replay.diverge(
                Divergence(
                    DivergenceReason.BLOCKED,
                    BLOCKED_SUMMARY.format(action),
                    actual=action,
                    call_site=self._run.call_site(),
                    advice=advice,
                )
            )

    def would_lose(self, path: str) -> bool:
        """True if an unrecorded change to this path would destroy a file that the replay did not write.

        It is False where the recording could not have seen the change: in a run that was rebuilt from other
        tracing, and outside the calls of `capture()`.
        """
        plan, run = self._replay.plan, self._run
        were_files_recorded = run is not self._replay.top or (plan.is_for_host and not plan.rebuilt)
        may_refuse = were_files_recorded and not run.captures_changes
        return may_refuse and os.path.lexists(path) and not run.has_written(path)

    # Reads of the surroundings, and the replay's own recording.

    def recall(self, kind: str, key: str) -> list[Any]:
        """Return the recorded value in a list, which is empty if there is none."""
        value = self._run.recorded_read(self._scope, ReadKind(kind), key)
        return [] if value is MISSING else [value]

    def remember(self, kind: str, key: str, value: Any) -> None:
        self._run.record_read(self._scope, ReadKind(kind), key, unpacked(value))

    def file_changed(
        self, verb: str, path: str, source: str = "", offset: int | None = None, is_open: bool = False
    ) -> None:
        """Take a `FileEvent` of js/src/core/record/written_files.js."""
        files, overlay = self._run.state.written_files, self._replay.context.overlay
        root, tool = self._run.root, self._scope.tool.name if self._scope.tool else None
        files.locate = lambda each: overlay.locate(overlay.resolve(each))
        if verb == "temporary":
            files.made_temporary(path)
        elif verb == FileVerb.MOVE:
            files.moved(source, path, root=root, tool=tool)
        elif verb == FileVerb.COPY:
            files.copied(source, path, tool=tool)
        elif verb == FileVerb.DELETE:
            files.deleted(path, root=root, tool=tool)
        else:
            files.opened(path, offset=offset, handle=None if is_open else False, tool=tool)

    def pause(self, seconds: float, by_user: bool) -> float:
        return self._run.sleep_duration(seconds, by_user=by_user)

    def files(self, **arguments: Any) -> dict[str, Any]:
        return self._files.perform(**arguments)

    def note(self, attributes: dict[str, Any]) -> None:
        self._run.note(attributes)

    def gap(self, sentence: str, blocks_replay: bool) -> None:
        self._run.gap(sentence, blocks_replay=blocks_replay)

    def fault(self, doing: str, problem: str) -> None:
        self._replay.stop(FAULT_MESSAGE.format(doing, problem))

    def learn_header(self, name: str, value: str) -> None:
        self._run.learn_secret(name, value)

    def redact(self, text: str) -> str:
        """Redact a long output, of which Node makes a digest."""
        return self._run.recorder.redactor.text(text)

    # Probes.

    def imported(self, sources: list[dict[str, Any]]) -> None:
        """Copy the files that the agent has loaded, since an edit may have added one to the recording's."""
        recorder = self._replay.top.recorder
        for each in sources:
            text = recorder.redactor.source(each["text"] or "", "javascript")
            source = {"path": each["path"], "text": text}
            recorder.log.instant(names.DataKind.SOURCE, recorder.scope_id, {names.SOURCE: dumps(source)})

    def watching(self) -> None:
        self._replay.report.add(ReportEvent.WATCHED)

    def reached(self) -> None:
        self._replay.report.add(ReportEvent.REACHED)

    def raised(self, type: str, message: str, stacktrace: str) -> None:
        self._probes.raised(type, message, stacktrace)

    # Jobs and endings.

    def offer(self, name: str) -> None:
        """Learn that Node can start this job. It does so itself when `MustWait` names the job."""
        self._run.register_job(name, lambda: None)

    def idle(self) -> None:
        """Have Node start the next job, if there is one, since its event loop has nothing left to do."""
        if job := self._replay.startable_job():
            raise MustWait(job)

    def listening(self, advice: str, idle_seconds: float) -> None:
        """End a server that has waited too long for clients, since none come in a replay."""
        self.idle()
        if idle_seconds > _QUIET_SECONDS and not (
            self._replay.interrupt_if_due() or self._replay.hosted_runs.target_has_ended
        ):
            self._run.refuse("wait for a connection", advice)

    def enter(self, entry: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any]:
        """Begin a request or job. The reply has `data` if the job is to get its recorded arguments."""
        run_entry = RunEntry(EntryKind(entry["kind"]), entry["name"], entry["data"])
        run = self._replay.start_hosted_run(run_entry, labels)
        if run is not self._replay.top:
            self._runs.append(run)
        data = run_entry.data if run_entry.decoder else None
        return {"run": self._runs.index(run), "traceId": run.trace_id, "data": data}

    def end(self, error: Any, printed: str, exit_code: int, output: Any = None, returned: Any = None) -> None:
        run, raised = self._run, self._error(error)
        run.state.printed, run.state.output.reported = [printed], output
        if run is self._replay.top:
            self._replay.agent_exited(raised)
        else:
            result = {"exit_code": exit_code} if exit_code else None
            run.end(raised, result if returned is None else {"returned": returned})

    def _matched_call(self, call: int) -> MatchedCall:
        matched = self._calls[call].call
        assert isinstance(matched, MatchedCall)
        return matched

    def _answer(self, call: int) -> RecordedAnswer:
        answer = self._calls[call].call.answer
        assert isinstance(answer, RecordedAnswer)
        return answer

    def _error(self, data: dict[str, Any] | None) -> ForeignError | None:
        """Return the exception that stands for a JavaScript error.

        One error always gives the same object, since a run finds the step that failed by identity.
        """
        if data is None:
            return None
        error = self._errors.setdefault(data["id"], ForeignError(data["described"], data["tagged"]))
        causes = (self._errors[cause_id] for cause_id in data["causes"] if cause_id in self._errors)
        error.__cause__ = next((cause for cause in causes if cause is not error), None)
        return error


class _NodeCall:
    """One effect in progress. For a model call, it also reads the request and response, as a hook would."""

    def __init__(self, scope: Scope, effect: Effect) -> None:
        self._effect, self._session = effect, scope.session
        self._protocol = providers.by_name(effect.details_as(HttpDetails).get("protocol", ""))
        self._content_type = ""
        self._chunks: list[bytes] = []
        if self._protocol:
            model_call.describe(self._protocol, effect)
        self.call: Call = scope.session.begin(scope, effect)

    def instructions(self) -> dict[str, Any]:
        """Return what Node's hook needs to serve the effect, to perform it, or to block."""
        call, answer = self.call, self.call.answer
        if isinstance(call, ParkedCall):
            return {"parked": True}
        if answer is None:
            is_allowed = self._effect.details.get("live") == AnswerSource.ALLOWED
            return {"spanId": call.span_id, "isAllowed": is_allowed, "hasStub": isinstance(call, HasStub)}
        if self._effect.kind == Kind.TOOL and isinstance(call, MatchedCall):
            answer.adapt_to(_NO_ANNOTATION)
        # Unlike `asdict`, this does not copy the chunks.
        outcome = {
            name: getattr(answer.outcome, name) for name in ("value", "error", "chunks", "times", "end")
        }
        return {"spanId": call.span_id, "outcome": outcome, "isFinal": answer.is_final}

    def opened(self, value: Any) -> None:
        if self._protocol:
            headers = {name.lower(): text for name, text in value["headers"]}
            self._content_type = headers.get("content-type", "")
        self.call.opened(unpacked(value))

    def chunk(self, item: Any) -> None:
        item = unpacked(item)
        if self._protocol:
            self._chunks.append(item)
        self.call.chunk(item)

    def finish(
        self, value: Any, *, error: BaseException | None, end: End, attributes: dict[str, Any]
    ) -> None:
        if self._protocol and self._chunks:
            with contained(self._session, "reading a response"):
                reply = self._protocol.parse_reply(b"".join(self._chunks), self._content_type)
                attributes = model_call.attributes_of(reply) | attributes
        self._chunks = []
        self.call.finish(unpacked(value), error=error, end=end, attributes=attributes)


def _parse_site(data: dict[str, Any] | None) -> Site | None:
    return Site(data["file"], data["line"], data["function"]) if data else None


def _parse_effect(data: dict[str, Any]) -> Effect:
    sent = data.get("sent")
    return Effect(
        Kind(data["kind"]),
        data["name"],
        data["request"],
        site=_parse_site(data.get("site")),
        details=data.get("details") or Details(),
        attributes=data.get("attributes") or {},
        background=bool(data.get("background")),
        retry_of=data.get("retryOf"),
        sent=(sent["headers"], unpacked(sent["body"])) if sent else None,
        source=data.get("source"),
    )
