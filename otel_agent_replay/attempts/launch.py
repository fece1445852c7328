"""Starts the processes of one replay, and collects what they report."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

from .. import config
from ..launcher import proxy
from ..launcher.child import ChildExit, hooked_environment, run_child
from ..launcher.root_span import RootSpan
from ..record.ids import new_trace_id
from ..replay.overlay import clean_up
from ..replay.plan import Plan
from ..replay.report import ReportFile
from ..store import temporary
from ..wire import attributes as names
from ..wire import spool
from ..wire.preload import with_preload
from .planner import ReplayOptions
from .target import ReplayTarget, context_of, is_node

if TYPE_CHECKING:
    from .node_launch import NodeLaunch

_NODE_PROGRAMS = ("node", "nodejs", "npm", "npx", "pnpm", "yarn", "tsx", "ts-node")
STAND_IN_KEY = "agent-replay-needs-no-key"
# SDKs refuse to start without a key, and a trace does not say which ones the agent had.
_KEYS = (
    *(f"{name}_API_KEY" for name in ("OPENAI", "ANTHROPIC", "GEMINI", "AZURE_OPENAI", "GROQ", "MISTRAL")),
    *("OPENROUTER_API_KEY", "DEEPSEEK_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)


@contextmanager
def launched(
    subject: ReplayTarget,
    options: ReplayOptions,
    plan: Plan,
    commands: list[list[str]],
    beside: Callable[[str], AbstractContextManager[object]] = lambda _: nullcontext(),
) -> Iterator[tuple[ReportFile, list[ChildExit]]]:
    """The report can be read until the block ends. `beside` serves the processes, given their folder."""
    scratch = tempfile.mkdtemp(prefix=temporary.PREFIX, dir=temporary.place())
    try:
        plan.save(scratch)
        node = None
        if subject.has_node:
            from .node_launch import NodeLaunch

            node = NodeLaunch(plan, scratch)
        with beside(scratch), node.serving() if node else nullcontext():
            exits = _launch(subject, options, plan, scratch, commands, node)
        yield ReportFile(scratch), exits
    finally:
        clean_up(scratch)


def starts_node(command: list[str]) -> bool:
    return os.path.basename(command[0]) in _NODE_PROGRAMS


def afresh(plan: Plan, **changes: Any) -> Plan:
    """The plan for one more attempt, which is a run of its own."""
    return replace(plan, replay_ids={key: new_trace_id() for key in plan.replay_ids}, **changes)


def forget(plan: Plan) -> None:
    """Erase the run of an attempt that nobody will want to read."""
    for trace_id in plan.replay_ids.values():
        with suppress(OSError):
            os.unlink(spool.path_for(config.home(), trace_id, replay=True))


@contextmanager
def redirected(files: dict[int, IO[bytes]]) -> Iterator[None]:
    """Puts files in the place of descriptors. A file on stdin is wound back, for the next attempt."""
    sys.stdout.flush()
    sys.stderr.flush()
    with ExitStack() as undo:
        with suppress(OSError):
            undo.callback(os.lseek, 0, os.lseek(0, 0, os.SEEK_CUR), os.SEEK_SET)
        for fd, file in files.items():
            undo.callback(os.close, saved := os.dup(fd))
            undo.callback(os.dup2, saved, fd)
            os.dup2(file.fileno(), fd)
        yield


def _launch(
    subject: ReplayTarget,
    options: ReplayOptions,
    plan: Plan,
    scratch: str,
    commands: list[list[str]],
    node: "NodeLaunch | None",
) -> list[ChildExit]:
    host, report, folder = plan.host[0].trace_id, ReportFile(scratch), os.getcwd()
    labels = {names.ORIGIN: host, names.CONTEXT_ONLY: subject.is_hosted}
    shown = options.command or subject.run.command or commands[0]
    root = RootSpan(plan.replay_ids[host], subject.run.agent, shown, labels, scratch=scratch)
    with suppress(OSError):  # a read-only store can still be replayed from
        root.start()

    def end_the_rest(number: int, child: int) -> bool:
        """A process that diverges ends the replay, since its parent may be waiting for it."""
        events = report.events()
        if number == signal.SIGALRM and options.timeout:
            report.add("timeout", options.timeout)
            doomed = [*reversed(events.get("process", ())), child]
            if subject.is_proxied:
                from ..launcher.proxy.process_tree import end_descendants

                os.kill(child, signal.SIGSTOP)  # or it takes their end for the agent's own
                end_descendants(child)
        elif number == signal.SIGUSR1 and "abandoned" in events:
            doomed = events["process"][:1]
        else:
            return False
        for pid in doomed:
            with suppress(OSError):
                if os.getpgid(pid) == os.getpgrp() or pid == child:  # or its number has gone to another
                    os.kill(pid, signal.SIGKILL)
        return True

    exits = []
    for command, interpreter in zip(commands, subject.interpreters, strict=False):
        context = context_of(interpreter)
        candidates = subject.interpreters if options.command else [interpreter]
        handover = root.handover._replace(recorded=[span.span_id for span in candidates])
        recorded_path = subject.loaded.trusted and not options.command
        seed = str(context.get("hash_seed") or "")
        python_path = context.get("python_path") if recorded_path else os.environ.get("PYTHONPATH")
        environment = hooked_environment(
            handover, seed if seed.isdecimal() and int(seed) < 2**32 else None, python_path
        )
        if subject.rebuilt:
            environment = dict.fromkeys(_KEYS, STAND_IN_KEY) | environment
        confine = None
        if node and (options.command or is_node(interpreter)):
            if recorded_path and "node_options" in context:
                environment["NODE_OPTIONS"] = with_preload(str(context["node_options"]))
            environment, confine = node.environment(environment), node.shut_in
        zone = str(context.get("time_zone") or "")
        if zone and (subject.loaded.trusted or not (zone.lstrip(":").startswith("/") or ".." in zone)):
            environment["TZ"] = zone
        if recorded_path and os.path.isdir(context.get("cwd", "")):
            os.chdir(context["cwd"])
        if subject.is_proxied:
            command, environment = proxy.hosting(command, handover), dict(os.environ)
        exits.append(
            run_child(
                command,
                environment,
                stdout_to_stderr=options.stdout_to_stderr,
                intercept=end_the_rest,
                timeout=options.timeout,
                confine=confine,
            )
        )
        os.chdir(folder)
        if report.events().keys() & {"divergence", "stopped", "timeout"} or exits[-1].received:
            break
    root.end(None if "halted" in report.events() else exits[-1])
    root.settle(failed=True)
    return exits
