"""Records one Python process's part in a run, from its first line to its exit."""

import atexit
import dis
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any

from .. import config
from ..hooks import callers, installed_agent, lanes, patches
from ..hooks.ambient import held_variables, variables
from ..hooks.containment import contained
from ..hooks.session import RunEntry, current, within
from ..hooks.written_files import WrittenFiles
from ..redact import Redactor
from ..wire import attributes as names
from ..wire import spool, store_key
from ..wire.handover import Handover
from ..wire.lossless_json import dumps
from ..wire.own_errors import suppress_own
from ..wire.spool import shared_writer
from . import context, resource, span_log
from .commands import redact_command
from .hosted import HostedRecorder
from .process_recorder import ProcessRecorder
from .recorder import STRICT_EXIT_CODE, Recorder
from .span_log import OpenSpan
from .written_sources import WrittenSources

_HELPER_LANE = "multiprocessing"  # until a worker is given its own. A fork server stays in it.
_QUOTED_NAME = re.compile(r"""["']([A-Za-z_][A-Za-z0-9_]{1,80})["']""")


class RecordedProcess:
    """The recording of this process: its `interpreter` span, its recorder, and the runs that it hosts."""

    language = "python"

    def __init__(self, handover: Handover, *, first_placeholder: int = 1, context_only: bool = False) -> None:
        """Start recording, and arrange to finish when the process exits.

        If `handover.parent` is empty there is no launcher, and this process writes the run's root span
        itself. A `context_only` trace is not a run: it holds what the runs that `capture()` makes have in
        common.
        """
        self.handover, self.strict = handover, config.strict()
        store_key.fix_key(handover.home)
        self.ordinals: Iterator[int] = itertools.count(1)  # numbers the hosted runs in order
        self.serves = False  # it has had a web request, and its trace says so
        self.before_exit: Callable[[BaseException | None], None] | None = None  # is given the uncaught error
        self.after_exit: Callable[[], None] | None = None  # is called once the recording is complete
        redactor = Redactor(config.redaction_patterns(), first_placeholder)
        redactor.learn_environment(os.environ)
        self.command = redact_command(redactor, sys.orig_argv)
        self._lacks_command = is_multiprocessing_helper()
        self.resource = resource.describe(handover.agent, handover.root, redactor)
        path = spool.path_for(handover.home, handover.trace_id, replay=bool(handover.scratch))
        log = span_log.SpanLog(handover.trace_id, spool.SpoolWriter(path))
        self.recorder: Recorder = ProcessRecorder(self, log, redactor)
        # A tentative trace is discarded unless something fails, or a run that it hosts is kept.
        self._context_only, self._tentative = context_only, handover.failures_only or context_only
        self._sources, self._exit_watcher, self._pid = context.SourceTracker(), _ExitWatcher(), os.getpid()
        self._written_sources: WrittenSources | None = None  # made at the first fork
        self._root = None if handover.parent else self._start_root()
        self._span = self._start_interpreter()
        atexit.register(self._finish_at_exit)
        patches.patch(os, "_exit", self._exit)  # `os._exit` skips the `atexit` handlers
        shared_writer.reserve_descriptor()
        self._forking: spool.SpoolWriter | None = None  # the file of the hosted run that is forking
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._reset_after_fork
        )
        lanes.before_result.append(self._flush_task)
        patches.on_import(
            "multiprocessing.popen_spawn_posix",
            lambda module: patches.patch(module.Popen, "__init__", self._spawn),
        )

    def _flush_for_worker(self) -> None:
        """Write what has been read so far. A worker's requests need it, and its parent may write no more."""
        if self._span is not None:
            with contained(self.recorder, "starting a worker"), within(None), span_log.lock:
                self.flush()

    def _flush_task(self) -> None:
        """Write what a pool's task has read."""
        session = scope.session if (scope := current()) else None
        with within(None), span_log.lock:
            (session if isinstance(session, Recorder) else self.recorder).flush()

    def _spawn(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._flush_for_worker()
        return wrapped(*args, **kwargs)

    def _before_fork(self) -> None:
        span_log.lock.acquire()
        with contained(self.recorder, "preparing for a fork"), within(None):
            self._written_sources = self._written_sources or WrittenSources()
        self._flush_for_worker()
        session, self._forking = scope.session if (scope := current()) else None, None
        if isinstance(session, Recorder) and isinstance(session.log.writer, shared_writer.SharedWriter):
            self._forking = session.log.writer
            with suppress_own(OSError), within(None):
                session.log.writer.lock_for_fork()

    def _after_fork(self) -> None:
        try:
            with within(None):
                shared_writer.after_fork_in_parent()
        finally:
            span_log.lock.release()

    def _reset_after_fork(self) -> None:
        self.recorder.reset_after_fork()
        with within(None):
            shared_writer.after_fork_in_child(self._forking)

    def _start_root(self) -> OpenSpan:
        """Start the run's root span, which the launcher writes when there is one."""
        log, agent = self.recorder.log, self.handover.agent
        if self._tentative:
            with suppress_own(OSError):
                log.writer.mark_tentative()
        log.write({"trace": log.trace_id, "resource": self.resource})
        attributes = {
            names.KIND: names.DataKind.RUN,
            names.FORMAT: names.VERSION,
            names.COMMAND: tuple(self.command),
            names.CONTEXT_ONLY: self._context_only or None,
            "gen_ai.operation.name": None if self._context_only else "invoke_agent",
            "gen_ai.agent.name": agent,
        }
        root = log.start(f"invoke_agent {agent}", None, attributes)
        self.handover = self.handover._replace(parent=root.span_id)
        self._exit_watcher.watch_exit_code()
        return root

    def _start_interpreter(self) -> OpenSpan | None:
        """Start this process's own span. Return None for a worker that writes under its parent's."""
        handover, recorder = self.handover, self.recorder
        if handover.pid and is_multiprocessing_helper():  # it works for its parent, as a thread would
            recorder.scope_id = handover.parent
            lanes.in_lane(lanes.Lane(_HELPER_LANE)).__enter__()
            return None
        replaces = handover.parent if handover.pid == self._pid else None  # `exec` keeps the pid
        parent = handover.grandparent if replaces else handover.parent
        attributes = {
            names.KIND: names.DataKind.INTERPRETER,
            names.CONTEXT: dumps(self._describe()),
            names.REPLACES: replaces,
            "process.pid": self._pid,
        }
        span = recorder.log.start(self.language, parent, attributes)
        recorder.scope_id = span.span_id
        self.handover = handover._replace(parent=recorder.scope_id, grandparent=parent, pid=self._pid)
        return span

    def _describe(self) -> dict[str, Any]:
        """Return the context for the `interpreter` span. A subclass may describe another process."""
        return context.describe(self.handover.root, self.recorder.redactor)

    def _uncaught(self) -> BaseException | None:
        """Return the exception that is ending the agent, if any."""
        return self._exit_watcher.error()

    def worker_attributes(self) -> dict[str, int]:
        """Return the attributes that mark what a forked or spawned worker writes under its parent's span."""
        return {} if self._span is not None and self._pid == os.getpid() else {"process.pid": os.getpid()}

    def keep(self) -> None:
        """Keep this process's trace, because a hosted run that is kept cannot be replayed without it."""
        if self._tentative:
            self._tentative = False
            with suppress_own(OSError):
                self.recorder.log.writer.keep()

    def flush(self) -> None:
        """Write the new sources and the buffered reads, which a hosted run depends on."""
        self.snapshot_sources()
        self.recorder.flush()

    def start_hosted_run(
        self, entry: RunEntry, labels: dict[str, Any], trace_id: str, *, failures_only: bool
    ) -> Recorder:
        """Start the run of one request or job, in a spool file of its own."""
        if self._lacks_command:
            # `multiprocessing` gives a spawned worker its parent's `sys.argv`, but only after start-up.
            self.command = redact_command(self.recorder.redactor, [sys.orig_argv[0], *sys.argv])
            self._lacks_command = False
        path = spool.path_for(self.handover.home, trace_id, replay=bool(self.handover.scratch))
        log = span_log.SpanLog(
            trace_id, shared_writer.SharedWriter(path, self.recorder.log.writer.path), held=True
        )
        return HostedRecorder(self, log, entry, labels, failures_only=failures_only)

    def snapshot_sources(self) -> None:
        """Write a copy of each of the user's source files that has been imported since the last call."""
        recorder = self.recorder
        self._exit_watcher.find_main_frame()
        for path, text in list(self._sources.new_files()):
            if self._written_sources and not self._written_sources.is_new(path, text):
                continue
            source = {"path": callers.relative(path, recorder.root), "text": recorder.redactor.source(text)}
            with suppress_own(OSError), within(None):  # it may be a script that the agent has just written
                source["modified_ns"] = str(os.stat(path).st_mtime_ns)
            recorder.log.instant(names.DataKind.SOURCE, recorder.scope_id, {names.SOURCE: dumps(source)})
            if self._context_only:
                self._remember_variables(set(_QUOTED_NAME.findall(text)))
        installed_agent.mark_sources_that_ran(recorder)

    def _remember_variables(self, quoted: set[str]) -> None:
        """Record the variables that a source file names in quotes, and those that SDKs read.

        The hooks did not see what the program read before `capture()`, so this keeps all that it may have
        read.
        """
        for name, value in os.environ.items():
            if variables.is_recordable(name) and (name in quoted or variables.is_read_by_sdks(name)):
                held_variables.record_variable(self.recorder, name, value)

    def _exit(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Wrap `os._exit` to finish the recording first, unless strict mode is the one exiting."""
        if args != (STRICT_EXIT_CODE,) or not self.strict:
            self.finish(exit_code=args[0] if args and isinstance(args[0], int) else None)
        return wrapped(*args, **kwargs)

    def _finish_at_exit(self) -> None:
        with within(None):
            self.recorder.state.written_files.flush()
        self.finish()
        self._exit_watcher.release_main_frame()

    def finish(self, exit_code: int | None = None) -> None:
        """End the recording, then call `after_exit`. It is safe to call this more than once."""
        self._finish(exit_code)
        after_exit, self.after_exit = self.after_exit, None
        if after_exit and self._pid == os.getpid():
            with contained(self.recorder, "sending the recording"), within(None):
                after_exit()

    def _finish(self, exit_code: int | None) -> None:
        recorder, error = self.recorder, self._uncaught()
        # False in a worker, and on a second call.
        owns_span = self._pid == os.getpid() and self._span is not None
        before_exit, self.before_exit = self.before_exit, None
        if before_exit and owns_span:
            before_exit(error)
        with contained(recorder, "ending the recording"), within(None), span_log.lock:
            shared_writer.write_waiting()
            span, self._span = self._span, None
            if span is None or not owns_span:
                for finish in list(recorder.state.unfinished.values()):
                    finish()
                recorder.flush()
                if recorder.state.written_files:
                    recorder.log.instant(names.DataKind.NOTE, recorder.scope_id, recorder.file_attributes())
                    recorder.state.written_files = WrittenFiles()
                return
            self.snapshot_sources()
            for sentence in patches.failures:
                recorder.gap(sentence)
            recorder.close(span, error, {})
            recorder.state.written_files = WrittenFiles()
            if recorder.declared_failure:
                self.keep()
            if self._root is not None:
                self._end_root(self._root, self._exit_watcher.exit_code() if exit_code is None else exit_code)

    def _end_root(self, root: OpenSpan, code: int | None) -> None:
        """End the root span, and erase a context-only trace if none of its runs was kept."""
        log = self.recorder.log
        attributes: dict[str, Any] = {"process.exit.code": code, names.ENDING_UNKNOWN: code is None or None}
        attributes["error.type"] = "ExitCode" if code else None
        log.end(root, attributes, error=f"exit code {code}" if code else None)
        with suppress_own(OSError):
            if self._context_only and self._tentative and spool.is_tentative(log.writer.path):
                log.writer.erase()


def is_multiprocessing_helper() -> bool:
    """True if `multiprocessing` started this process, which it does with `-c "from multiprocessing..."`."""
    starts = ("from multiprocessing.", "import sys; from multiprocessing.")  # a fork server's, since 3.14
    return any(word.startswith(starts) for word in sys.orig_argv)


class _ExitWatcher:
    """Works out how this process is ending, as far as that can be seen from inside.

    It also keeps our frames out of the traceback of an uncaught exception.
    """

    def __init__(self) -> None:
        self._code: Any = None
        self._asked_to_exit = self._watching = False
        self._main_frame: FrameType | None = None
        previous = sys.excepthook

        def excepthook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
            patches.hide_our_frames(error)
            previous(kind, error, error.__traceback__)

        sys.excepthook = excepthook

    def error(self) -> BaseException | None:
        """Return the uncaught exception, if any.

        CPython keeps it in `sys.last_value`, even if the agent has an `excepthook` of its own.
        """
        error = getattr(sys, "last_value", None)
        return error if isinstance(error, BaseException) else None

    def watch_exit_code(self) -> None:
        """Start watching `sys.exit`. This is needed only when there is no launcher to see the exit code."""
        self._watching = True
        patches.patch(sys, "exit", self._exit)

    def find_main_frame(self) -> None:
        """Keep the outermost frame of `__main__`, which later shows whether the script ran to its end."""
        if self._watching and self._main_frame is None:
            top = sys._current_frames().get(threading.main_thread().ident or 0)
            frames = [frame for frame in callers.stack(top) if callers.module_of(frame) == "__main__"]
            self._main_frame = frames[-1] if top and frames else None

    def release_main_frame(self) -> None:
        """Let go of the script's variables, or their finalizers would run after Python has shut down."""
        self._main_frame, self._watching = None, False

    def exit_code(self) -> int | None:
        """Return the exit code, or None after `raise SystemExit(...)`, whose code cannot be seen."""
        if error := self.error():
            return 130 if isinstance(error, KeyboardInterrupt) else 1
        # A finished frame keeps the offset of its last instruction. If that is a return, the script ran to
        # its end, and any `sys.exit` on the way was caught.
        if self._main_frame and dis.opname[
            self._main_frame.f_code.co_code[self._main_frame.f_lasti]
        ].startswith("RETURN"):
            return 0
        if self._asked_to_exit:
            return self._code & 0xFF if isinstance(self._code, int) else int(self._code is not None)
        return None if self._main_frame else 0

    def _exit(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if threading.current_thread() is threading.main_thread():
            self._asked_to_exit, self._code = True, args[0] if args else None
        return wrapped(*args, **kwargs)
