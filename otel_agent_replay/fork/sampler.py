"""Takes samples of forks of one run. `fork`, `experiment` and `blame` are all built on this."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Self

from ..attempts import replay
from ..attempts.broker import Broker
from ..attempts.journal import SampleJournal
from ..attempts.processes import Streams
from ..attempts.result_guesses import run_with_best_guess
from ..attempts.runner import attempt_runner, keep_attempt
from ..attempts.spec import ReplayOptions, changed_definitions, make_spec
from ..attempts.target import ReplayTarget
from ..attempts.tool_facts import tools_of
from ..backend.local_backend import append_to_spool
from ..backend.replay_notes import append_annotation
from ..diagnose.criterion import Criterion
from ..edits.sources import sources
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.run import Run
from ..replay.policy import AttemptRules, Fork
from ..verify import surroundings
from ..verify.assessment import Assessor
from ..verify.options import LiveOptions
from ..wire.annotations import AnnotationKind
from .attempt_outcome import fork_result
from .expectations import hold_to_expectations
from .result import ForkResult
from .sample_group import SampleGroup

# With nobody watching, a sample may make twice the model calls of its recording, and this many more.
_SPARE_CALLS = 25
_GRACE_SECONDS = 3  # after Ctrl-C, for answers that are paid for and on their way to reach the journal


class ForkSampler:
    """A context manager whose `sample` may be called from many threads at once.

    The agent has no terminal, and its output is dropped. A tool call that the recording lacks runs under
    the guard, another stored run answers its reads, and its first write stops the sample. A write outside
    any tool is captured, as under `verify`.

    If `is_attended`, as under `fork`, the agent has the streams in `options` and a person to ask, so only
    the main thread may take samples. The options alone then say how a new tool call is answered.
    """

    def __init__(
        self,
        target: ReplayTarget,
        live: LiveOptions,
        options: ReplayOptions,
        group: SampleGroup,
        *,
        warn: Callable[[str], None] = lambda _: None,
        confirm: Callable[[str], bool] = lambda _: False,
        is_attended: bool = False,
        verb: str = "experiment",
        criterion: Criterion | None = None,
    ) -> None:
        """Raise if the run cannot be replayed. `confirm` and `verb` are as for `replay.commands_for`.

        With a `criterion`, a sample that its judge rejects is marked as failed.
        """
        replay.check_replayable(target, options)
        self.target, self._live, self._group = target, live, group
        self._warn, self._is_attended = warn, is_attended
        options = replace(options, run_tools=live.run_tools, timeout=live.timeout)
        spec = make_spec([target], options, replay.commands_for(target, options, confirm, verb))
        spec.plan.changed = changed_definitions(spec)
        self._spec = replace(spec, cancelled=group.cancelled)
        self._sources = [source.today or "" for source in sources(target.host, spec.folder)]
        self._tools = tools_of(target)
        self._assessor = Assessor(target, criterion, group.budget)
        self._readings: dict[str, int] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            spec = self._spec
            if not self._is_attended:
                nowhere = resources.enter_context(open(os.devnull, "wb")).fileno()
                spec = replace(spec, streams=Streams(None, nowhere, nowhere), detached=True)
            self._runner = resources.enter_context(attempt_runner(spec, self._warn))
            for warning in replay.warnings_about(spec):
                self._warn(warning)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type and not issubclass(error_type, Exception):  # Ctrl-C
            self._group.cancel()
        self._resources.close()

    def sample(self, change: Fork, key: str) -> ForkResult:
        """Run the agent once. `key` tells this sample from the run's others, also after a restart."""
        plan = replace(self._spec.plan, signal=None, policy=self._rules(change))
        if change.at is None:
            plan.readings = self._best_readings()
        else:
            check_step(self.target.run, change)
        broker = self._broker(f"{change.at} {key}")
        try:
            attempt = self._runner.attempt(plan, broker)
        except BaseException:
            if self._group.journal:
                broker.wait(_GRACE_SECONDS)
            raise
        result = fork_result(attempt, broker, change, self._tools)
        if result.run:
            path = attempt.spool_path(attempt.trace_id)
            at = change.at or (result.first_difference and result.first_difference.step)
            append_annotation(path, AnnotationKind.FORK, attempt.trace_id, {"at": at})
            if annotation := hold_to_expectations(result, self.target, self._assessor):
                append_to_spool(path, annotation)
        return result

    def keep(self, result: ForkResult) -> None:
        """Store a sample as a fork of the run."""
        if result.run and result.attempt:
            with self._lock:
                keep_attempt(result.attempt)

    def _broker(self, key: str) -> Broker:
        group, run = self._group, self.target.run
        recorded_calls = sum(step.kind == Kind.MODEL for step in run.steps)
        return Broker(
            self._spec,
            self._sources,
            group.budget,
            backoff=group.backoff,
            journal=SampleJournal(group.journal, run.trace_id, key) if group.journal else None,
            most_calls=None if self._is_attended else 2 * recorded_calls + _SPARE_CALLS,
        )

    def _rules(self, change: Fork) -> AttemptRules:
        live = self._live
        fresh, readers = self._edited_files if change.at is None else (set(), set())
        return AttemptRules(
            fresh=fresh,
            run=self._tools_to_run(change, readers),
            pure=self._tools.pure,
            stubs=live.stubs,
            allowed=live.allowed,
            variables=live.variables,
            live=True,
            allow_reads=live.allow_reads,
            fork=change,
            captures_writes=self.target.capabilities.has_exact_tools,
            is_unattended=not self._is_attended,
            borrows=not self._is_attended,
            writes=set() if self._is_attended else self._tools.possible_writes(),
        )

    def _tools_to_run(self, change: Fork, readers: set[str]) -> dict[str, str]:
        """Return the recorded tool calls whose answers would hide the change, each with the reason."""
        tools, steps = self._tools, self._spec.plan.steps

        def around(numbers: set[int | None], reason: str) -> dict[str, str]:
            spans = (span for span in tools.parents if span in steps and steps[span] in numbers)
            return {key: reason for span in spans for key in tools.enclosing_calls(span) if key != span}

        later = [] if self._is_attended else self.target.run.steps[(change.at or 1) - 1 :]
        return (
            {key: "it reads an edited file" for span in readers for key in tools.enclosing_calls(span)}
            | around({step.step for step in later if step.kind == Kind.MODEL}, "it calls a model")
            | around({change.at}, f"step {change.at} lies within it")
        )

    @cached_property
    def _edited_files(self) -> tuple[set[str], set[str]]:
        """The project's files that have changed since the run read them, and the spans that read them."""
        spans, folder = self.target.spans_with_host, self._spec.folder
        files = surroundings.compare(spans, [], {}, folder)
        if files.doubtful:  # git does not track them, but they may be prompts all the same
            files = surroundings.compare(spans, list(map(os.path.normpath, files.doubtful)), {}, folder)
        return files.fresh, files.readers

    def _best_readings(self) -> dict[str, int]:
        """Find offline what a rebuilt run's tools returned. A wrong guess would pass for a change."""
        if self.target.capabilities.has_exact_tools:
            return {}
        with self._lock:
            if self._readings is None:
                best = run_with_best_guess(self._runner.spec, lambda each: not each.divergence(), self._warn)
                best.discard()
                self._readings = best.plan.readings
            return self._readings


def check_step(run: Run, change: Fork, call_kinds: tuple[Kind, ...] = (Kind.TOOL,)) -> None:
    """Raise unless the fork step exists and, if its result is replaced, is one of `call_kinds`."""
    if change.at is None or not 1 <= change.at <= len(run.steps):
        step_range = f"Its steps are 1 to {len(run.steps)}" if run.steps else "It has no steps"
        raise AgentReplayError(
            f"{run.id} has no step {change.at}. {step_range}: `agent-replay show {run.id}` lists them."
        )
    step = run.steps[change.at - 1]
    if change.outcome and step.kind not in call_kinds:
        tools = ", ".join(str(each.step) for each in run.steps if each.kind in call_kinds) or "none"
        raise AgentReplayError(
            f"Step {change.at} of {run.id} is not a tool call, so it has no result to "
            f"replace. Its tool steps: {tools}."
        )
