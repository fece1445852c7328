"""Verifies one run: red first, then today's code."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ..attempts import planner, replay
from ..attempts.launch import redirected
from ..attempts.runner import AttemptRunner, bench
from ..attempts.target import find
from ..backend.loader import is_file
from ..config.limits import MIB
from ..errors import AgentReplayError
from ..model.run import moment
from ..model.verdict import Verdict
from ..store import temporary
from . import preparation, storage
from .code import CodeVersions, examine
from .options import VerifyOptions
from .policies import PlannedAttempt
from .red import RedResult
from .samples import Samples

_LEAST_TIMEOUT = 120.0


@dataclass(slots=True)
class CheckedRun:
    name: str
    agent: str | None = None
    verdict: Verdict | None = None
    output: str | None = None  # the agent's, if it was held
    problem: str | None = None  # why there is no verdict


def verify(
    name: str, options: VerifyOptions, warn: Callable[[str], None], confirm: Callable[[str], bool]
) -> CheckedRun:
    """`warn` hears what may go wrong, before anything runs. `confirm` vets an untrusted command."""
    started, subject = time.time_ns(), find(name)
    if options.update and not is_file(name):
        raise AgentReplayError(
            f"--update rewrites a bundle file, and {name} is not one. A stored run is updated without it."
        )
    usual = None if options.live else max(_LEAST_TIMEOUT, 3 * (subject.run.duration_ms or 0) / 1000)
    launch = planner.ReplayOptions(
        options.command, with_earlier=options.with_earlier, stdout_to_stderr=options.output == "stderr"
    )
    launch.timeout = options.going.timeout or usual
    replay.check(subject, launch)
    launch.run_tools = options.going.run_tools
    commands = replay.commands_for(subject, launch, confirm, "verify")
    options = replace(options, fresh=list(map(os.path.abspath, options.fresh)))
    target = os.path.abspath(name) if is_file(name) else name
    with bench(subject, launch, commands, warn) as made, ExitStack() as held:
        if options.output == "held":
            output = held.enter_context(temporary.file())
            held.enter_context(redirected({1: output, 2: output}))
        verdict = _verdict(target, options, made, started)
        checked = CheckedRun(name, subject.run.agent, verdict)
        if options.output == "held":
            output.seek(max(output.seek(0, os.SEEK_END) - MIB, 0))
            checked.output = output.read().decode(errors="replace")
    return checked


def _verdict(name: str, options: VerifyOptions, made: AttemptRunner, started_ns: int) -> Verdict:
    going, code = options.going, examine(made.subject, options.patch, options.base)
    if made.subject.has_node:
        from .node import find_the_error

        find_the_error(made, code)
    brief = preparation.brief(made.subject, code, has_variables=bool(going.variables))
    planned = PlannedAttempt(made, brief, code, options, is_file=is_file(name))
    code.others = planned.files.texts | code.others
    samples, red = Samples(made, brief, planned.plan), RedResult(made, code, remembers=options.keep)
    if brief.failed:
        _show_red(red, code, planned, samples)
        brief.changed_otherwise |= red.packages_changed
    planned.policy.served |= red.served
    planned.policy.live = live = options.live and not red.refuses
    if live:
        samples.take_live(code, going)
    elif not samples.made:
        samples.take()
    worst = samples.worst
    verdict = worst.result
    if brief.failed:
        red.mark(verdict)
    verdict.notes[:0] = planned.notes
    verdict.diff = code.diff()
    verdict.time = moment(started_ns).isoformat(timespec="microseconds").replace("+00:00", "Z")
    verdict.duration_ms = round((time.time_ns() - started_ns) / 1e6)
    if live and (samples.called_a_model or going.stubs or going.allowed or options.update):
        storage.keep_live_steps(name, worst, made, code, options)
    if options.keep:
        storage.keep_attempts(samples, worst, made)
    return verdict


def _show_red(red: RedResult, code: CodeVersions, planned: PlannedAttempt, samples: Samples) -> None:
    """Where nothing has changed, one attempt is both the red and the green."""
    if red.is_proved or code.old is None:
        return
    policy = planned.policy
    if not (code.old or code.patched or policy.fresh or policy.variables or policy.live):
        made = samples.take()
        if samples.reproduced:
            red.note_proved(made.plan)
            return
    red.prove(planned.plan, planned.failing_tools)
    if red.served or red.packages_changed:
        samples.made.clear()
