"""Plans an attempt: decides which source, files and tools are today's, and which are the recording's."""

from dataclasses import replace

from ..attempts import replay
from ..attempts.runner import AttemptRunner
from ..attempts.target import ReplayTarget
from ..attempts.tool_facts import is_projects_child, tools_in
from ..backend.selection import open_backend
from ..model.verdict import VerdictKind
from ..replay.continuation import has_code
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
        self.files = surroundings.compare(target.spans_with_host, options.fresh, code.patched, code.folder)
        context.doubtful_files = self.files.doubtful
        if self.files.stale:
            self.notes.append(
                f"These files differ on disk, but were served as recorded: {', '.join(self.files.stale)}. "
                "To use today's version, add the file to git or name it with --fresh."
            )
        is_exact = target.capabilities.has_exact_tools
        self._suspects = _suspected_tools(target)
        self.policy = plan.policy = AttemptRules(
            supplied=code.patched,
            fresh=self.files.fresh,
            variables=live.variables,
            stubs=live.stubs,
            allowed=live.allowed,
            live=options.go_live,
            interrupts=False,
            runs_new_code=is_exact or bool(self._suspects),
            captures_writes=is_exact,
            borrows=is_exact and options.keep and open_backend().has_history(for_file=is_file),
        )
        # Watching slows the agent, and only informs the review of a first fix.
        has_changes = code.changed or code.other_files or self.files.fresh or live.variables
        self.policy.old_code = code.old_files if has_changes else None
        is_first_fix = (has_changes or not code.is_exact) and not context.accepted
        if target.run.error and is_first_fix and not context.may_pass_by_expectations:
            self.policy.watch = context.place.watch(target.run.error)
        self.failing_tools = self._choose_code_to_run(context, code.folder)
        self.stored_continuations = stored = continuations.load(
            target, look_in_store=options.keep and is_file
        )
        # Sampling needs new answers, and so does a retry after a continuation that failed.
        needs_new_answers = options.go_live and (
            live.samples or (stored and stored[0].get("verdict") == VerdictKind.FAILED)
        )
        if stored and not needs_new_answers:
            self.policy.continuations = list(map(continuations.unpack, stored))

    def drop_stubs_of_suspects(self) -> None:
        """Stub no tool in which the run may have failed, since the stub could hide that it still does."""
        stubs = self.policy.stubs
        self.policy.stubs = {name: stub for name, stub in stubs.items() if name not in self._suspects}
        self.notes += [
            f"The stub for {name} was not used, since the run may have failed in that tool."
            for name in sorted(self._suspects & stubs.keys())
        ]

    def _choose_code_to_run(self, context: VerifyContext, folder: str) -> set[str]:
        """Mark the tools and children that run, and return the names of the tools in which the run failed."""
        target, policy = context.target, self.policy
        tools = tools_in(target.spans_with_host)
        failing = tools.enclosing_calls(target.failed_at) if target.run.error else []
        failing_names = {tools.calls[key].effect.name for key in failing}
        if target.capabilities.has_exact_tools:
            policy.run = {key: "" for key, call in tools.calls.items() if has_code(call.effect)}
            policy.run |= {
                each.span.span_id: "" for each in tools.children if is_projects_child(each, folder)
            }
            unrecorded = tools.with_unrecorded_queries - failing_names
            policy.why_served = dict.fromkeys(unrecorded, "its queries were not recorded")
            policy.served = unrecorded
        policy.run |= dict.fromkeys(failing, "the run failed in it")
        return failing_names


def _suspected_tools(target: ReplayTarget) -> set[str]:
    """Return the tools in which a rebuilt run may have failed: a model asked for them, and got no result."""
    if not (target.rebuilt and target.run.error) or target.failed_at:
        return set()
    return {request.part["name"] for request in target.rebuilt.requests if request.step is None}
