"""Answers one Node process. Each public method of `Helper` is a message of js/src/core/replay."""

import os
import signal
from dataclasses import asdict
from typing import Any

from ... import config
from ...hooks.lanes import Lane, in_lane
from ...hooks.session import MISSING, Call, RunEntry, Scope, ToolFrame, within
from ...model.verdict import Divergence
from ...record.redaction import ForeignError
from ...wire import spool
from ...wire.handover import Handover
from ..answers import MatchedCall, RecordedAnswer
from ..overlay import Overlay
from ..parked_program import ParkedProgram
from ..plan import Plan
from ..replayer import Replayer
from ..report import ReportFile
from .calls import RemoteCall, effect_of, site_of
from .channel import Channel, unpacked
from .files import NodeFiles
from .probes import Probes
from .session import NodeReplay, NotNow

FAULT = "agent-replay failed while {} ({}). The recording may be damaged; please report this."
_QUIET_SECONDS = 2.0
_REFUSED = "The agent tried to {}. The recording cannot answer that, so it was stopped."


def serve(channel: Channel, scratch: str) -> None:
    messages = channel.messages()
    for method, process, _ in messages:
        if method == "thread":
            _serve_a_thread(channel, scratch, process["pid"])
            return
        os.environ.clear()
        os.environ.update(process["environment"])
        helper = NodeHelper(NodeReplay(channel, Handover(**process["handover"]), process))
        channel.send(value=helper.welcome())
        for method, arguments, awaits in messages:
            helper.replay.is_asking = awaits
            try:
                reply = {"value": helper.take(method, **arguments)}
            except NotNow as later:
                reply = {"value": {"parked": True}, "job": later.job}
            helper.replay.is_asking = False
            if awaits:
                channel.send(**reply)
        helper.replay.process.finish()


def _serve_a_thread(channel: Channel, scratch: str, pid: int) -> None:
    """A worker thread has no hooks, so it gets the overlay and no answers."""
    plan = Plan.load(scratch)
    files = NodeFiles(Overlay(scratch, spool.folder(config.home()), plan.temporary_folder))
    channel.send(value=None)
    for method, arguments, _ in channel.messages():
        if method != "files":
            action = f"{arguments['action']} from a worker thread"
            divergence = Divergence("blocked", _REFUSED.format(action), actual=action)
            ReportFile(scratch).add("divergence", asdict(divergence) | {"trace_id": plan.target})
            os.kill(pid, signal.SIGKILL)
            return
        channel.send(value=files.do(**arguments))


class NodeHelper:
    def __init__(self, replay: NodeReplay) -> None:
        self.replay, self._probes = replay, Probes(replay.plan.policy, replay.report)
        self._files = NodeFiles(replay.overlay)
        self._runs: list[Replayer] = [replay.top]
        self._calls: list[RemoteCall] = []
        self._errors: dict[int, ForeignError] = {}
        self._run: Replayer = replay.top  # and the scope within it, of the message that is being taken
        self._scope = Scope(replay.top)

    def welcome(self) -> dict[str, Any]:
        replay, policy = self.replay, self.replay.plan.policy
        return {
            "traceId": replay.top.trace_id,
            "environment": replay.process.handover.variables() | (policy.variables if policy else {}),
            "watchesErrors": bool(policy and policy.known is not None),
        }

    def take(self, method: str, scope: dict[str, Any] | None = None, **arguments: Any) -> Any:
        where = scope or {}
        run = self._runs[where.get("run", 0)]
        parent = self._calls[where["parent"]].call if where.get("parent") is not None else None
        tool = ToolFrame(where["tool"], None, None) if where.get("tool") else None
        self._run, self._scope = run, Scope(run.recorder if where.get("live") else run, parent, tool)
        with within(self._scope), in_lane(Lane("", site_of(where.get("site")))):
            return getattr(self, method)(**arguments)

    # Effects.

    def begin(self, effect: dict[str, Any]) -> dict[str, Any]:
        self._calls.append(remote := RemoteCall(self._scope, effect_of(effect)))
        if isinstance(remote.call, ParkedProgram):
            return {"id": len(self._calls) - 1, "parked": True}
        return {"id": len(self._calls) - 1} | remote.described()

    def opened(self, call: int, value: Any) -> None:
        self._calls[call].opened(value)

    def chunk(self, call: int, item: Any) -> None:
        self._calls[call].chunk(item)

    def finish(self, call: int, value: Any, error: Any, end: str, attributes: dict[str, Any]) -> None:
        self._calls[call].finish(value, self._error(error), end, attributes)

    def confirm(self, call: int, name: str, sent: Any) -> None:
        self._calls[call].call.confirm(name, unpacked(sent))

    def must_run(self, call: int) -> None:
        self._calls[call].call.has_changed()

    def turn(self, waiting: list[list[int]]) -> int | None:
        calls = ((self._calls[call].call, position) for call, position in waiting)
        return self.replay.order.poll([(_matched(call).recorded, position) for call, position in calls])

    def stall(self, call: int, is_over: bool) -> float:
        """Gives the seconds after which it `is_over`."""
        if isinstance(parked := self._calls[call].call, ParkedProgram):
            return parked.patience()
        if is_over:
            self._answer(call).never_interrupted()
        seconds = self._answer(call).start_stalling()
        self.replay.interrupt_if_due()
        return seconds

    def overrun(self, call: int) -> None:
        self._answer(call).overrun()

    def run_instead(self, call: int, reason: str) -> None:
        self._answer(call).run_instead(reason)

    def has_changed(self, name: str, words: list[str]) -> bool:
        return self._run.has_changed({f"tool {name}", *(f"uses {word}" for word in words)})

    def refuse(self, action: str, advice: str | None, can_wait: bool) -> None:
        """What lies outside the job that is being replayed waits for ever, if it can."""
        is_outside = self._run is self.replay.top and self.replay.hosting.is_busy()
        try:
            if not is_outside:
                self._run.refuse(action, advice)
        except NotNow:
            if can_wait:
                raise
        if not can_wait:
            site = self._run.site()
            self.replay.diverge(
                Divergence("blocked", _REFUSED.format(action), None, None, None, action, site, advice)
            )

    def would_lose(self, path: str) -> bool:
        """Other tracing sees no files, nor does `capture()` outside its calls, so they vouch for none."""
        plan, run = self.replay.plan, self._run
        was_seen = run is not self.replay.top or (plan.target == plan.host[0].trace_id and not plan.rebuilt)
        return was_seen and os.path.lexists(path) and not run.has_written(path)

    # The surroundings.

    def recall(self, kind: str, key: str) -> list[Any]:
        return [] if (value := self._run.recall(self._scope, kind, key)) is MISSING else [value]

    def remember(self, kind: str, key: str, value: Any) -> None:
        self._run.remember(self._scope, kind, key, unpacked(value))

    def pause(self, seconds: float, by_user: bool) -> float:
        return self._run.pause(seconds, by_user=by_user)

    def files(self, **arguments: Any) -> dict[str, Any]:
        return self._files.do(**arguments)

    def note(self, attributes: dict[str, Any]) -> None:
        self._run.note(attributes)

    def gap(self, sentence: str, blocks_replay: bool) -> None:
        self._run.gap(sentence, blocks_replay=blocks_replay)

    def fault(self, doing: str, problem: str) -> None:
        self.replay.stop(FAULT.format(doing, problem))

    def learn_header(self, name: str, value: str) -> None:
        self._run.learn_header(name, value)

    def reached(self, number: int) -> None:
        self._probes.reached(number)

    def raised(self, type: str, message: str, stacktrace: str, last: int | None) -> None:
        self._probes.raised(type, message, stacktrace, last)

    def stopped_watching(self) -> None:
        self.replay.report.add("unwatched", True)

    # Jobs and endings.

    def offer(self, name: str) -> None:
        self._run.offer(name, lambda: None)

    def idle(self) -> None:
        """The event loop has nothing left to do."""
        if job := self.replay.hosting.next_job():
            raise NotNow(job)

    def listening(self, advice: str, idle_seconds: float) -> None:
        """A server waits for clients, and in a replay none come."""
        self.idle()
        if idle_seconds > _QUIET_SECONDS and not (
            self.replay.interrupt_if_due() or self.replay.hosting.is_over
        ):
            self._run.refuse("wait for a connection", advice)

    def enter(self, entry: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any]:
        begun = RunEntry(entry["kind"], entry["name"], entry["data"])
        if (run := self.replay.hosting.enter(begun, labels)) is not self.replay.top:
            self._runs.append(run)
        return {"run": self._runs.index(run), "traceId": run.trace_id, "data": begun.decoder and begun.data}

    def end(self, error: Any, printed: str, exit_code: int) -> None:
        run, raised = self._run, self._error(error)
        run.state.printed = [printed]
        if run is self.replay.top:
            self.replay.end(raised)
        else:
            run.end(raised, {"exit_code": exit_code} if exit_code else None)

    def _answer(self, call: int) -> RecordedAnswer:
        answer = self._calls[call].call.answer
        assert isinstance(answer, RecordedAnswer)
        return answer

    def _error(self, data: dict[str, Any] | None) -> ForeignError | None:
        """One object for each that was thrown, by which a run finds the step that its error came from."""
        if data is None:
            return None
        error = self._errors.setdefault(data["id"], ForeignError(data["described"], data["tagged"]))
        causes = (self._errors[each] for each in data["causes"] if each in self._errors)
        error.__cause__ = next((each for each in causes if each is not error), None)
        return error


def _matched(call: Call) -> MatchedCall:
    assert isinstance(call, MatchedCall)
    return call
