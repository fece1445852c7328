"""One process's part in a replay.

The first divergence ends the process on the spot. An exception would be retried by SDKs and
swallowed by `except:`, threads and `gather`, and the agent would run on with no recording beneath it.
"""

import _thread
import gc
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NoReturn

from ..hooks import callers
from ..hooks.session import within
from ..model.verdict import Divergence
from ..record import redaction
from ..record.process import RecordedProcess, is_multiprocessing_helper
from ..redact import Bindings
from ..wire import attributes as names
from ..wire import spool
from ..wire.effects import RecordedEffect, json_attribute, of_kind
from ..wire.handover import Handover
from ..wire.values import Decoder
from . import debugger, landlock
from .compare import Comparer
from .guard import Guard
from .hosted_runs import HostedRuns
from .order import Order
from .overlay import Overlay
from .plan import Plan
from .ports import Ports
from .redirects import Redirects
from .replayer import Replayer
from .report import ReportFile

_exit, _sleep = os._exit, time.sleep
_THRESHOLD_WHILE_IMPORTING = 200_001


class ReplayProcess:
    def __init__(self, handover: Handover, pid: int = 0) -> None:
        """`pid` is the agent's process, if that is not this one."""
        self._pid = pid
        self.plan = plan = Plan.load(handover.scratch)
        self.report = ReportFile(handover.scratch)
        self.report.add("process", self.pid)
        self.bindings, self.decoder = Bindings(), Decoder(trusted=plan.trusted)
        self.has_secrets = plan.first_placeholder > 1
        self.moved = (
            (plan.recorded_root, handover.root) if plan.recorded_root not in (handover.root, os.sep) else None
        )
        self.comparer = Comparer(self.bindings, self.moved)
        self.changed = set(plan.changed)
        self.claimed: set[RecordedEffect] = set()
        self.open_runs: list[Replayer] = []
        self.order = Order(lambda item: self.report.is_anothers(item.span.span_id))
        self.overlay = Overlay(handover.scratch, spool.folder(handover.home), plan.temporary_folder)
        self.scratch, self._serial = handover.scratch, itertools.count()
        self._notes: set[str] = set()
        self._leaving = _thread.RLock()
        self._interrupted = self._watching = False
        self._threshold = gc.get_threshold()[0]
        gc.set_threshold(_THRESHOLD_WHILE_IMPORTING)
        self.is_top = not handover.pid and handover.trace_id == plan.replay_ids[plan.host[0].trace_id]

        is_helper = bool(handover.pid) and is_multiprocessing_helper()
        scope_id = next(
            (span_id for span_id in handover.recorded if is_helper or self.report.claim(span_id)), ""
        )
        traces = [plan.host, *plan.hosted]
        spans = next(
            (trace for trace in traces if any(span.span_id == scope_id for span in trace)), plan.host
        )
        for span in of_kind(spans, "interpreter"):
            if span.span_id == scope_id:
                callers.own_packages.update(json_attribute(span, names.CONTEXT, {}).get("own_packages", ()))
        self.report.add("ran", scope_id)
        self.process = self._start_process(handover._replace(recorded=[scope_id]))
        self.process.before_exit = self._at_exit
        self.hosting = HostedRuns(self)
        kind = Replayer
        if plan.rebuilt:
            from .rebuilt.replayer import RebuiltReplayer

            kind = RebuiltReplayer
        self.top = kind(self, spans, scope_id, self.process.recorder)

    @property
    def pid(self) -> int:
        return self._pid or os.getpid()

    def _start_process(self, handover: Handover) -> RecordedProcess:
        return RecordedProcess(handover, first_placeholder=self.plan.first_placeholder)

    def shut_in(self) -> None:
        """Put the overlay beneath the hooks, and the guard around everything."""
        Redirects(self.overlay).install()
        Ports(self).install()
        policy = self.plan.policy
        if policy and (policy.supplied or policy.probes or policy.known is not None):
            from .source_supplier import SourceSupplier

            SourceSupplier(policy, self.report).install(self.overlay, first=self.is_top)
        if policy:
            os.environ.update(policy.variables)
        Guard(self.overlay, self.top.refuse).install(in_the_kernel=not (policy and policy.allowed))
        self._heed_the_signal()
        self.after_effect()

    def note(self, sentence: str) -> None:
        if sentence not in self._notes and len(self._notes) < 50:
            self._notes.add(sentence)
            self.report.add("note", sentence)

    def scratch_file(self, content: bytes) -> str:
        path = f"{self.scratch}/served/{os.getpid()}-{next(self._serial)}"
        with within(None), open(path, "wb") as file:
            file.write(content)
        return path

    # Endings.

    def diverge(self, divergence: Divergence) -> NoReturn:
        with self._leaving:
            session = self.open_runs[-1] if self.open_runs else self.top
            clean = session.recorder.redactor.value(asdict(divergence))
            landlock.explain(clean, self.note)
            self.report.add("divergence", clean | {"trace_id": session.recorded_id})
            if self.plan.post_mortem:
                debugger.break_here(f"agent-replay: diverged. {clean['summary']}")
            for each in *self.open_runs, self.top:
                each.recorder.note({names.FAILURE: f"The replay diverged. {divergence.summary}"})
            self.leave(1)

    def halt(self, divergence: Divergence, tool: str | None = None) -> NoReturn:
        """The run has gone its own way, and now needs what no one has given it."""
        with self._leaving:
            session = self.open_runs[-1] if self.open_runs else self.top
            clean = session.recorder.redactor.value(asdict(divergence))
            self.report.add("divergence", clean | {"trace_id": session.recorded_id})
            self.report.add("halted", tool)
            session.recorder.gap(f"The run was stopped before its end. {divergence.summary}")
            self.leave(1)

    def stop(self, message: str) -> NoReturn:
        """End without a verdict."""
        self.report.add("stopped", message)
        self.leave(1)

    def leave(self, code: int = 0) -> NoReturn:
        with self._leaving:
            self.process.before_exit = None
            for each in self.open_runs:
                each.recorder.end()
            self.process.finish()
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            self._depart(code)

    def _depart(self, code: int) -> NoReturn:
        if code and os.getppid() != self.process.handover.launcher:  # the rest may be waiting for us
            self.report.add("abandoned", self.pid)
            with suppress(OSError):
                os.kill(self.process.handover.launcher, signal.SIGUSR1)
        _exit(code)

    def ended(
        self, session: Replayer, error: BaseException | None, result: dict[str, Any] | None = None
    ) -> None:
        redactor = session.recorder.redactor
        with within(None):
            raised = redaction.exception(redactor, error) if error else None
        landlock.explain(raised, self.note)
        self.report.add(
            "ended", {"scope": session.scope_id, "error": raised, "result": redactor.value(result)}
        )
        if session.onward:
            self.report.add("unwritten", session.reads.unwritten())
        if error and self.plan.post_mortem and session.recorded_id == self.plan.target:
            debugger.post_mortem(error)

    def _at_exit(self, error: BaseException | None) -> None:
        self.hosting.start_jobs_directly()
        self.top.at_exit()
        self.ended(self.top, error)
        if self.is_top and not _has_finalizers():
            gc.freeze()  # or the interpreter takes every library apart on its way out

    def at_unrecorded_effect(self, session: Replayer) -> None:
        """Give what lies outside the run a chance to end things before this counts as a divergence."""
        if (self.plan.policy is None or self.plan.policy.interrupts) and self.interrupt_if_due():
            _sleep(2)
        self.at_idle(session)

    def at_idle(self, session: Replayer) -> None:
        self.interrupt_if_due()
        if (
            session is self.top
            and not self.open_runs
            and (self.hosting.is_over or self.hosting.start_jobs_directly())
        ):
            self.leave()

    # A recording that a signal ended.

    def _heed_the_signal(self) -> None:
        """`nohup` and a script's `&` start this process ignoring signals that the recorded one obeyed."""
        if (number := self.plan.signal) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

    def _is_interruption_due(self) -> bool:
        if not self.plan.signal or self._interrupted or not self.is_top or self.hosting.has_served:
            return False
        return not self.hosting.has_runs_left() and not any(
            each.has_steps_left() for each in (self.top, *self.open_runs)
        )

    def interrupt_if_due(self) -> bool:
        if due := self._is_interruption_due():
            self._interrupted = True
            name = signal.Signals(self.plan.signal or 0).name
            self.note(f"The recording was interrupted by {name} after its last step, so the replay was too.")
            os.kill(self.pid, self.plan.signal or 0)
        return due

    def at_first_effect(self) -> None:
        """Imports make little garbage, so until now the collector has looked for it less often."""
        if self._threshold and gc.get_threshold()[0] == _THRESHOLD_WHILE_IMPORTING:
            gc.set_threshold(self._threshold)
        self._threshold = 0

    def after_effect(self) -> None:
        """An agent that hung gets its signal as long after its last step as it did then."""
        if not self._watching and self._is_interruption_due():
            self._watching = True
            effects = [
                span.end_ns or span.start_ns for span in self.plan.host if names.REQUEST in span.attributes
            ]
            since = max(effects, default=min(span.start_ns for span in self.plan.host))
            self.later(1 + (self.top.last_ns - since) / 1e9, self.interrupt_if_due)

    def is_in_debugger(self) -> bool:
        frames = (frame for top in sys._current_frames().values() for frame in callers.stack(top))
        return any(callers.module_of(frame) in ("pdb", "bdb") for frame in frames)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        """On a thread that the agent cannot see. A person in a debugger is never hurried."""

        def wait() -> None:
            _sleep(seconds)
            while self.is_in_debugger():
                _sleep(1)
            action()

        _thread.start_new_thread(wait, ())


def _has_finalizers() -> bool:
    """Whether the user's code has something that may still print as it is collected."""
    members = [item for module in callers.user_modules() for item in list(vars(module).values())]
    kinds = {item if isinstance(item, type) else type(item) for item in members}
    return any(
        hasattr(kind, "__del__") and (callers.is_user_class(kind) or kind.__module__ in ("builtins", "_io"))
        for kind in kinds
    )
