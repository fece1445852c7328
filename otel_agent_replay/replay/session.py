"""One process's part in a replay: its set-up, its runs, and the ways in which it ends.

The first divergence ends the process on the spot. An exception would be retried by SDKs and swallowed by
`except:`, threads and `gather`, and the agent would run on with no recording to answer it.
"""

import _thread
import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NoReturn

from ..hooks import callers
from ..hooks.session import RunEntry, Scope, within
from ..model.effect import EntryKind, Site
from ..model.span import Span
from ..model.verdict import Divergence, DivergenceReason
from ..record import redaction
from ..record.process import RecordedProcess, is_multiprocessing_helper
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind
from ..wire.handover import Handover
from . import debugger, landlock
from .answers import ParkedCall
from .context import ReplayContext
from .failure_watch import FailureWatcher
from .guard import Guard
from .hosted_runs import HostedRuns
from .ports import PortGuard
from .redirects import FileRedirects
from .replayer import Replayer
from .report import ReportEvent

_exit, _sleep = os._exit, time.sleep  # saved before the hooks patch them
_start_thread = _thread.start_new_thread  # and before gevent does, since `_sleep` would block its greenlets

# Imports make little garbage, so the garbage collector runs less often until the first effect. The number
# is odd so that a threshold which the agent has set for itself is not mistaken for it.
_GC_THRESHOLD_WHILE_IMPORTING = 200_001
_LINGER_SECONDS = 1.0  # for a program to print a job's result, before it goes back to waiting for work
_SIGNAL_DELIVERY_SECONDS = 2


class ReplayProcess:
    """Owns the runs that one process replays, and ends the process when the replay is over."""

    def __init__(self, handover: Handover, *, agent_pid: int = 0) -> None:
        """`agent_pid` is the agent's process, if that is not this one."""
        self._agent_pid = agent_pid
        self.context = ReplayContext(handover)
        self.plan, self.report = self.context.plan, self.context.report
        self.report.add(ReportEvent.PROCESS, self.pid)
        self.hosted_runs = HostedRuns(self.context, self._start_jobs_directly)
        self.open_runs: list[Replayer] = []  # the requests and jobs that are being replayed
        self._stops: dict[Replayer, Callable[[], object]] = {}  # see `_expect_stop`
        self._exit_lock, self._start_lock = _thread.RLock(), _thread.RLock()
        self._was_interrupted = self._is_interruption_scheduled = False
        self._watcher: FailureWatcher | None = None
        self._saved_gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(_GC_THRESHOLD_WHILE_IMPORTING)
        host_replay_id = self.plan.replay_ids[self.plan.host[0].trace_id]
        self._is_first_process = not handover.pid and handover.trace_id == host_replay_id

        scope_id, spans = self._claim_interpreter(handover)
        self.process = self._start_own_recording(handover._replace(recorded=[scope_id]))
        self.process.before_exit = self._at_exit
        replayer_class = Replayer
        if self.plan.rebuilt:
            from .rebuilt.replayer import RebuiltReplayer

            replayer_class = RebuiltReplayer
        self.top = replayer_class(self, spans, scope_id, self.process.recorder)  # the process's own run

    @property
    def pid(self) -> int:
        """The id of the agent's process."""
        return self._agent_pid or os.getpid()

    @property
    def language(self) -> str:
        return self.process.language

    @property
    def handover(self) -> Handover:
        """What this process passes on to its children."""
        return self.process.handover

    def _claim_interpreter(self, handover: Handover) -> tuple[str, list[Span]]:
        """Choose the recorded interpreter that this process replays, and return its span id and its trace."""
        # A multiprocessing helper works for its parent, as a thread would, and shares its interpreter.
        is_helper = bool(handover.pid) and is_multiprocessing_helper()
        scope_id = next((each for each in handover.recorded if is_helper or self.report.claim(each)), "")
        host = self.plan.host
        traces = host, *self.plan.hosted
        spans = next((trace for trace in traces if any(span.span_id == scope_id for span in trace)), host)
        for span in of_kind(spans, DataKind.INTERPRETER):
            if span.span_id == scope_id:
                callers.own_packages.update(json_attribute(span, names.CONTEXT, {}).get("own_packages", ()))
        self.report.add(ReportEvent.RAN, scope_id)
        return scope_id, spans

    def _start_own_recording(self, handover: Handover) -> RecordedProcess:
        return RecordedProcess(handover, first_placeholder=self.plan.first_placeholder)

    def install_guards(self) -> None:
        """Install the file overlay and the guards. Call this before the hooks, which go on top of them."""
        overlay, rules = self.context.overlay, self.plan.policy
        FileRedirects(overlay).install()
        PortGuard(
            self.context, refuse=self.top.refuse, call_later=self.call_later, may_wait=self._needs_no_client
        ).install()
        if rules and rules.supplied:
            from .source_supplier import SourceSupplier

            SourceSupplier(rules).install(overlay, fill_overlay=self._is_first_process)
        if rules:
            os.environ.update(rules.variables)
        Guard(overlay, self.top.refuse).install(in_the_kernel=not self.plan.lets_tools_run, stop=self.stop)
        self._stop_ignoring_recorded_signal()
        self.after_effect()
        if rules and rules.watch:
            self._watcher = FailureWatcher(rules.watch, self.report)
            self._watcher.install()

    def _needs_no_client(self) -> bool:
        return bool(self.open_runs) or self.hosted_runs.has_served or self.interrupt_if_due()

    # What the runs tell the process.

    def before_effect(self) -> None:
        """At the first effect, put back the garbage collector's threshold, unless the agent has set one."""
        if self._saved_gc_threshold and gc.get_threshold()[0] == _GC_THRESHOLD_WHILE_IMPORTING:
            gc.set_threshold(self._saved_gc_threshold)
        self._saved_gc_threshold = 0

    def after_effect(self) -> None:
        """After the last step, schedule the recorded signal for as long after it as in the recording."""
        self._stop_jobs_if_due()
        if not self._is_interruption_scheduled and self._is_interruption_due():
            self._is_interruption_scheduled = True
            spans = self.plan.host
            effect_ends = [span.end_ns or span.start_ns for span in spans if names.REQUEST in span.attributes]
            last_effect_ns = max(effect_ends, default=min(span.start_ns for span in spans))
            self.call_later(1 + (self.top.last_ns - last_effect_ns) / 1e9, self.interrupt_if_due)

    def at_unrecorded_effect(self, run: Replayer) -> None:
        """Let the recorded signal, or the end of the wanted job, end the process before it can diverge."""
        if (self.plan.policy is None or self.plan.policy.interrupts) and self.interrupt_if_due():
            self._wait_for_signal()
        self.at_idle(run)

    def _wait_for_signal(self) -> None:
        _sleep(_SIGNAL_DELIVERY_SECONDS)

    def at_idle(self, run: Replayer) -> None:
        """If the program is only waiting for work, replay the jobs that are left, and exit."""
        self.interrupt_if_due()
        is_outside_jobs = run is self.top and not self.open_runs
        if is_outside_jobs and (self.hosted_runs.target_has_ended or self._start_jobs_directly()):
            self.exit()

    # Requests and jobs.

    def start_hosted_run(self, entry: RunEntry, labels: dict[str, Any]) -> Replayer:
        """Return the run for a request or job that the program has begun."""
        with self._start_lock:  # another thread must find the run either waiting or open
            if spans := self.hosted_runs.take(entry):
                return self._open_run(spans, entry, labels)
        if self.plan.is_for_host:
            self.at_unrecorded_effect(self.top)
            summary = f"The program began {entry.name}, which is not among its recorded runs."
            self.diverge(Divergence(DivergenceReason.UNRECORDED, summary))
        self.at_idle(self.top)
        return self.top  # it is not the wanted job, and gets no further than its first effect

    def _open_run(self, spans: list[Span], entry: RunEntry, labels: dict[str, Any]) -> Replayer:
        if entry.kind == EntryKind.FUNCTION and not self.plan.is_for_host:  # it gets the recorded arguments
            entry.data, entry.decoder = self.hosted_runs.entry_of(spans).data, self.context.decoder
        root = of_kind(spans, DataKind.RUN)[0]
        self.report.add(ReportEvent.RAN, root.span_id)
        labels = labels | {names.ORIGIN: root.trace_id}
        replay_id = self.plan.replay_ids[root.trace_id]
        recorder = self.top.recorder.start_hosted_run(entry, labels, replay_id, failures_only=False)
        run = Replayer(self, spans, root.span_id, recorder, host=self.top)
        self.open_runs.append(run)
        if not self.plan.is_for_host and (self.plan.policy is None or self.plan.policy.interrupts):
            self._expect_stop(run, entry.kind, root)
        return run

    def _expect_stop(self, run: Replayer, kind: EntryKind, root: Span) -> None:
        """If something outside a job stopped it in the recording, arrange the same after its last step."""
        if kind == EntryKind.FUNCTION and str(root.attributes.get("error.type")).endswith("CancelledError"):
            with suppress(RuntimeError):  # no event loop is running
                if task := asyncio.current_task():  # as when a job beside it raised
                    self._stops[run] = lambda: task.get_loop().call_soon_threadsafe(task.cancel)
        elif (
            kind in (EntryKind.CELERY, EntryKind.RQ)
            and root.end_ns is None
            and root.trace_id == self.plan.target
        ):
            self._stops[run] = lambda: self.call_later(_LINGER_SECONDS, self.exit)  # as at a hard time limit
        self._stop_jobs_if_due()

    def _stop_jobs_if_due(self) -> None:
        for run in list(self._stops):
            if not run.has_steps_left() and (stop := self._stops.pop(run, None)) and not run.ended:
                self.context.note(
                    "The job was stopped from outside after its last step, so its replay was too."
                )
                stop()

    def end_hosted_run(
        self, run: Replayer, error: BaseException | None, result: dict[str, Any] | None
    ) -> None:
        """Report how a request or job ended. After the wanted job, the process soon exits."""
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        self._report_ending(run, None if is_clean_exit else error, result)
        run.recorder.end(error, result)
        run.ended = True
        self.open_runs.remove(run)
        if run.recorded_id == self.plan.target:
            self.hosted_runs.target_has_ended = True
            if not self.hosted_runs.has_served:
                self.call_later(_LINGER_SECONDS, self.exit)

    def must_wait_for_job(self, run: Replayer) -> bool:
        """True if `run` is the program around a job that is being replayed."""
        is_replaying_jobs = not self.plan.is_for_host and not self.hosted_runs.has_served
        return run is self.top and is_replaying_jobs and bool(self.open_runs)

    def park(self, run: Replayer, divergence: Divergence) -> ParkedCall | None:
        """Return a call that blocks in place of diverging, if `run` must wait for a job."""
        if not self.must_wait_for_job(run):
            return None
        return ParkedCall(
            self.context,
            may_idle=lambda: (
                self.hosted_runs.target_has_ended
                or self.hosted_runs.may_be_pausing()
                or self.is_in_debugger()
            ),
            diverge=lambda: self.diverge(divergence),
        )

    def startable_job(self) -> str | None:
        """Return the name of the job that could be started directly now."""
        return None if self.open_runs else self.hosted_runs.startable_job()

    def _start_jobs_directly(self) -> bool:
        """Call the captured functions that the program cannot get to. Return True if there were any."""
        has_started = False
        while name := self.startable_job():
            job = self.hosted_runs.peek()
            with within(Scope(self.top)):
                # It gets a thread of its own, in case an event loop is running in this one.
                thread = threading.Thread(target=self.hosted_runs.job_starters[name])
                thread.start()
            thread.join()
            has_started = True
            if self.hosted_runs.peek() is job:  # the function never began its run
                break
        return has_started

    # The ways to end.

    def diverge(self, divergence: Divergence) -> NoReturn:
        """Report that the agent did something other than the recording, and exit."""
        with self._exit_lock:
            redacted = self._report_divergence(divergence)
            if landlock.may_have_caused(divergence.actual):
                self.context.note(landlock.DENIED_WRITE_NOTE)
            if self.plan.post_mortem:
                debugger.break_here(f"agent-replay: diverged. {redacted['summary']}")
            for run in *self.open_runs, self.top:
                run.recorder.note({names.FAILURE: f"The replay diverged. {divergence.summary}"})
            self.exit(1)

    def halt(self, divergence: Divergence, *, tool: str | None = None) -> NoReturn:
        """Report that a run which has left its recording needs an answer that nothing can give, and exit."""
        with self._exit_lock:
            self._report_divergence(divergence)
            self.report.add(ReportEvent.HALTED, tool)
            self._innermost_run().recorder.gap(f"The run was stopped before its end. {divergence.summary}")
            self.exit(1)

    def stop(self, message: str) -> NoReturn:
        """Report why the replay can give no verdict, and exit."""
        self.report.add(ReportEvent.STOPPED, message)
        self.exit(1)

    def exit(self, code: int = 0) -> NoReturn:
        """Finish the replay's own recording and end the process, without running any more of the agent."""
        with self._exit_lock:
            self.process.before_exit = None
            for run in self.open_runs:
                run.recorder.end()
            self.process.finish()
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            self._terminate(code)

    def _terminate(self, code: int) -> NoReturn:
        launcher = self.handover.launcher
        if code and os.getppid() != launcher:  # the parent may be waiting for us, so the launcher ends it
            self.report.add(ReportEvent.ABANDONED, self.pid)
            with within(None), open(os.path.join(self.context.scratch, ReportEvent.ABANDONED), "wb"):
                pass  # the launcher looks out for this file, since the kernel's backstop would deny a signal
        _exit(code)

    def _at_exit(self, error: BaseException | None) -> None:
        """Finish the replay of a process that is exiting by itself."""
        self._start_jobs_directly()
        self.top.at_exit()
        self._report_ending(self.top, error)
        if self._is_first_process and not _user_code_has_finalizers():
            gc.freeze()  # saves the time that the interpreter would spend collecting every library

    def _innermost_run(self) -> Replayer:
        return self.open_runs[-1] if self.open_runs else self.top

    def _report_divergence(self, divergence: Divergence) -> dict[str, Any]:
        """Report the divergence with its secrets redacted, and return it in that form."""
        run = self._innermost_run()
        redacted: dict[str, Any] = run.recorder.redactor.value(asdict(divergence))
        self.report.add(ReportEvent.DIVERGENCE, redacted | {"trace_id": run.recorded_id})
        if self.plan.policy and self.plan.policy.watch:
            self.report.add(ReportEvent.STACK, self._user_stack())
        return redacted

    def _user_stack(self) -> list[Site]:
        """Return the lines of the user's code that are running, innermost first."""
        frames = filter(callers.is_user, callers.stack())
        return [Site(each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_name) for each in frames]

    def _report_ending(
        self, run: Replayer, error: BaseException | None, result: dict[str, Any] | None = None
    ) -> None:
        redactor = run.recorder.redactor
        with within(None):
            tagged_error = redaction.exception(redactor, error) if error else None
        if landlock.may_have_caused(tagged_error):
            self.context.note(landlock.DENIED_WRITE_NOTE)
        ending = {"scope": run.scope_id, "error": tagged_error, "result": redactor.value(result)}
        self.report.add(ReportEvent.ENDED, ending | {"output": run.recorder.output_attributes()})
        if self._watcher and run.recorded_id == self.plan.target:
            self._watcher.finish()
        if error and self.plan.post_mortem and run.recorded_id == self.plan.target:
            debugger.post_mortem(error)

    # A recording that a signal ended.

    def _stop_ignoring_recorded_signal(self) -> None:
        """Undo `nohup` or a script's `&`, which make a process ignore a signal that the recording obeyed."""
        if (number := self.plan.signal) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

    def _is_interruption_due(self) -> bool:
        if not self.plan.signal or self._was_interrupted or not self._is_first_process:
            return False
        if self.hosted_runs.has_served or self.hosted_runs.peek() is not None:
            return False
        return not any(run.has_steps_left() for run in (self.top, *self.open_runs))

    def interrupt_if_due(self) -> bool:
        """Send the signal that ended the recording, if every step is done. Return True if it was sent."""
        self._stop_jobs_if_due()
        if not self._is_interruption_due():
            return False
        self._was_interrupted = True
        self._send_recorded_signal(self.plan.signal or 0)
        return True

    def _send_recorded_signal(self, number: int) -> None:
        name = signal.Signals(number).name
        self.context.note(
            f"The recording was interrupted by {name} after its last step, so the replay was too."
        )
        os.kill(self.pid, number)

    # Timers.

    def is_in_debugger(self) -> bool:
        frames = (frame for top in sys._current_frames().values() for frame in callers.stack(top))
        return any(callers.module_of(frame) in ("pdb", "bdb") for frame in frames)

    def call_later(self, seconds: float, action: Callable[[], object]) -> None:
        """Call `action` after a delay, but never while a person is in the debugger."""

        def wait_and_call() -> None:
            _sleep(seconds)
            while self.is_in_debugger():
                _sleep(1)
            action()

        _start_thread(wait_and_call, ())  # unlike a `Thread`, the agent cannot see it


def _user_code_has_finalizers() -> bool:
    """True if the user's modules hold an object that may still print or flush as it is collected."""
    members = [member for module in callers.user_modules() for member in list(vars(module).values())]
    # `isinstance` would evaluate a lazy proxy, through its `__class__`.
    classes = {member if issubclass(type(member), type) else type(member) for member in members}
    return any(
        hasattr(cls, "__del__") and (callers.is_user_class(cls) or cls.__module__ in ("builtins", "_io"))
        for cls in classes
    )
