"""Makes the plan for an attempt: which source, files and tools are today's, and which are the recording's."""

from dataclasses import replace

from ..attempts import replay
from ..attempts.runner import AttemptRunner
from ..attempts.tool_facts import tools_in
from ..model.kinds import Kind
from ..model.span import Span
from ..model.verdict import VerdictKind
from ..replay.plan import Plan
from ..replay.policy import AttemptRules
from . import continuations, surroundings
from .code import CodeVersions
from .options import VerifyOptions
from .preparation import VerifyBrief


class PlannedAttempt:
    def __init__(
        self,
        runner: AttemptRunner,
        brief: VerifyBrief,
        code: CodeVersions,
        options: VerifyOptions,
        *,
        is_file: bool,
    ) -> None:
        target, live = runner.target, options.live
        self.plan = plan = replace(runner.spec.plan)
        self.notes = replay.warnings_about(runner.spec)
        for sentence in self.notes:
            runner.warn(sentence)
        own = target.own_spans
        self.files = surroundings.compare(target.spans_with_host, options.fresh, code.patched, code.folder)
        if self.files.stale:
            self.notes.append(
                f"Served as recorded, though different on the disk: {', '.join(self.files.stale)}. "
                "To read today's, add the file to git or name it with --fresh."
            )
        self.policy = plan.policy = AttemptRules(
            supplied=code.patched,
            probes=brief.watch.probes(),
            last_step=_last_step(brief, plan, own),
            fresh=self.files.fresh,
            variables=live.variables,
            stubs=live.stubs,
            allowed=live.allowed,
            live=options.go_live,
            interrupts=False,
        )
        if target.run.error:
            self.policy.error_type, self.policy.known = target.run.error.type, brief.known_files
        if target.capabilities.has_javascript:
            from .node import put_probes

            put_probes(self.policy, brief.watch, code)
        self.failing_tools = self._choose_tools(brief, own)
        plan.changed = list(code.definitions)
        earlier = continuations.stored(target, look_in_store=options.keep and is_file)
        anew = options.go_live and (
            live.samples or (earlier and earlier[0].get("verdict") == VerdictKind.FAILED)
        )
        if earlier and not anew:
            self.policy.continuations = list(map(continuations.unpacked, earlier))
            plan.changed += continuations.changed_since(earlier[0], code)

    def _choose_tools(self, brief: VerifyBrief, spans: list[Span]) -> set[str]:
        """Gives the names of those in which the run failed."""
        tools, policy = tools_in(spans), self.policy
        policy.pure = tools.pure
        if policy.fresh or policy.variables:  # there is no telling which tools use what was read at the start
            policy.run |= dict.fromkeys(tools.pure, "")
        for scope in self.files.readers:
            policy.run |= dict.fromkeys(tools.enclosing_calls(scope), "a file that it reads has changed")
        failing = tools.enclosing_calls(brief.target.failed_at) if brief.target.run.error else []
        policy.run |= dict.fromkeys(failing, "the run failed in it")
        return {tools.calls[key].effect.name for key in failing}


def _last_step(brief: VerifyBrief, plan: Plan, spans: list[Span]) -> str | None:
    steps = brief.target.run.steps
    last = max(
        (step.step for step in steps if step.parent is None and step.kind != Kind.RETRIEVAL), default=-1
    )
    own = (
        span for span in spans if plan.steps.get(span.span_id) == last and span.parent_id not in plan.steps
    )
    return next((span.span_id for span in own), None)
