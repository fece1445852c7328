"""Plans an attempt: decides which source, files and tools are today's, and which are the recording's."""

from dataclasses import replace

from ..attempts import replay
from ..attempts.runner import AttemptRunner
from ..attempts.tool_facts import tools_in
from ..model.span import Span
from ..model.verdict import VerdictKind
from ..replay.policy import AttemptRules
from . import continuations, surroundings
from .code import CodeVersions
from .options import VerifyOptions
from .preparation import VerifyContext


class PlannedAttempt:
    """The plan for running today's code against a recording, with notes for the user about it."""

    def __init__(
        self,
        runner: AttemptRunner,
        context: VerifyContext,
        code: CodeVersions,
        options: VerifyOptions,
        *,
        is_file: bool,
    ) -> None:
        target, live = runner.target, options.live
        self.plan = plan = replace(runner.spec.plan)
        self.notes = replay.warnings_about(runner.spec)
        for warning in self.notes:
            runner.warn(warning)
        own_spans = target.own_spans
        self.files = surroundings.compare(target.spans_with_host, options.fresh, code.patched, code.folder)
        context.doubtful_files = self.files.doubtful
        if self.files.stale:
            self.notes.append(
                f"These files differ on disk, but were served as recorded: {', '.join(self.files.stale)}. "
                "To use today's version, add the file to git or name it with --fresh."
            )
        self.policy = plan.policy = AttemptRules(
            supplied=code.patched,
            fresh=self.files.fresh,
            variables=live.variables,
            stubs=live.stubs,
            allowed=live.allowed,
            live=options.go_live,
            interrupts=False,
        )
        # Watching slows the agent, and only informs the review of a first fix.
        has_changes = code.changed or code.other_files or self.files.fresh or live.variables
        is_first_fix = (has_changes or not code.is_exact) and not context.accepted
        if target.run.error and is_first_fix and not context.may_pass_by_expectations:
            self.policy.watch = context.place.watch(target.run.error)
        self.failing_tools = self._choose_tools_to_run(context, own_spans)
        plan.changed = list(code.definitions)
        stored = continuations.load(target, look_in_store=options.keep and is_file)
        # Sampling needs new answers, and so does a retry after a continuation that failed.
        needs_new_answers = options.go_live and (
            live.samples or (stored and stored[0].get("verdict") == VerdictKind.FAILED)
        )
        if stored and not needs_new_answers:
            self.policy.continuations = list(map(continuations.unpack, stored))
            plan.changed += continuations.changed_since(stored[0], code)

    def _choose_tools_to_run(self, context: VerifyContext, spans: list[Span]) -> set[str]:
        """Mark the tool calls that must run, and return the names of the tools in which the run failed."""
        tools, policy = tools_in(spans), self.policy
        policy.pure = tools.pure
        if context.target.capabilities.has_exact_tools:
            policy.run |= dict.fromkeys(tools.calls, "")
        for scope in self.files.readers:
            policy.run |= dict.fromkeys(tools.enclosing_calls(scope), "a file that it reads has changed")
        failing = tools.enclosing_calls(context.target.failed_at) if context.target.run.error else []
        policy.run |= dict.fromkeys(failing, "the run failed in it")
        return {tools.calls[key].effect.name for key in failing}
