"""The session of one run that is being replayed. The replay's own steps are recorded too, as a new run."""

import os
import shlex
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, assert_never
from urllib.parse import urlsplit

from ..hooks.lanes import call_site, lane
from ..hooks.session import MISSING, Call, RunEntry, Scope, Session, current, within
from ..hooks.unrecorded_calls import MOVE_INTO_TOOL_ADVICE
from ..model.effect import Effect, End, EntryKind, Outcome, ReadKind
from ..model.kinds import Kind
from ..model.requests import (
    AnswerSource,
    Details,
    HttpDetails,
    HttpRequest,
    McpDetails,
    ProcessRequest,
    QueryRequest,
    ToolDetails,
    ToolRequest,
)
from ..model.span import Span, SpanStatus
from ..model.verdict import Divergence, DivergenceReason
from ..record.ids import new_span_id
from ..record.recorder import Recorder
from ..redact import has_placeholder
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import RecordedEffect, of_kind, read_effects
from ..wire.handover import Handover
from ..wire.lossless_json import pack_bytes, unpack_bytes
from . import debugger, landlock
from .answers import MatchedCall, ParkedCall, RecordedAnswer, UnguardedCall, restore_secrets
from .compare import Difference
from .context import ReplayContext
from .env_files import with_todays_values
from .hosted_runs import HostedRuns
from .matcher import CompareFunction, Matcher
from .policy import AttemptRules
from .reads import CLOCK_READS, FILE_READS, STDIN_READS, VARIABLE_READS, EditedLines, RecordedReads
from .report import ReportedCall, ReportEvent, Unrunnable

# A plain replay never loads `continuation`, `given_answer` or `broker_client`, to start faster.
if TYPE_CHECKING:
    from .broker_client import LiveCallResult
    from .continuation import ContinuationDecision, ContinuationPolicy
    from .outside_answers import OutsideAnswers
    from .stubbed_call import StubbedCall

BLOCKED_SUMMARY = "The agent tried to {}. The recording cannot answer that, so it was stopped."
FAULT_MESSAGE = "agent-replay failed while {} ({}). The recording may be damaged; please report this."
_SAME_ANSWERS_NOTE = (
    "The instructions or tool definitions have changed. With --same-answers, the model's recorded answers "
    "were served all the same, so that change is untested."
)
_OUTSIDE_CAPTURE_ADVICE = (
    "Only the code inside capture() was recorded. Move this call into it, or use capture() as a decorator "
    "on a function that takes the job as its argument."
)
# Earlier releases recorded none of these, and a recording does not say which kinds it was looking for.
_MAYBE_UNRECORDED_KINDS = (Kind.QUERY, Kind.SOCKET, Kind.RPC, Kind.MAIL, Kind.ENQUEUE)
_MAX_STOPS = 50  # a stubbed tool that goes on after so many refusals is taken to be retrying for ever
_IDLE_SLEEP_SECONDS = 1  # a program that sleeps this long is taken to be waiting for work


class ProcessControl(Protocol):
    """What a run needs from the process that it is in. `ReplayProcess` implements and documents these."""

    context: ReplayContext
    hosted_runs: HostedRuns

    @property
    def language(self) -> str: ...

    @property
    def handover(self) -> Handover: ...

    def diverge(self, divergence: Divergence) -> NoReturn: ...

    def halt(self, divergence: Divergence, *, tool: str | None = None) -> NoReturn: ...

    def stop(self, message: str) -> NoReturn: ...

    def before_effect(self) -> None: ...

    def after_effect(self) -> None: ...

    def at_unrecorded_effect(self, run: "Replayer") -> None: ...

    def at_idle(self, run: "Replayer") -> None: ...

    def interrupt_if_due(self) -> bool: ...

    def park(self, run: "Replayer", divergence: Divergence) -> ParkedCall | None: ...

    def start_hosted_run(self, entry: RunEntry, labels: dict[str, Any]) -> "Replayer": ...

    def end_hosted_run(
        self, run: "Replayer", error: BaseException | None, result: dict[str, Any] | None
    ) -> None: ...


class Replayer(Session):
    """Answers the effects and reads of one run from its recording, and diverges where it cannot."""

    is_live = False

    def __init__(
        self,
        process: ProcessControl,
        spans: list[Span],
        scope_id: str,
        recorder: Recorder,
        *,
        host: "Replayer | None" = None,
    ) -> None:
        """Replay what lies under the span `scope_id`, and write the replay's own recording to `recorder`.

        For a request or a job, `host` is the run of the process that it is in.
        """
        self._process, self._host, self._spans = process, host, spans
        self.context, self.scope_id, self.recorder = process.context, scope_id, recorder
        self.trace_id, self.root, self.state = recorder.trace_id, recorder.root, recorder.state
        self.ended = False
        self.recorded_id = spans[0].trace_id
        self.last_ns = max(span.end_ns or span.start_ns for span in spans)  # when the recording ended
        plan = self.context.plan
        self.state.output.folders.append(plan.recorded_root)
        self.reads = RecordedReads(spans, EditedLines(plan.host, self.root))
        # With `capture()` alone, the process's own trace holds its context, and none of its effects.
        self._is_context_only = any(span.attributes.get(names.CONTEXT_ONLY) for span in spans)
        self._compare_lock = threading.RLock()
        effects = read_effects(spans)
        self.matcher = self._matcher(effects, self.difference, plan.steps)
        self._effects_by_parent: dict[str | None, list[RecordedEffect]] = defaultdict(list)
        for recorded in effects:
            self._effects_by_parent[recorded.span.parent_id].append(recorded)
        self._retried_spans = {recorded.effect.retry_of for recorded in effects}
        self._spans_to_rerun = {
            span_id
            for note in of_kind(spans, DataKind.NOTE)
            for span_id in note.attributes.get(names.RERUN, ())
        }
        self._lanes_awaiting_retry: set[str] = set()
        is_target = plan.target == self.recorded_id
        self.captures_changes = bool(plan.policy)
        self.is_judged = is_target or spans is not plan.host
        if self.is_judged:
            self.context.order.expect(self._effects_by_parent[scope_id])
        self.continuation = self._continuation_policy(plan.policy) if plan.policy and is_target else None
        self.captures_writes = bool(self.continuation and plan.policy and plan.policy.captures_writes)
        self._has_reported_leaving = False
        self._running_tools: set[RecordedEffect] = set()
        self._being_served: set[RecordedEffect] = set()  # kept only if the attempt may go live

    def _matcher(
        self, effects: list[RecordedEffect], compare: CompareFunction, steps: dict[str, int]
    ) -> Matcher:
        def loosely(recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
            from .instructions import without_instructions

            found = compare(without_instructions(recorded), without_instructions(effect), commit=commit)
            if commit and not found:
                self.context.note(_SAME_ANSWERS_NOTE)
            return found

        rules, report = self.context.plan.policy, self.context.report
        fallback = loosely if rules and rules.same_answers else None
        return Matcher(effects, compare, report, steps=steps, lock=self._compare_lock, loosely=fallback)

    # Effects that follow the recording.

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        call = self._begin(scope, effect, start_ns)
        rules = self.context.plan.policy
        if rules and isinstance(call, MatchedCall):
            call.stubbed_tool = call.stubbed_tool or _stubbed_tool(scope)
            if self.continuation and call.answer and not rules.fork:
                self._report_if_not_exercised(call.recorded)
        if rules and rules.live and isinstance(call, MatchedCall) and call.answer:
            self._report_exchange(effect, call.answer.outcome)
            self._being_served.add(call.recorded)
        return call

    def _begin(self, scope: Scope, effect: Effect, start_ns: int | None) -> Call:
        if effect.details.get("setup") and (setup := self.matcher.last_identical(effect)):
            return self._begin_recorded(scope, effect, setup, start_ns)
        if (stubbed := _stubbed_tool(scope)) and stubbed.stops:
            return self._stop_tool(stubbed, scope, effect, start_ns)
        scope_id, lane_name = self.scope_id_of(scope), lane().name
        recorded = self.matcher.take(scope_id, effect, lane_name)
        if recorded:
            self.context.matched.add(recorded)
        self._process.before_effect()
        if self.continuation:
            had_left = self.has_left_recording
            decision = self.continuation.decide(effect, recorded, scope=scope_id, lane=lane_name)
            if self.has_left_recording and not had_left:
                self._report_first_difference(scope, effect, recorded)
            if recorded is None and (call := self._answer_from_outside(decision, scope, effect, start_ns)):
                return call
            if call := self._carry_out(decision, scope, effect, recorded, start_ns):
                if recorded and getattr(call, "recorded", None) is not recorded:
                    self.context.order.done(recorded)
                return call
        if recorded is None:
            return self._begin_unrecorded(scope, effect, start_ns)
        self._lanes_awaiting_retry.discard(lane_name)
        return self._begin_recorded(scope, effect, recorded, start_ns)

    def _begin_recorded(
        self, scope: Scope, effect: Effect, recorded: RecordedEffect, start_ns: int | None
    ) -> Call:
        """Return the call with its recorded answer, or with none if its code is to run."""
        call = MatchedCall(self, recorded, self.recorder.begin(scope, effect, start_ns))
        self._break_if_asked(recorded)
        if effect.kind == Kind.TOOL and not effect.is_mcp_tool and effect.name in self.context.plan.run_tools:
            self.run_tool(recorded, "--run-tool names it")
        elif recorded.span.span_id in self._spans_to_rerun:
            self.run_tool(recorded, None)
        elif (
            self.continuation
            and not effect.is_mcp_tool
            and (reason := self.continuation.reason_to_run(recorded)) is not None
        ):
            self.run_tool(recorded, reason)
        elif effect.details.get("python") and self._child_is_an_agent(recorded):
            step = self.matcher.step_of(recorded)
            self.context.note(f"The Python child at step {step} is an agent, so it was replayed too.")
        elif recorded.outcome and recorded.outcome.end == End.LOST:
            self._report_unrunnable(scope, "an answer that it got was too large to record")
            self.diverge_at(recorded, "was too large to record")
        else:
            call.answer = self.answer(call, effect)
        return call

    def _begin_unrecorded(self, scope: Scope, effect: Effect, start_ns: int | None) -> Call:
        """Diverge, unless the effect lies outside the run that is being judged."""
        if self._is_context_only and not effect.kind.traits.needs_answer:
            return Call()
        self._process.at_unrecorded_effect(self)
        divergence = self.explain(scope, effect)
        parked = self._process.park(self, divergence)
        if parked is None:
            self.recorder.begin(scope, effect, start_ns)
            self._diverge(scope, divergence, effect)
        return parked

    def difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        """Return the first difference between two requests. See `CompareFunction`."""
        return self._exact_difference(recorded, effect, commit=commit)

    def _exact_difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        comparer = self.context.comparer
        if recorded.kind == Kind.TOOL and recorded.name != effect.name:
            return Difference(("name",), recorded.name, effect.name)
        if "server" in recorded.details and "server" in effect.details:
            old, new = recorded.details_as(McpDetails)["server"], effect.details_as(McpDetails)["server"]
            if comparer.difference(old, new, commit=False):  # two MCP servers may have the same tool
                return Difference(("server",), old, new)
        request: object = effect.request
        if recorded.kind == Kind.TOOL and ("defaults" in recorded.details or "defaults" in effect.details):
            old, new = _without_defaults(recorded, effect)
            return comparer.difference(old, new, commit=commit)
        if recorded.details.get("partial"):  # the recording never saw its body
            request = {name: value for name, value in effect.request.items() if name in ("method", "url")}
        return comparer.difference(recorded.request, request, commit=commit)

    def answer(self, call: MatchedCall, effect: Effect) -> RecordedAnswer:
        """Return the answer to serve for a matched call."""
        return self._recorded_answer(call)

    def _recorded_answer(self, call: MatchedCall) -> RecordedAnswer:
        if call.recorded.effect.kind == Kind.PROCESS:
            self._note_what_a_served_process_omits(call.recorded)
        return RecordedAnswer(call)

    def _note_what_a_served_process_omits(self, recorded: RecordedEffect) -> None:
        name = recorded.effect.name
        if recorded.effect.details.get("prints"):
            self.context.note(
                f"Anything that {name} printed went straight to the terminal, so it was not recorded "
                "and is not shown again. Capture its output to keep it."
            )
        if not self._interpreters_under(recorded):
            return
        if self._process.language == "python":
            self.context.note(
                f"The Python code that {name} ran was answered as a whole, so an edit to it goes unnoticed. "
                "A child is replayed only if it asks a model and is started as `python ...` with no shell."
            )
        else:
            self.context.note(
                f"The code that {name} ran was answered as a whole, so an edit to it goes unnoticed."
            )

    def has_steps_left(self) -> bool:
        return self.matcher.has_steps_left(self.scope_id)

    def expects(self, scope: Scope, effect: Effect) -> bool:
        return self.matcher.is_next_for_its_address(self.scope_id_of(scope), effect, lane().name)

    def next_recorded(self, scope: Scope, is_wanted: Callable[[Effect], bool]) -> Effect | None:
        return self.matcher.peek(self.scope_id_of(scope), is_wanted, lane().name)

    def comes_next(self, scope: Scope, effect: Effect) -> bool:
        return self.matcher.comes_next(self.scope_id_of(scope), effect, lane().name)

    def holds(self, scope: Scope, effect: Effect) -> bool:
        return self.matcher.has_match(self.scope_id_of(scope), effect)

    def recorded_results(self, statement: str) -> list[Any]:
        outcomes = (recorded.outcome for recorded in self.matcher.queries_with(statement))
        results = [outcome.value for outcome in outcomes if outcome and outcome.value]
        return results + self._host.recorded_results(statement) if self._host else results

    def scope_id_of(self, scope: Scope) -> str:
        """Return the recorded span whose children are the candidates for an effect in this scope."""
        tool = _enclosing_tool(scope)
        return tool.span.span_id if tool else self.scope_id

    def _interpreters_under(self, recorded: RecordedEffect) -> list[str]:
        """Return the spans of the hooked interpreters that a recorded child process started."""
        interpreters = of_kind(self._spans, DataKind.INTERPRETER)
        return [span.span_id for span in interpreters if span.parent_id == recorded.span.span_id]

    def _child_is_an_agent(self, recorded: RecordedEffect) -> bool:
        """True if the child process, or one of its own, called a model. It is then replayed, not served."""
        return any(
            inner.effect.kind == Kind.MODEL or self._child_is_an_agent(inner)
            for interpreter in self._interpreters_under(recorded)
            for inner in self._effects_by_parent[interpreter]
        )

    def _break_if_asked(self, recorded: RecordedEffect) -> None:
        plan, step = self.context.plan, self.matcher.step_of(recorded)
        if step is not None and step == plan.break_at and self.recorded_id == plan.target:
            plan.break_at = None
            message = f"agent-replay: about to answer step {step}, {recorded.effect.described()}"
            if not debugger.break_here(message):
                self._process.stop("The replay was stopped in the debugger.")

    # What a call in progress asks of its run.

    def run_tool(self, recorded: RecordedEffect, reason: str | None) -> None:
        """Expect the effects inside a tool that is about to run. The user is told the `reason`, if any."""
        self._being_served.discard(recorded)
        self._running_tools.add(recorded)
        self.context.report.add(ReportEvent.RAN, recorded.span.span_id)
        self.context.order.expect(self._effects_by_parent[recorded.span.span_id])
        if reason:
            self.context.note(f"The tool {recorded.effect.name} ran under the guard, because {reason}.")

    def effect_finished(self, recorded: RecordedEffect) -> None:
        """Release the answers that waited for this one, and skip the back-off if a retry comes next."""
        if recorded in self._being_served:  # only now is it certain that a tool did not run instead
            self._being_served.discard(recorded)
            self._report_exchanges_inside(recorded)
        self._running_tools.discard(recorded)
        self.context.order.done(recorded)
        was_retried = (recorded.effect.retry_of or recorded.span.span_id) in self._retried_spans
        if was_retried and (
            (recorded.outcome and recorded.outcome.error) or recorded.span.status == SpanStatus.ERROR
        ):
            self.skip_retry_waits()
        self._process.after_effect()

    def code_failed(self, recorded: RecordedEffect, error: BaseException) -> None:
        """Learn that a tool which ran has raised. The kernel may have refused it something."""
        is_new = self.continuation and not (recorded.outcome and recorded.outcome.error)
        if is_new and recorded in self._running_tools and landlock.may_have_caused(error.args):
            self._report_stopped(recorded, "it writes files from native code")

    def skip_retry_waits(self) -> None:
        """Make a library's sleeps in this lane return at once, until the lane's next effect."""
        self._lanes_awaiting_retry.add(lane().name)

    def confirm_sent(self, recorded: RecordedEffect, name: str, sent: bytes) -> None:
        """Diverge if a part of the request that is known only late, such as a child's stdin, has changed."""
        if recorded.outcome is None or recorded.effect.details.get("live") == AnswerSource.INVENTED:
            return
        expected = unpack_bytes((recorded.outcome.value or {}).get(name, {}))
        if expected == sent:
            return
        with within(None):
            if self.context.report.read().divergences:  # a replayed child may have diverged first
                return
        with self._compare_lock:
            difference = self.context.comparer.difference(
                {name: pack_bytes(expected)}, {name: pack_bytes(sent)}
            )
        if difference:
            whole_part = difference._replace(path=difference.path[:1])
            self._process.diverge(self._changed(recorded, whole_part, self.call_site()))

    def tool_has_changed(self, recorded: RecordedEffect) -> None:
        if self.continuation:
            self.continuation.require_run(recorded)

    def child_environment(self, recorded: RecordedEffect, span_id: str) -> dict[str, str]:
        """Return the variables that make a child process replay its part of `recorded`, under `span_id`."""
        handover = self._process.handover._replace(
            trace_id=self.trace_id, parent=span_id, pid=0, recorded=self._interpreters_under(recorded)
        )
        return handover.variables()

    def interrupt_if_due(self) -> None:
        self._process.interrupt_if_due()

    # Effects past the recording, under `verify` and `fork`.

    @property
    def has_left_recording(self) -> bool:
        return self.continuation is not None and self.continuation.has_left_recording

    def _continuation_policy(self, rules: AttemptRules) -> "ContinuationPolicy":
        from .continuation import ContinuationPolicy, spare_answers

        spare = self._matcher(spare_answers(rules.continuations), self._spare_difference, {})
        for earlier in rules.continuations:
            self.reads.extend(earlier.spans, their_scope=earlier.scope, scope=self.scope_id)
        return ContinuationPolicy(
            rules,
            recording=self.matcher,
            spare=spare,
            root_scope=self.scope_id,
            run_tools=self.context.plan.run_tools,
        )

    def _spare_difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        """Compare only the path of a model's URL, since the earlier attempt may have used another host."""
        if recorded.kind != Kind.MODEL or effect.kind != Kind.MODEL:
            return self._exact_difference(recorded, effect, commit=commit)
        requests = recorded.request_as(HttpRequest), effect.request_as(HttpRequest)
        old, new = ({**request, "url": urlsplit(request["url"]).path} for request in requests)
        return self.context.comparer.difference(old, new, commit=commit)

    @cached_property
    def _outside_answers(self) -> "OutsideAnswers":
        from .outside_answers import OutsideAnswers

        return OutsideAnswers(
            self.context, self.context.plan.policy or AttemptRules(), self._process.language
        )

    def _report_first_difference(self, scope: Scope, effect: Effect, recorded: RecordedEffect | None) -> None:
        """Report why a fork with no step is leaving the recording at this effect."""
        rules = self.context.plan.policy
        if not (self.continuation and rules and rules.fork and rules.fork.at is None):
            return
        if recorded and (overridden := self.continuation.overridden_part(effect)):
            divergence = self._changed(recorded, overridden, str(effect.site) if effect.site else None)
        else:
            divergence = replace(self.explain(scope, effect), advice=None)
        self.context.report.add(
            ReportEvent.FIRST_DIFFERENCE, self.recorder.redactor.value(asdict(divergence))
        )

    def _reported_call(self, scope: Scope, effect: Effect) -> ReportedCall:
        from ..wire.values import plain
        from .continuation import is_write

        redactor, enclosing = self.recorder.redactor, _enclosing_tool(scope)
        tool = effect if effect.kind == Kind.TOOL else enclosing.effect if enclosing else None
        return ReportedCall(
            redactor.text(effect.described()),
            redactor.value(effect.request),
            is_write(effect),
            tool is effect,
            tool.name if tool else None,
            redactor.value(plain(tool.request.get("arguments"))) if tool else None,
        )

    def _answer_from_outside(
        self, decision: "ContinuationDecision", scope: Scope, effect: Effect, start_ns: int | None
    ) -> Call | None:
        """Return the call for an effect at which the policy would end the attempt, if it can go on."""
        from .continuation import CallModel, FollowRecording, HaltAttempt, PerformGuarded

        rules, stubbed = self.context.plan.policy, _stubbed_tool(scope)
        assert rules and self.continuation
        is_stubbed = bool(stubbed and stubbed.is_certain)
        if stubbed and is_stubbed and (isinstance(decision, CallModel) or effect.kind == Kind.APPROVAL):
            return self._stop_tool(stubbed, scope, effect, start_ns)
        # The old code, and a fork before its step, must follow the recording.
        is_held = rules.interrupts or (effect.kind == Kind.TOOL and not rules.live and self.has_steps_left())
        # A trace has nothing of what its tools did inside, so another run can only answer a whole call.
        is_new_traced_tool = (
            self.context.plan.rebuilt
            and rules.borrows
            and decision == PerformGuarded(AnswerSource.RUN)
            and effect.name not in self.context.plan.run_tools
        )
        lacks_answer = is_new_traced_tool or isinstance(decision, FollowRecording | HaltAttempt)
        if (is_held and not self.has_left_recording) or not lacks_answer:
            return None
        may_borrow = not (stubbed and effect.changes_world)
        found = self._outside_answers.find(effect, may_borrow=may_borrow, is_in_tool=scope.tool is not None)
        if found is None:
            return stubbed and self._stop_tool(stubbed, scope, effect, start_ns)
        # A write in the middle of the recording does not excuse the steps that are left.
        if found.source != AnswerSource.INVENTED or not (effect.background or self.has_steps_left()):
            self._leave_recording()
        effect.details["live"] = found.source
        if found.lender:
            effect.details["lender"] = found.lender
        call = MatchedCall(self, self._blank_match(effect), self.recorder.begin(scope, effect, start_ns))
        if found.lender and not effect.background:
            self.context.report.add(ReportEvent.BORROWED, [self._reported_call(scope, effect), found.lender])
        if found.traced:
            call.recorded.effect = replace(effect, details=Details(traced=found.traced))
            call.answer = self.answer(call, effect)
            call.answer.is_final = True
        elif found.outcome:
            call.recorded.outcome = found.outcome
            call.answer = RecordedAnswer(call)
            call.answer.is_final = True
        return call

    def _stop_tool(self, tool: "StubbedCall", scope: Scope, effect: Effect, start_ns: int | None) -> Call:
        """Answer an effect so that the stubbed tool around it unwinds. Only the first such is recorded."""
        from . import invented
        from .stubbed_call import StoppingAnswer

        name, own_call = tool.recorded.effect.name, Call()
        if not tool.stops:
            self._leave_recording()
            effect.details["live"] = AnswerSource.CAPTURED
            own_call = self.recorder.begin(scope, effect, start_ns)
            if not effect.changes_world:
                why = "it needed an answer that nothing could give before it came to a write"
                self.context.report.add(ReportEvent.NOT_EXERCISED, [name, why])
        tool.stops += 1
        if tool.stops > _MAX_STOPS:
            self._report_unrunnable(scope, "it does not end when its requests fail")
            self._process.halt(_unanswered(effect), tool=name)
        call = MatchedCall(self, self._blank_match(effect), own_call)
        if tool.stops > 1 and invented.only_prepares(effect):  # such as the rollback on its way out
            call.recorded.outcome = invented.empty_success(effect, self._process.language)
            call.answer = RecordedAnswer(call)
        else:
            call.answer = StoppingAnswer(call)
        return call

    def _leave_recording(self) -> None:
        assert self.continuation
        self.continuation.has_left_recording = True
        self._report_leaving()

    def _report_if_not_exercised(self, call: RecordedEffect) -> None:
        if self.continuation and (why := self.continuation.why_not_run(call)):
            self.context.report.add(ReportEvent.NOT_EXERCISED, [self._shown_name(call.effect), why])
            if call.outcome and call.outcome.error:  # a verdict of `failed` lists nothing as not exercised
                self.context.note(f"The error of {call.effect.name} is the recorded one, since {why}.")

    def _shown_name(self, effect: Effect) -> str:
        """Return a tool's name, or a child's command without its secrets."""
        if effect.kind != Kind.PROCESS:
            return effect.name
        return self.recorder.redactor.text(shlex.join(effect.request_as(ProcessRequest)["command"]))

    def _carry_out(
        self,
        decision: "ContinuationDecision",
        scope: Scope,
        effect: Effect,
        recorded: RecordedEffect | None,
        start_ns: int | None,
    ) -> Call | None:
        """Do what the policy has decided, and return the call. Return None to follow the recording."""
        from . import continuation
        from .stubbed_call import StubbedCall, stub_note

        def begin(source: AnswerSource, answered_by: RecordedEffect | None = None) -> MatchedCall:
            if source == AnswerSource.STUB:
                self.context.note(stub_note(effect.name))
            effect.details["live"] = source
            own_call = self.recorder.begin(scope, effect, start_ns)
            return MatchedCall(self, answered_by or self._blank_match(effect), own_call)

        self._report_leaving()
        if isinstance(decision, continuation.ServeAnswer | continuation.PerformGuarded) and decision.is_spare:
            self.context.note("Steps past the recording were answered from an earlier `verify --live`.")
        match decision:
            case continuation.FollowRecording():
                return None
            case continuation.ServeAnswer(source, answered_by):
                call = begin(source, answered_by)
                is_traced = "traced" in answered_by.effect.details
                call.answer = self.answer(call, effect) if is_traced else self._recorded_answer(call)
                call.answer.is_final = source == AnswerSource.STUB
                return call
            case continuation.GiveOutcome(source, outcome):
                from .given_answer import GivenAnswer

                call = begin(source)
                call.answer = GivenAnswer(call, outcome, is_mcp=effect.is_mcp_tool)
                return call
            case continuation.PerformGuarded(source, earlier_call):
                return begin(source, earlier_call)
            case continuation.RunStubbed(stub, is_certain, earlier_call):
                if is_certain:
                    effect.details["live"] = AnswerSource.STUB
                if recorded:
                    self.run_tool(recorded, None)
                paired, own_call = (
                    earlier_call or self._blank_match(effect),
                    self.recorder.begin(scope, effect),
                )
                return StubbedCall(self, paired, own_call, stub=stub, is_certain=is_certain)
            case continuation.RunUnguarded():
                self._halt_if_run_before(effect)
                self.context.note(f"The tool {effect.name} ran for real, since --allow-tool names it.")
                self.context.report.add(ReportEvent.ALLOWED, recorded and recorded.span.span_id)
                return UnguardedCall(begin(AnswerSource.ALLOWED), self.recorder)
            case continuation.CallModel(changes):
                _show_changes(effect, changes)
                call = begin(AnswerSource.MODEL)
                call.recorded.outcome = self._call_model(effect, changes, recorded)
                call.answer = RecordedAnswer(call)
                call.answer.is_final = True
                return call
            case continuation.HaltAttempt():
                self._report_if_unrunnable(scope, _unanswered(effect), effect)
                self.context.report.add(ReportEvent.HALTED_CALL, self._reported_call(scope, effect))
                self.recorder.begin(scope, effect, start_ns)
                stop = self._changed_since_kept(scope, effect) or _unanswered(effect)
                self._process.halt(stop, tool=_tool_name(scope, effect))
            case continuation.RejectOptions(message):
                self._process.stop(message)
        assert_never(decision)

    def _halt_if_run_before(self, tool: Effect) -> None:
        """End the attempt if a try that was stopped has already run this tool for real."""
        from . import broker_client

        if (rules := self.context.plan.policy) and rules.is_unattended:
            reply = broker_client.announce_tool(self.context.scratch, broker_client.RealToolCall(tool.name))
            self._halt_if_told(reply, tool)

    def _halt_if_told(self, reply: "LiveCallResult", effect: Effect) -> None:
        if "halt" in reply:
            summary, advice = reply["halt"]
            self._process.halt(
                Divergence(DivergenceReason.UNANSWERED, summary, advice=advice, kind=effect.kind)
            )

    def _report_leaving(self) -> None:
        """The first time that the run is past its recording, report that. If live, let it read stdin."""
        if self.has_left_recording and not self._has_reported_leaving:
            self._has_reported_leaving = True
            if (rules := self.context.plan.policy) and rules.live:
                self.reads_stdin = True
            self.context.report.add(ReportEvent.LEFT_RECORDING, self.recorded_id)

    def _blank_match(self, effect: Effect) -> RecordedEffect:
        """Return a stand-in for the recorded effect of a call that has none. Nothing lies inside it."""
        with within(None):  # or the hooks would take the new id for a random value of the agent's
            span = Span(self.recorded_id, new_span_id(), None, effect.name, 0)
        return RecordedEffect(span, effect, Outcome(), lane().name)

    def _report_exchange(self, effect: Effect, outcome: Outcome | None) -> None:
        """Tell the broker of an answered effect, from which it rebuilds the history that a provider holds."""
        from . import broker_client

        plan = self.context.plan
        # A conversation that start-up began may have grown in requests or jobs that are not replayed.
        if effect.kind == Kind.MODEL or plan.is_for_host or self._spans is not plan.host:
            broker_client.report_exchange(self.context.scratch, effect, outcome)

    def _report_exchanges_inside(self, served: RecordedEffect) -> None:
        for parent in served.span.span_id, *self._interpreters_under(served):
            for inner in self._effects_by_parent.get(parent, ()):
                self._report_exchange(inner.effect, inner.outcome)
                self._report_exchanges_inside(inner)

    def _call_model(
        self, effect: Effect, changes: dict[str, Any], recorded: RecordedEffect | None
    ) -> Outcome:
        """Have the launcher call the real model, and return its response."""
        from . import broker_client

        rules = self.context.plan.policy
        assert rules and self.continuation
        headers, body = effect.sent or ({}, b"")
        request = broker_client.LiveCallRequest(
            url=effect.request_as(HttpRequest)["url"],
            headers=headers,
            body=body,
            changes=changes,
            protocol=effect.details_as(HttpDetails)["protocol"],
            allowed=rules.allowed,
            recorded_tokens=broker_client.recorded_tokens(recorded),
        )
        result = broker_client.call_model(self.context.scratch, request)
        if "problem" in result:
            self._process.stop(result["problem"])
        self._halt_if_told(result, effect)
        for note in result["notes"]:
            self.context.note(note)
        if "retrievable" in result:
            name, content = result["retrievable"]
            self.continuation.retrievable[name] = kept = self._blank_match(effect)
            head = result["head"] | {"headers": [["content-type", "application/json"]]}
            kept.outcome = Outcome(head, chunks=[content], times=[0, 0])
        return Outcome(result["head"], chunks=result["chunks"], times=[0] * (len(result["chunks"]) + 1))

    # Divergences.

    def explain(self, scope: Scope, effect: Effect) -> Divergence:
        """Return the divergence for an effect that has no match in the recording."""
        expected = self.matcher.expected(self.scope_id_of(scope), effect, lane().name)
        site = str(effect.site) if effect.site else None
        rules = self.context.plan.policy
        is_replaced = expected and rules and expected.recorded.span.span_id in rules.replaced_calls
        if (is_replaced or not expected) and (since_kept := self._changed_since_kept(scope, effect)):
            return since_kept
        if expected and expected.difference and expected.difference.path != ("name",):
            changed = self._changed(expected.recorded, expected.difference, site)
            if effect.kind == Kind.QUERY:
                changed.queries = (
                    expected.recorded.effect.request_as(QueryRequest),
                    effect.request_as(QueryRequest),
                )
                changed.step = changed.step or self._next_step()
            return changed
        tool, actual = _enclosing_tool(scope), effect.described()
        recorded = expected.recorded.effect.described() if expected else None
        if expected:
            summary = f"The agent asked for {actual}, where the recording has {recorded}."
        elif tool:
            summary = f"The agent asked for {actual}, but the tool {tool.effect.name} did no more."
        else:
            summary = f"The agent asked for {actual}, but the recording has no more steps."
        advice = MOVE_INTO_TOOL_ADVICE if effect.kind == Kind.CONNECTION else None
        return Divergence(
            DivergenceReason.UNRECORDED,
            summary,
            step=self.matcher.step_of(expected.recorded if expected else tool) or self._next_step(),
            recorded=recorded,
            actual=actual,
            call_site=site,
            advice=_OUTSIDE_CAPTURE_ADVICE if self._is_context_only else advice,
            kind=effect.kind,
        )

    def _changed_since_kept(self, scope: Scope, effect: Effect) -> Divergence | None:
        """Return how a model call past the recording differs from the one whose answer is kept, if one is."""
        if not self.continuation or effect.kind != Kind.MODEL:
            return None
        kept = self.continuation.next_spare(effect, self.scope_id_of(scope), lane().name)
        if not (kept and kept.difference):
            return None
        changed = self._changed(kept.recorded, kept.difference, str(effect.site) if effect.site else None)
        changed.summary = "A model call differs from the one whose answer was kept."
        return changed

    def _changed(self, recorded: RecordedEffect, difference: Difference, site: str | None) -> Divergence:
        phrase = recorded.effect.described()
        return Divergence(
            DivergenceReason.CHANGED,
            f"{phrase[0].upper()}{phrase[1:]} differs from the recording.",
            step=self.matcher.step_of(recorded),
            path=difference.path_text(),
            recorded=difference.recorded,
            actual=difference.actual,
            call_site=site,
            kind=recorded.effect.kind,
        )

    def _next_step(self) -> int:
        """Return the number of the first unmatched step, or one past the last step."""
        unmatched = next(self.matcher.unmatched_steps(self.scope_id), None)
        steps = (self.context.plan.steps.get(span.span_id, 0) for span in self._spans)
        return self.matcher.step_of(unmatched) or max(steps, default=0) + 1

    def diverge_at(self, recorded: RecordedEffect, problem: str) -> NoReturn:
        """Diverge because a matched effect's answer cannot be served. `problem` ends the sentence."""
        self._process.diverge(
            Divergence(
                DivergenceReason.CHANGED,
                f"The answer to {recorded.effect.described()} {problem}.",
                step=self.matcher.step_of(recorded),
                call_site=self.call_site(),
                kind=recorded.effect.kind,
            )
        )

    def refuse(self, action: str, advice: str | None = None) -> None:
        scope = current() or Scope(self)
        # The guard knows only the process's own run, but the action may belong to a request or a job.
        if isinstance(scope.session, Replayer) and scope.session is not self:
            scope.session.refuse(action, advice)
        self._process.at_unrecorded_effect(self)
        if self._is_context_only:
            advice = _OUTSIDE_CAPTURE_ADVICE
        elif scope.tool:
            advice = f"The tool {scope.tool.name} had to run, and a replay cannot simulate this part of it."
        tool = _enclosing_tool(scope)
        divergence = Divergence(
            DivergenceReason.BLOCKED,
            BLOCKED_SUMMARY.format(action),
            step=self.matcher.step_of(tool) if tool else self._next_step(),
            actual=action,
            call_site=self.call_site(),
            advice=advice,
        )
        if parked := self._process.park(self, divergence):
            parked.stall()
        self._diverge(scope, divergence)

    def _diverge(self, scope: Scope, divergence: Divergence, effect: Effect | None = None) -> NoReturn:
        """End the process. Under `verify` and `fork`, first report which tool was involved."""
        if self.continuation:
            self._report_if_unrunnable(scope, divergence, effect)
            if self.has_left_recording:
                self._process.halt(divergence, tool=_tool_name(scope))
            self.context.report.add(ReportEvent.WANTED, _tool_name(scope, effect))
        self._process.diverge(divergence)

    def _report_if_unrunnable(self, scope: Scope, divergence: Divergence, effect: Effect | None) -> None:
        """Tell a stop that shows what a replay cannot do from one that shows what the code now does."""
        rules, scope = self.context.plan.policy, current() or scope  # a connection's set-up is in no tool
        if effect is None:
            self._report_unrunnable(scope, f"it tries to {divergence.actual}, which cannot be done offline")
        elif rules and rules.fork:
            if not (rules.is_unattended and effect.changes_world):  # an old answer would hide the write
                self._report_unrunnable(scope, "it leaves the recording")
        elif effect.kind in _MAYBE_UNRECORDED_KINDS and not any(
            each.effect.kind == effect.kind for each in self.matcher.effects
        ):
            self._report_unrunnable(scope, f"the recording has nothing like {effect.described()}")

    def _report_unrunnable(self, scope: Scope, why: str) -> None:
        """Have the next attempt answer the tool or child in which this one is about to end, if it can."""
        if not (self.continuation and (rules := self.context.plan.policy)):
            return
        why, stubbed, tool = self.recorder.redactor.text(why), _stubbed_tool(scope), _enclosing_tool(scope)
        if stubbed:
            name = stubbed.recorded.effect.name
            self.context.report.add(ReportEvent.UNRUNNABLE, Unrunnable(name, name, why, is_recorded=False))
        elif tool:
            is_new = tool.effect.details.get("live") == AnswerSource.RUN
            if self.continuation.is_optional(tool) or (is_new and self._outside_answers.borrow(tool.effect)):
                self._report_stopped(tool, why)
        elif self._running_tools:  # native code may act on a thread of its own, which is in no scope
            for running in filter(self.continuation.is_optional, list(self._running_tools)):
                self._report_stopped(running, why)
        else:
            for call in self.matcher.effects:
                if call.span.span_id in rules.run and self.scope_id in self._interpreters_under(call):
                    self._report_stopped(call, why)

    def _report_stopped(self, call: RecordedEffect, why: str) -> None:
        from .continuation import served_key

        is_recorded = "live" not in call.effect.details
        stopped = Unrunnable(served_key(call), self._shown_name(call.effect), why, is_recorded)
        self.context.report.add(ReportEvent.UNRUNNABLE, stopped)

    def call_site(self) -> str | None:
        """Return the line of the user's code that is running."""
        site = call_site(Scope(self))
        return str(site) if site else None

    # Reads of the surroundings: variables, files, clocks, random values and stdin.

    def recorded_read(self, scope: Scope, kind: ReadKind, key: str) -> Any:
        if kind in VARIABLE_READS:
            return self._recall_variable(kind, key)
        if kind == ReadKind.SIGN_IN:
            return self.context.sign_ins.settings(key)
        context = self.context
        if kind in FILE_READS and context.plan.policy and key in context.plan.policy.fresh:
            return MISSING
        scope_id = self.scope_id_of(scope)
        with within(None):
            value = self.reads.take(scope_id, kind, key, lane().name)
            if value is MISSING:
                return self._unrecorded_read(scope_id, kind, key)
        if kind == ReadKind.FILE:
            value = with_todays_values(value, os.path.join(self.root, key))
        if context.has_secrets and kind != ReadKind.DATABASE:
            return restore_secrets(value, context.bindings)
        return value

    def _unrecorded_read(self, scope_id: str, kind: ReadKind, key: str) -> Any:
        """Return the best substitute for a read that the recording lacks, and note it for the user."""
        if kind in FILE_READS and self.has_written(os.path.normpath(os.path.join(self.root, key))):
            return MISSING
        value = self.reads.substitute(scope_id, kind, key)
        if kind in STDIN_READS:  # the recording may have been interrupted while it waited for input
            self._process.interrupt_if_due()
        elif self._is_context_only or self.has_left_recording:
            return value
        elif kind == ReadKind.FILE and value is MISSING:
            if os.path.exists(os.path.join(self.root, key)):  # a search may try many paths
                self.context.note(f"{key} was read from today's disk, since the recording did not read it.")
        elif "\t" in key:  # the key is a call stack
            file, function, _ = key.split("\n")[0].split("\t")
            what = "the clock" if kind in CLOCK_READS else "a random value"
            self.context.note(f"{function} in {file} read {what} where the recording did not.")
        return value

    def _recall_variable(self, kind: ReadKind, name: str) -> Any:
        """Return an environment variable's recorded value, None if it was unset, or MISSING.

        Anyone may have written an untrusted trace, so from one, libraries get only the SDKs' settings.
        """
        context, plan = self.context, self.context.plan
        if plan.policy and name in plan.policy.variables:
            return plan.policy.variables[name]
        is_for_library = kind == ReadKind.LIBRARY_VARIABLE
        stored_kind = ReadKind.VARIABLE if is_for_library else kind
        value = self.reads.first(self.scope_id, stored_kind, name)
        if value is MISSING and self._host:
            value = self._host.reads.first(self._host.scope_id, stored_kind, name)
        if is_for_library and not plan.trusted and value is not None:
            return MISSING
        if isinstance(value, str) and has_placeholder(value):
            with within(None):
                today = os.environ.get(name)
            if today and plan.trusted and context.bindings.matches(value, today):
                return today
        if isinstance(value, str) and context.moved_root:
            return context.moved_root.update(value)
        return value

    def scratch_file(self, content: bytes) -> str:
        return self.context.scratch_file(content)

    def has_written(self, path: str) -> bool:
        return self.context.overlay.has(self.context.overlay.resolve(path, follow=False))

    def has_changed(self, definitions: Iterable[str]) -> bool:
        changed = self.context.changed_definitions
        return bool(changed) and not changed.isdisjoint(definitions)

    def sleep_duration(self, seconds: float, *, by_user: bool) -> float:
        upcoming = self.matcher.next_in_lane(self.scope_id_of(current() or Scope(self)), lane().name)
        if upcoming and upcoming.details.get("is_poll"):  # the recording already has the response
            return 0
        if not by_user:
            return 0 if lane().name in self._lanes_awaiting_retry else seconds
        if seconds >= _IDLE_SLEEP_SECONDS:
            self._process.at_idle(self)
        return seconds

    # Requests and jobs.

    def entries(self, kind: EntryKind) -> Iterator[RunEntry]:
        return self._process.hosted_runs.entries(kind)

    def next_entry(self) -> RunEntry | None:
        hosted_runs = self._process.hosted_runs
        return hosted_runs.entry_of(spans) if (spans := hosted_runs.peek()) else None

    def register_job(self, name: str, start: Callable[[], None]) -> None:
        self._process.hosted_runs.job_starters[name] = start

    def holds_back_job(self, name: str) -> bool:
        return self._process.hosted_runs.holds_back(name)

    def enter(self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None) -> Session:
        return self._process.start_hosted_run(entry, labels)

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        if self._host and not self.ended:
            self._process.end_hosted_run(self, error, result)

    def at_exit(self) -> None:
        """Let a subclass report what it knows, just before the process exits by itself."""

    # The replay's own recording.

    def record_read(self, scope: Scope, kind: ReadKind, key: str, value: Any) -> None:
        self.recorder.record_read(scope, kind, key, value)

    def note(self, attributes: dict[str, Any]) -> None:
        if names.FAILURE in attributes:
            reason = self.recorder.redactor.text(attributes[names.FAILURE])
            self.context.report.add(ReportEvent.FAILURE, [self.recorded_id, reason])
        self.recorder.note(attributes)

    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None:
        self.recorder.gap(sentence, blocks_replay=blocks_replay)

    def fault(self, doing: str, error: Exception) -> None:
        """End the replay. Unlike a recording, it must not carry on, as it could reach a live service."""
        self.recorder.fault(doing, error)
        if isinstance(error, MemoryError):
            self._process.stop(f"The replay ran out of memory while {doing}. Run it where it can have more.")
        self._process.stop(FAULT_MESSAGE.format(doing, repr(error)))

    def learn_secret(self, name: str, value: str) -> None:
        self.recorder.learn_secret(name, value)

    def is_free_of_secrets(self, content: bytes) -> bool:
        return self.recorder.is_free_of_secrets(content)


def _enclosing_tool(scope: Scope) -> RecordedEffect | None:
    """Return the recorded call of the tool whose code is running in this scope."""
    return scope.parent.recorded if isinstance(scope.parent, MatchedCall) else None


def _stubbed_tool(scope: Scope) -> "StubbedCall | None":
    """Return the call of the innermost stubbed tool whose code is running in this scope."""
    return scope.parent.stubbed_tool if isinstance(scope.parent, MatchedCall) else None


def _without_defaults(*calls: Effect) -> list[object]:
    """Return the requests of two tool calls, less each argument that both leave at its default or omit."""
    arguments = [call.request_as(ToolRequest)["arguments"] for call in calls]
    if not all(isinstance(each, dict) for each in arguments):
        return [call.request for call in calls]
    defaults = (call.details_as(ToolDetails).get("defaults", ()) for call in calls)
    given = {
        name for each, left in zip(arguments, defaults, strict=True) for name in each if name not in left
    }
    return [
        {**call.request, "arguments": {name: value for name, value in each.items() if name in given}}
        for call, each in zip(calls, arguments, strict=True)
    ]


def _tool_name(scope: Scope, effect: Effect | None = None) -> str | None:
    """Return the name of the tool that is running, or else of the one that `effect` calls."""
    if scope.tool:
        return scope.tool.name
    return effect.name if effect and effect.kind == Kind.TOOL else None


def _show_changes(effect: Effect, changes: dict[str, Any]) -> None:
    """Put a fork's changes on a model call, so that the replay's own recording shows them."""
    if changes:
        effect.details_as(HttpDetails)["changed"] = changes
        effect.name = changes.get("model", effect.name)
        effect.attributes["gen_ai.request.model"] = effect.name


def _unanswered(effect: Effect) -> Divergence:
    return Divergence(
        DivergenceReason.UNANSWERED,
        f"The agent asked for {effect.described()}, which the recording cannot answer.",
        actual=effect.described(),
        call_site=str(effect.site) if effect.site else None,
        kind=effect.kind,
    )
