"""Makes the plan for an attempt: which source, files and tools are today's, and which are the recording's."""

from ..attempts import planner, replay
from ..attempts.runner import AttemptRunner
from ..attempts.tool_facts import tools_in
from ..model.span import Span
from ..replay.plan import Plan
from ..replay.policy import AttemptRules
from . import continuations, surroundings
from .code import CodeVersions
from .options import VerifyOptions
from .preparation import VerifyBrief


class PlannedAttempt:
    def __init__(
        self,
        bench: AttemptRunner,
        brief: VerifyBrief,
        code: CodeVersions,
        options: VerifyOptions,
        *,
        is_file: bool,
    ) -> None:
        subject, going = bench.subject, options.going
        self.plan = plan = planner.make_plan(subject, bench.options, compare=False)
        self.notes = list(replay.warnings_about(subject, bench.options, plan))
        for sentence in self.notes:
            bench.warn(sentence)
        own = subject.host if subject.rebuilt else subject.loaded.spans
        read = [*subject.host, *(own if subject.is_hosted else ())]
        self.files = surroundings.compare(read, options.fresh, code.patched)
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
            variables=going.variables,
            stubs=going.stubs,
            allowed=going.allowed,
            live=options.live,
            interrupts=False,
        )
        if subject.run.error:
            self.policy.error_type, self.policy.known = subject.run.error.type, brief.known_files
        if subject.has_node:
            from .node import put_probes

            put_probes(self.policy, brief.watch, code)
        self.failing_tools = self._choose_tools(brief, own)
        plan.changed = list(code.definitions)
        earlier = continuations.stored(subject, look_in_store=options.keep and is_file)
        anew = options.live and (going.samples or (earlier and earlier[0].get("verdict") == "failed"))
        if earlier and not anew:
            self.policy.continuations = list(map(continuations.unpacked, earlier))
            plan.changed += continuations.changed_since(earlier[0], code.definitions)

    def _choose_tools(self, brief: VerifyBrief, spans: list[Span]) -> set[str]:
        """Gives the names of those in which the run failed."""
        tools, policy = tools_in(spans), self.policy
        policy.pure = tools.pure
        if policy.fresh or policy.variables:  # there is no telling which tools use what was read at the start
            policy.run |= dict.fromkeys(tools.pure, "")
        for scope in self.files.readers:
            policy.run |= dict.fromkeys(tools.around(scope), "a file that it reads has changed")
        failing = tools.around(brief.failed_at) if brief.subject.run.error else []
        policy.run |= dict.fromkeys(failing, "the run failed in it")
        return {tools.calls[key].effect.name for key in failing}


def _last_step(brief: VerifyBrief, plan: Plan, spans: list[Span]) -> str | None:
    steps = brief.subject.run.steps
    last = max((step.step for step in steps if step.parent is None and step.kind != "retrieval"), default=-1)
    own = (
        span for span in spans if plan.steps.get(span.span_id) == last and span.parent_id not in plan.steps
    )
    return next((span.span_id for span in own), None)
