"""Verifies one run: red first, then today's code."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ..attempts import replay
from ..attempts.budget import Budget
from ..attempts.processes import Streams, rewinding
from ..attempts.runner import AttemptRunner, attempt_runner
from ..attempts.spec import ReplayOptions, make_spec
from ..attempts.target import find
from ..backend.loader import is_file
from ..config.limits import MIB
from ..errors import AgentReplayError
from ..model.run import moment
from ..model.verdict import Verdict
from ..store import temporary
from . import preparation, storage
from .code import CodeVersions, examine
from .options import AgentOutput, VerifyOptions
from .policies import PlannedAttempt
from .red import RedResult
from .samples import Samples

_LEAST_TIMEOUT = 120.0


@dataclass(slots=True)
class CheckedRun:
    """The outcome of verifying one run: a verdict, or the reason that there is none."""

    name: str
    agent: str | None = None
    verdict: Verdict | None = None
    output: str | None = None  # the agent's, if it was held
    problem: str | None = None  # why there is no verdict
    suggests_live: bool = False  # the verdict's advice is to verify again with --live


def verify(
    name: str,
    options: VerifyOptions,
    warn: Callable[[str], None],
    confirm: Callable[[str], bool],
    budget: Budget | None = None,
) -> CheckedRun:
    """Verify today's code against one run.

    `warn` is told what may go wrong, before anything runs. `confirm` is asked whether to run an untrusted
    command. Verifications that are given the same `budget` share one `--max-cost`.
    """
    started_ns, target = time.time_ns(), find(name)
    if options.update and not is_file(name):
        raise AgentReplayError(
            f"--update rewrites a bundle file, and {name} is not one. A stored run is updated without it."
        )
    usual_timeout = None if options.go_live else max(_LEAST_TIMEOUT, 3 * (target.run.duration_ms or 0) / 1000)
    replay_options = ReplayOptions(
        command=options.command,
        with_earlier=options.with_earlier,
        timeout=options.live.timeout or usual_timeout,
        folder=options.folder,
        streams=Streams(stdout=2) if options.output == AgentOutput.STDERR else Streams(),
        detached=options.detached,
    )
    replay.check_replayable(target, replay_options)
    replay_options.run_tools = options.live.run_tools  # after the check: a fix may call a new tool
    spec = make_spec([target], replay_options, replay.commands_for(target, replay_options, confirm, "verify"))
    fresh = [os.path.abspath(os.path.join(options.folder, path)) for path in options.fresh]
    with ExitStack() as stack:
        held = stack.enter_context(temporary.file()) if options.output == AgentOutput.HELD else None
        if held:
            spec = replace(spec, streams=Streams(stdout=held.fileno(), stderr=held.fileno()))
            stack.enter_context(rewinding(spec.streams, detached=spec.detached))
        runner = stack.enter_context(attempt_runner(spec, warn))
        checked = _check(name, replace(options, fresh=fresh), runner, budget, started_ns)
        if held:
            held.seek(max(held.seek(0, os.SEEK_END) - MIB, 0))
            checked.output = held.read().decode(errors="replace")
    return checked


def _check(
    name: str, options: VerifyOptions, runner: AttemptRunner, budget: Budget | None, started_ns: int
) -> CheckedRun:
    target, live = runner.target, options.live
    code = examine(target, options.patch, options.base, runner.spec.folder)
    if target.capabilities.has_javascript:
        from .node import find_the_error

        find_the_error(runner, code)
    brief = preparation.brief(target, code, has_variables=bool(live.variables))
    planned = PlannedAttempt(runner, brief, code, options, is_file=is_file(name))
    code.others = planned.files.texts | code.others
    samples = Samples(runner, brief, planned.plan)
    red = RedResult(runner, code, remembers=options.keep, with_earlier=options.with_earlier)
    if brief.failed:
        _show_red(red, code, planned, samples)
        brief.changed_otherwise |= red.packages_changed
    planned.policy.served |= red.served
    planned.policy.live = goes_live = options.go_live and not red.refuses
    if goes_live:
        samples.take_live(code, live, budget or Budget(live.max_cost))
    elif not samples.made:
        samples.take()
    worst = samples.worst
    verdict, suggests_live = worst.verdict, worst.suggests_live
    if brief.failed:
        suggests_live = suggests_live and not red.overrules(verdict)
        red.mark(verdict)
    verdict.notes[:0] = planned.notes
    verdict.diff = code.diff()
    verdict.time = moment(started_ns).isoformat(timespec="microseconds").replace("+00:00", "Z")
    verdict.duration_ms = round((time.time_ns() - started_ns) / 1e6)
    if goes_live and (samples.called_a_model or live.stubs or live.allowed or options.update):
        storage.keep_live_steps(name, worst, code, options)
    if options.keep:
        storage.keep_attempts(samples, worst)
    return CheckedRun(name, target.run.agent, verdict, suggests_live=suggests_live)


def _show_red(red: RedResult, code: CodeVersions, planned: PlannedAttempt, samples: Samples) -> None:
    """Where nothing has changed, one attempt is both the red and the green."""
    if red.is_proved or code.old is None:
        return
    policy = planned.policy
    if not (code.old or code.patched or policy.fresh or policy.variables or policy.live):
        sample = samples.take()
        if sample.reproduces_the_failure():
            red.note_proved(sample.result.plan)
            return
    red.prove(planned.plan, planned.failing_tools)
    if red.served or red.packages_changed:
        samples.made.clear()
