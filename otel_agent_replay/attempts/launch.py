"""`run_attempt`: starts the processes of one replay, and collects what they report."""

import os
import signal
import tempfile
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from .. import config
from ..errors import AgentReplayError
from ..launcher.child import ChildExit
from ..launcher.proxy.confinement import shared_memory
from ..launcher.root_span import RootSpan, signal_name
from ..record.ids import new_trace_id
from ..replay.overlay import clean_up
from ..replay.report import AttemptReport, ReportEvent, ReportFile
from ..store import temporary
from ..wire import attributes as names
from .backstops import asking_about_native_code, with_backstops
from .errors import AttemptCancelled
from .processes import run_attached, run_detached
from .result import AttemptResult
from .runtimes import AttemptSetup, Runtime
from .spec import HOME_VARIABLE, AttemptSpec

STAND_IN_KEY = "agent-replay-needs-no-key"
# SDKs refuse to start without a key, and a trace does not say which ones the agent had.
_KEY_VARIABLES = (
    *(f"{name}_API_KEY" for name in ("OPENAI", "ANTHROPIC", "GEMINI", "AZURE_OPENAI", "GROQ", "MISTRAL")),
    *("OPENROUTER_API_KEY", "DEEPSEEK_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)


def run_attempt(spec: AttemptSpec) -> AttemptResult:
    """Replay once, as a new run in the store at `spec.home`. Raise if the replay could not take place.

    The caller's environment, folder and descriptors are left alone.
    """
    _check_not_cancelled(spec.cancelled)
    replay_ids = {recorded: new_trace_id() for recorded in spec.plan.replay_ids}
    spec = replace(spec, plan=replace(spec.plan, replay_ids=replay_ids))
    scratch = tempfile.mkdtemp(prefix=temporary.PREFIX, dir=temporary.parent_folder())
    try:
        spec.plan.save(scratch)
        setup = AttemptSetup(
            plan=spec.plan,
            scratch=scratch,
            folder=spec.folder,
            home=spec.home,
            environment=_environment(spec),
            stderr=spec.streams.stderr,
            has_own_command=bool(spec.own_command),
        )
        with (
            asking_about_native_code(setup, detached=spec.detached),
            spec.service(scratch) if spec.service else nullcontext(),
            spec.target.runtime.serving(setup),
        ):
            ended = _run_commands(spec, setup)
        report = ReportFile(scratch).read()
    finally:
        shared_memory.remove_own(scratch)
        clean_up(scratch)
    _check_took_place(spec, report, ended)
    if rebuilt := spec.target.rebuilt:
        from .rebuilt_result import RebuiltAttemptResult

        return RebuiltAttemptResult(spec, report, ended, rebuilt)
    return AttemptResult(spec, report, ended)


def _environment(spec: AttemptSpec) -> dict[str, str]:
    environment = dict(spec.environment)
    if spec.home != config.home():
        environment |= {HOME_VARIABLE: spec.home, **config.without_cluster()}
    if not spec.target.capabilities.has_surroundings:
        environment = dict.fromkeys(_KEY_VARIABLES, STAND_IN_KEY) | environment
        # Without this, LangSmith's client runs `git describe`, for which a trace has no answer.
        environment.setdefault("LANGCHAIN_REVISION_ID", "replay")
    return environment


def _run_commands(spec: AttemptSpec, setup: AttemptSetup) -> ChildExit:
    """Run each command in turn, until one leaves the recording. Return how the last of them ended."""
    target, runtime, report_file = spec.target, spec.target.runtime, ReportFile(setup.scratch)
    watchdog = _ReportWatchdog(
        setup.scratch, report_file, runtime, spec.timeout, spec.detached, spec.cancelled
    )
    run = run_detached if spec.detached else run_attached
    root = _root_span(spec, setup.scratch)
    with suppress(OSError):  # a read-only store can still be replayed from
        root.start()
    try:
        for command, interpreter in zip(spec.commands, target.interpreters, strict=False):
            # The user's own command may start any of the recorded processes.
            candidates = target.interpreters if spec.own_command else [interpreter]
            handover = root.handover._replace(recorded=[span.span_id for span in candidates])
            launch = with_backstops(runtime.launch(setup, command, interpreter, handover), setup, runtime)
            ended = run(launch, spec.streams, watchdog)
            report = report_file.read()
            if report.divergences or report.fault or report.timeout or ended.received:
                break
        root.end(None if report.halted else ended)
    finally:
        root.keep_or_discard(failed=True)  # which keeps the run, whatever its outcome
    return ended


def _root_span(spec: AttemptSpec, scratch: str) -> RootSpan:
    target, host_id = spec.target, spec.plan.host[0].trace_id
    labels = {names.ORIGIN: host_id, names.CONTEXT_ONLY: target.is_hosted}
    shown = spec.own_command or target.run.command or spec.commands[0]
    return RootSpan(
        spec.plan.replay_ids[host_id],
        target.run.agent,
        shown,
        labels,
        scratch=scratch,
        home=spec.home,
        folder=spec.folder,
        environment=spec.environment,
    )


@dataclass(slots=True)
class _ReportWatchdog:
    """Ends an attempt early, by killing the processes that its report lists."""

    scratch: str
    report_file: ReportFile
    runtime: Runtime
    timeout: float | None
    detached: bool
    cancelled: threading.Event | None

    def end_for_timeout(self, child: int) -> bool:
        if not self.timeout:
            return False
        self.report_file.add(ReportEvent.TIMEOUT, self.timeout)
        processes = self._report().processes
        self.runtime.end_descendants(child)
        self._kill([*reversed(processes), child], child)
        return True

    def end_if_abandoned(self, child: int) -> bool:
        """Kill the first process, which may be waiting for an answer from the one that gave up."""
        if self.detached:
            _check_not_cancelled(self.cancelled)  # `run_detached` kills the processes on its way out
        if not os.path.exists(os.path.join(self.scratch, ReportEvent.ABANDONED)):
            return False
        if (report := self._report()).abandoned:
            self._kill(report.processes[:1], child)
        return report.abandoned

    def _report(self) -> AttemptReport:
        for _ in range(10):
            with suppress(ValueError):  # a process is in the middle of writing a long line
                return self.report_file.read()
        return AttemptReport()

    def _kill(self, pids: list[int], child: int) -> None:
        group = child if self.detached else os.getpgrp()
        for pid in pids:
            with suppress(OSError):
                # Outside the attempt's process group, the id may have gone to an unrelated process.
                if pid == child or os.getpgid(pid) == group:
                    os.kill(pid, signal.SIGKILL)


def _check_not_cancelled(cancelled: threading.Event | None) -> None:
    if cancelled and cancelled.is_set():
        raise AttemptCancelled


def _check_took_place(spec: AttemptSpec, report: AttemptReport, ended: ChildExit) -> None:
    if report.fault:
        _check_not_cancelled(spec.cancelled)  # the broker may have seen that first, and told the agent
        raise AgentReplayError(report.fault)
    if ended.received and not report.divergences:
        raise AgentReplayError(
            f"The replay was interrupted by {signal_name(ended.received)}, so it has no verdict."
        )
    if not report.timeout and report.ran.isdisjoint(span.span_id for span in spec.target.interpreters):
        raise AgentReplayError(
            "The command started no Python process with the hooks, nor a Node one, so nothing was replayed. "
            "It needs Python 3.11 or later with otel-agent-replay installed, or Node 20 or later."
            + "".join(f"\n  {note}" for note in report.notes)
        )
