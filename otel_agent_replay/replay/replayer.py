"""The session of one run that is being replayed. Its own steps are recorded too, as a new run."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from ..hooks.databases.drivers import WAY_OUT
from ..hooks.lanes import call_site, lane
from ..hooks.session import MISSING, Call, RunEntry, Scope, Session, current, within
from ..model.effect import Effect
from ..model.span import Span
from ..model.verdict import Divergence
from ..record.recorder import Recorder
from ..redact import has_placeholder
from ..wire import attributes as names
from ..wire.effects import RecordedEffect, of_kind, read_effects
from . import debugger
from .answers import MatchedCall, RecordedAnswer, restored
from .compare import Difference
from .descriptions import described
from .edits import EditedLines
from .matcher import Matcher
from .parked_program import ParkedProgram
from .reads import CLOCKS, FILES, Reads

if TYPE_CHECKING:
    from .continuation import ContinuationPolicy
    from .session import ReplayProcess

OBSERVED = ("retrieval", "verification")  # the agent tells us; there is nothing to answer
_OUTSIDE = (
    "Only the code inside capture() was recorded. Move this call into it, or use capture() as a decorator "
    "on a function that takes the job as its argument."
)


class Replayer(Session):
    live = False

    def __init__(self, replay: "ReplayProcess", spans: list[Span], scope_id: str, recorder: Recorder) -> None:
        self.replay, self.scope_id, self.recorder = replay, scope_id, recorder
        self.trace_id, self.root, self.state, self.ended = (
            recorder.trace_id,
            recorder.root,
            recorder.state,
            False,
        )
        self.recorded_id = spans[0].trace_id
        self.last_ns = max(span.end_ns or span.start_ns for span in spans)
        self.reads = Reads(spans, EditedLines(replay.plan.host, self.root))
        self._spans = spans
        self._unrecorded = any(span.attributes.get(names.CONTEXT_ONLY) for span in spans)
        effects = read_effects(spans)
        self.matcher = Matcher(effects, self.difference, replay.report)
        self._under: dict[str | None, list[RecordedEffect]] = defaultdict(list)
        for recorded in effects:
            self._under[recorded.span.parent_id].append(recorded)
        self._retried = {recorded.effect.retry_of for recorded in effects}
        self._must_run = {
            span_id for note in of_kind(spans, "note") for span_id in note.attributes.get(names.RERUN, ())
        }
        self._between_attempts: set[str] = set()
        self.lock = threading.RLock()
        if replay.plan.target == self.recorded_id or spans is not replay.plan.host:
            replay.order.expect(self._under[scope_id])
        self.onward: ContinuationPolicy | None = None
        if replay.plan.policy and replay.plan.target == self.recorded_id:
            from . import continuation

            self.onward = continuation.ContinuationPolicy(self, replay.plan.policy)

    # Effects.

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        with self.lock:
            recorded = self.matcher.take(self.scope_of(scope), effect, lane().name)
        if recorded:
            self.replay.claimed.add(recorded)
        self.replay.at_first_effect()
        if self.onward and (other := self.onward.begin(scope, effect, recorded, start_ns)):
            if recorded:
                self.replay.order.done(recorded)
            return other
        if recorded is None:
            if effect.kind in OBSERVED and self._unrecorded:
                return Call()
            self.replay.at_unrecorded_effect(self)
            divergence = self.explain(scope, effect)
            if self is self.replay.top and self.replay.hosting.is_busy():
                return ParkedProgram(self.replay, divergence)
            self.recorder.begin(scope, effect, start_ns)
            self._diverge(scope, divergence, effect.name if effect.kind == "tool" else None)
        self._between_attempts.discard(lane().name)
        call = MatchedCall(self, recorded, self.recorder.begin(scope, effect, start_ns))
        self._break_if_asked(recorded)
        if (
            effect.kind == "tool"
            and "mcp" not in effect.request
            and effect.name in self.replay.plan.run_tools
        ):
            self.run(recorded, "--run-tool names it")
        elif recorded.span.span_id in self._must_run:
            self.run(recorded, None)
        elif (
            self.onward and "mcp" not in effect.request and (why := self.onward.why_run(recorded)) is not None
        ):
            self.run(recorded, why)
        elif effect.details.get("python") and self._is_an_agent(recorded):
            self.replay.note(
                f"The Python child at step {self.step_of(recorded)} is an agent, so it was replayed too."
            )
        elif recorded.outcome and recorded.outcome.end == "lost":
            self.diverge_at(recorded, "was too large to record")
        else:
            call.answer = self.answer(call, effect)
        return call

    def difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        if recorded.kind == "tool" and recorded.name != effect.name:
            return Difference(("name",), recorded.name, effect.name)
        servers = [each.details["server"] for each in (recorded, effect) if "server" in each.details]
        if len(servers) == 2 and self.replay.comparer.difference(servers[0], servers[1], commit=False):
            return Difference(("server",), *servers)  # two MCP servers may have the same tool
        request = effect.request
        if recorded.details.get("partial"):  # the recording never saw its body
            request = {name: value for name, value in request.items() if name in ("method", "url")}
        return self.replay.comparer.difference(recorded.request, request, commit=commit)

    def answer(self, call: MatchedCall, effect: Effect) -> RecordedAnswer:
        return RecordedAnswer(self, call)

    def run(self, recorded: RecordedEffect, reason: str | None) -> None:
        """Let a tool run, and expect of it what it did before."""
        self.replay.report.add("ran", recorded.span.span_id)
        self.replay.order.expect(self._under[recorded.span.span_id])
        if reason:
            self.replay.note(f"The tool {recorded.effect.name} ran under the guard, because {reason}.")

    def finished(self, recorded: RecordedEffect) -> None:
        self.replay.order.done(recorded)
        if (recorded.effect.retry_of or recorded.span.span_id) in self._retried and (
            (recorded.outcome and recorded.outcome.error) or recorded.span.status == "error"
        ):
            self.skip_retry_waits()
        self.replay.after_effect()

    def skip_retry_waits(self) -> None:
        self._between_attempts.add(lane().name)

    def at_exit(self) -> None:
        """The process is about to end by itself."""

    def has_steps_left(self, before: int | None = None) -> bool:
        waiting = (item for item in self.matcher.waiting(self.scope_id) if not item.effect.background)
        return any(before is None or (self.step_of(item) or 0) < before for item in waiting)

    def expects(self, scope: Scope, effect: Effect) -> bool:
        with self.lock:
            return self.matcher.is_next_for_its_address(self.scope_of(scope), effect, lane().name)

    def interpreters_under(self, recorded: RecordedEffect) -> list[str]:
        return [
            span.span_id
            for span in of_kind(self._spans, "interpreter")
            if span.parent_id == recorded.span.span_id
        ]

    def _is_an_agent(self, recorded: RecordedEffect) -> bool:
        """A child that asked a model is replayed like its parent. Any other is answered whole."""
        effects = [item for span_id in self.interpreters_under(recorded) for item in self._under[span_id]]
        return any(item.effect.kind == "model" or self._is_an_agent(item) for item in effects)

    def scope_of(self, scope: Scope) -> str:
        return scope.parent.recorded.span.span_id if isinstance(scope.parent, MatchedCall) else self.scope_id

    def step_of(self, recorded: RecordedEffect | None) -> int | None:
        return self.replay.plan.steps.get(recorded.span.span_id) if recorded else None

    def _break_if_asked(self, recorded: RecordedEffect) -> None:
        plan, step = self.replay.plan, self.step_of(recorded)
        if step is not None and step == plan.break_at and self.recorded_id == plan.target:
            plan.break_at = None
            if not debugger.break_here(
                f"agent-replay: about to answer step {step}, {described(recorded.effect)}"
            ):
                self.replay.stop("The replay was stopped in the debugger.")

    # Divergences.

    def explain(self, scope: Scope, effect: Effect) -> Divergence:
        with self.lock:
            expected, difference = self.matcher.nearest(self.scope_of(scope), effect, lane().name)
        site = str(effect.site) if effect.site else None
        if expected and difference and difference.path != ("name",):
            return self._changed(expected, difference, site)
        enclosing = scope.parent.recorded if isinstance(scope.parent, MatchedCall) else None
        if expected:
            summary = (
                f"The agent asked for {described(effect)}, where the recording "
                f"has {described(expected.effect)}."
            )
        else:
            ended = (
                f"the tool {enclosing.effect.name} did no more"
                if enclosing
                else "the recording has no more steps"
            )
            summary = f"The agent asked for {described(effect)}, but {ended}."
        step = self.step_of(expected or enclosing) or self._next_step()
        advice = _OUTSIDE if self._unrecorded else WAY_OUT if effect.kind == "connection" else None
        recorded = described(expected.effect) if expected else None
        return Divergence("unrecorded", summary, step, None, recorded, described(effect), site, advice)

    def _changed(self, recorded: RecordedEffect, difference: Difference, site: str | None) -> Divergence:
        summary = f"{described(recorded.effect)} differs from the recording."
        summary = summary[0].upper() + summary[1:]
        return Divergence(
            "changed", summary, self.step_of(recorded), difference.path_text(), *difference[1:], site
        )

    def _next_step(self) -> int:
        expected = next(
            (item for item in self.matcher.waiting(self.scope_id) if not item.effect.background), None
        )
        steps = (self.replay.plan.steps.get(span.span_id, 0) for span in self._spans)
        return self.step_of(expected) or max(steps, default=0) + 1

    def confirm(self, recorded: RecordedEffect, old: Any, new: Any) -> None:
        with self.lock:
            difference = self.replay.comparer.difference(old, new)
        if difference:
            self.replay.diverge(
                self._changed(recorded, difference._replace(path=difference.path[:1]), self.site())
            )

    def diverge_at(self, recorded: RecordedEffect, problem: str) -> NoReturn:
        summary = f"The answer to {described(recorded.effect)} {problem}."
        self.replay.diverge(Divergence("changed", summary, self.step_of(recorded), call_site=self.site()))

    def refuse(self, action: str, advice: str | None = None) -> None:
        scope = current() or Scope(self)
        if isinstance(scope.session, Replayer) and scope.session is not self:
            scope.session.refuse(action, advice)
        self.replay.at_unrecorded_effect(self)
        step = (
            self.step_of(scope.parent.recorded)
            if isinstance(scope.parent, MatchedCall)
            else self._next_step()
        )
        summary = f"The agent tried to {action}. The recording cannot answer that, so it was stopped."
        if scope.tool:
            advice = (
                f"The tool {scope.tool.name} had to run, and this is beyond what a replay can stand in for."
            )
        advice = _OUTSIDE if self._unrecorded else advice
        divergence = Divergence("blocked", summary, step, None, None, action, self.site(), advice)
        if self is self.replay.top and self.replay.hosting.is_busy():
            ParkedProgram(self.replay, divergence).stall()
        self._diverge(scope, divergence, None)

    def _diverge(self, scope: Scope, divergence: Divergence, tool: str | None) -> NoReturn:
        if self.onward:
            self.onward.before_diverging(scope)
            if self.onward.is_free:
                self.replay.halt(divergence, scope.tool.name if scope.tool else None)
            self.replay.report.add("wanted", scope.tool.name if scope.tool else tool)
        self.replay.diverge(divergence)

    def site(self) -> str | None:
        site = call_site(Scope(self))
        return str(site) if site else None

    # The surroundings.

    def recall(self, scope: Scope, kind: str, key: str) -> Any:
        if kind.endswith("variable") or kind == "variable names":
            return self._variable(kind, key)
        if kind in FILES and self.replay.plan.policy and key in self.replay.plan.policy.fresh:
            self.replay.report.add("fresh", key)
            return MISSING
        where = self.scope_of(scope)
        with within(None):
            value = self.reads.next(where, kind, key, lane().name)
            if value is MISSING:
                return self._unrecorded_read(where, kind, key)
        return (
            restored(value, self.replay.bindings) if self.replay.has_secrets and kind != "database" else value
        )

    def _unrecorded_read(self, where: str, kind: str, key: str) -> Any:
        if kind in FILES and self.has_written(os.path.normpath(os.path.join(self.root, key))):
            return MISSING
        value = self.reads.again(where, kind, key)
        if kind.startswith("stdin"):
            self.replay.interrupt_if_due()
        elif self._unrecorded or (self.onward and self.onward.is_free):
            return value
        elif kind == "file" and value is MISSING:
            self.replay.note(f"{key} was read from today's disk, since the recording did not read it.")
        elif "\t" in key:
            file, function, _ = key.split("\n")[0].split("\t")
            what = "the clock" if kind in CLOCKS else "a random value"
            self.replay.note(f"{function} in {file} read {what} where the recording did not.")
        return value

    def _variable(self, kind: str, name: str) -> Any:
        """Of a trace that anyone may have written, libraries are given only the SDKs' settings."""
        if (policy := self.replay.plan.policy) and name in policy.variables:
            return policy.variables[name]
        withheld = kind == "library variable" and not self.replay.plan.trusted
        kind, process = kind.removeprefix("library "), self.replay.top
        value = self.reads.first(self.scope_id, kind, name)
        value = process.reads.first(process.scope_id, kind, name) if value is MISSING else value
        if withheld and value is not None:
            return MISSING
        if isinstance(value, str) and has_placeholder(value):
            with within(None):
                today = os.environ.get(name)
            if today and self.replay.plan.trusted and self.replay.bindings.matches(value, today):
                return today
        if isinstance(value, str) and self.replay.moved and self.replay.moved[0] in value:
            return value.replace(*self.replay.moved)
        return value

    def stand_in(self, content: bytes) -> str:
        return self.replay.scratch_file(content)

    def has_written(self, path: str) -> bool:
        return self.replay.overlay.has(self.replay.overlay.resolve(path, follow=False))

    def has_changed(self, definitions: Iterable[str]) -> bool:
        return bool(self.replay.changed) and not self.replay.changed.isdisjoint(definitions)

    def pause(self, seconds: float, *, by_user: bool) -> float:
        if not by_user:
            return 0 if lane().name in self._between_attempts else seconds
        if seconds >= 1:
            self.replay.at_idle(self)
        return seconds

    # Requests and jobs.

    def entries(self, kind: str) -> Iterator[RunEntry]:
        return self.replay.hosting.entries(kind)

    def offer(self, name: str, start: Callable[[], None]) -> None:
        self.replay.hosting.starters[name] = start

    def enter(self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None) -> Session:
        return self.replay.hosting.enter(entry, labels)

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        if not self.ended and self is not self.replay.top:
            self.replay.ended(
                self, None if isinstance(error, SystemExit) and not error.code else error, result
            )
            self.recorder.end(error, result)
            self.ended = True
            self.replay.hosting.left(self)

    # What the replay's own recording keeps.

    def remember(self, scope: Scope, kind: str, key: str, value: Any) -> None:
        self.recorder.remember(scope, kind, key, value)

    def note(self, attributes: dict[str, Any]) -> None:
        if names.FAILURE in attributes:
            self.replay.report.add(
                "failure", [self.recorded_id, self.recorder.redactor.text(attributes[names.FAILURE])]
            )
        self.recorder.note(attributes)

    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None:
        self.recorder.gap(sentence, blocks_replay=blocks_replay)

    def fault(self, doing: str, error: Exception) -> None:
        """Going on could reach a live service."""
        self.recorder.fault(doing, error)
        self.replay.stop(
            f"agent-replay failed while {doing} ({error!r}). The recording "
            "may be damaged; please report this."
        )

    def learn_header(self, name: str, value: str) -> None:
        self.recorder.learn_header(name, value)

    def is_free_of_secrets(self, content: bytes) -> bool:
        return self.recorder.is_free_of_secrets(content)
