"""One Python process's part in a recording, from its first line to its exit."""

import atexit
import itertools
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from opentelemetry.sdk.trace import Span

from .. import config
from ..hooks import callers, patches
from ..hooks.ambient import variables
from ..hooks.session import Scope, contained, within
from ..redact import Redactor
from ..wire import attributes as names
from ..wire import spool, store_key
from ..wire.handover import Handover
from ..wire.jsontext import dumps
from . import context, resource, span_log
from .commands import redact_command
from .process_exit import ProcessExit
from .recorder import Recorder

_QUOTED_NAME = re.compile(r"""["']([A-Za-z_][A-Za-z0-9_]{1,80})["']""")


class RecordedProcess:
    language = "python"

    def __init__(self, handover: Handover, *, first_placeholder: int = 1, context_only: bool = False) -> None:
        """With no `handover.parent` there is no launcher, and this process writes the run's root span itself.

        A `context_only` trace is no run: it holds what the runs that `capture()` makes have in common.
        """
        self.handover, self.strict = handover, config.strict()
        store_key.hold(handover.home)
        self.ordinals = itertools.count(1)
        self.before_exit: Callable[[BaseException | None], None] | None = None
        self.after_exit: Callable[[], None] | None = None
        redactor = Redactor(config.redaction_patterns(), first_placeholder)
        redactor.learn_environment(os.environ)
        self.command = redact_command(redactor, sys.orig_argv)
        self.resource = resource.describe(handover.agent, handover.root, redactor)
        path = spool.path_for(handover.home, handover.trace_id, replay=bool(handover.scratch))
        log = span_log.SpanLog(handover.trace_id, path)
        self.recorder = Recorder(self, log, redactor)
        self._context_only, self._tentative = context_only, handover.failures_only or context_only
        self._sources, self._ending, self._pid = context.Sources(), ProcessExit(), os.getpid()
        self._root = None if handover.parent else self._start_root()
        self._span = self._start_interpreter()
        atexit.register(self.finish)
        patches.patch(os, "_exit", self._exit)
        os.register_at_fork(after_in_child=self.recorder.forget_parents_work)

    def _start_root(self) -> Span:
        log, agent = self.recorder.log, self.handover.agent
        if self._tentative:
            with suppress(OSError):
                log.writer.mark_tentative()
        log.write({"trace": log.trace_id, "resource": self.resource})
        attributes = {
            names.KIND: "run",
            names.FORMAT: names.VERSION,
            names.COMMAND: tuple(self.command),
            names.CONTEXT_ONLY: self._context_only or None,
            "gen_ai.operation.name": None if self._context_only else "invoke_agent",
            "gen_ai.agent.name": agent,
        }
        root = log.start(f"invoke_agent {agent}", None, attributes)
        self.handover = self.handover._replace(parent=span_log.span_id(root))
        self._ending.watch_exit_code()
        return root

    def _start_interpreter(self) -> Span | None:
        handover, recorder = self.handover, self.recorder
        if handover.pid and is_multiprocessing_helper():  # it works for its parent, as a thread would
            recorder.scope_id = handover.parent
            return None
        replaces = handover.parent if handover.pid == self._pid else None  # through exec
        parent = handover.grandparent if replaces else handover.parent
        attributes = {
            names.KIND: "interpreter",
            names.CONTEXT: dumps(self._describe()),
            names.REPLACES: replaces,
            "process.pid": self._pid,
        }
        span = recorder.log.start(self.language, parent, attributes)
        recorder.scope_id = span_log.span_id(span)
        self.handover = handover._replace(parent=recorder.scope_id, grandparent=parent, pid=self._pid)
        return span

    def _describe(self) -> dict[str, Any]:
        return context.describe(self.handover.root, self.recorder.redactor)

    def _uncaught(self) -> BaseException | None:
        return self._ending.error()

    def as_worker(self) -> dict[str, int]:
        """Marks what a forked or spawned worker writes under its parent's span."""
        return {} if self._span is not None and self._pid == os.getpid() else {"process.pid": os.getpid()}

    def keep(self) -> None:
        """A run that this process hosts is being kept, and cannot be replayed without this trace."""
        if self._tentative:
            self._tentative = False
            with suppress(OSError):
                self.recorder.log.writer.keep()

    def before_hosting(self) -> None:
        self.snapshot_sources()
        self.recorder.flush()

    def snapshot_sources(self) -> None:
        recorder = self.recorder
        self._ending.find_main_frame()
        for path, text in list(self._sources.new()):
            source = {"path": callers.relative(path, recorder.root), "text": recorder.redactor.source(text)}
            recorder.log.instant("source", recorder.scope_id, {names.SOURCE: dumps(source)})
            if self._context_only:
                self._remember_variables(set(_QUOTED_NAME.findall(text)))

    def _remember_variables(self, quoted: set[str]) -> None:
        """Whatever the program read before `capture()` was not seen, so keep all that it may have read."""
        for name, value in os.environ.items():
            if variables.is_recordable(name) and (name in quoted or variables.sdks_read(name)):
                variables.remember(Scope(self.recorder), name, value)

    def _exit(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args != (70,) or not self.strict:
            self.finish(exit_code=args[0] if args and isinstance(args[0], int) else None)
        return wrapped(*args, **kwargs)

    def finish(self, exit_code: int | None = None) -> None:
        self._finish(exit_code)
        after_exit, self.after_exit = self.after_exit, None
        if after_exit and self._pid == os.getpid():
            with contained(self.recorder, "sending the recording"), within(None):
                after_exit()

    def _finish(self, exit_code: int | None) -> None:
        recorder, error = self.recorder, self._uncaught()
        is_own = self._pid == os.getpid() and self._span is not None
        before_exit, self.before_exit = self.before_exit, None
        if before_exit and is_own:
            before_exit(error)
        with contained(recorder, "ending the recording"), within(None), span_log.lock:
            span, self._span = self._span, None
            if span is None or not is_own:
                for finish in list(recorder.state.unfinished.values()):
                    finish()
                recorder.flush()
                return
            self.snapshot_sources()
            for sentence in patches.failures:
                recorder.gap(sentence)
            recorder.close(span, error, {})
            if recorder.declared_failure:
                self.keep()
            if self._root is not None:
                self._end_root(self._root, self._ending.exit_code() if exit_code is None else exit_code)

    def _end_root(self, root: Span, code: int | None) -> None:
        log = self.recorder.log
        attributes = {"process.exit.code": code, names.ENDING_UNKNOWN: code is None or None}
        log.end(
            root,
            attributes | {"error.type": "ExitCode" if code else None},
            f"exit code {code}" if code else None,
        )
        with suppress(OSError):
            if self._context_only and self._tentative and spool.is_tentative(log.writer.path):
                log.writer.erase()


def is_multiprocessing_helper() -> bool:
    return any(word.startswith("from multiprocessing.") for word in sys.orig_argv)
