"""`run`: starts a command with the hooks in place.

Every recording pays for what this imports, so the run model and `dataclasses` wait for a failure.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from .. import config
from ..errors import AgentReplayError
from ..record.ids import new_trace_id
from ..record.resource import agent_name
from ..wire import attributes as names
from ..wire import spool
from ..wire.spool.lines import LineCodec
from . import proxy
from .child import hooked_environment, run_child
from .root_span import RootSpan

_NOT_HOOKED = (
    "No Python process was recorded, and no Node process. The command must start Python 3.11 or later with "
    "otel-agent-replay installed and without -I, -E or -S, or Node 20 or later without replacing "
    "NODE_OPTIONS. For another language, add --proxy to record its model calls."
)


class Watcher(Protocol):
    """Work that goes on beside the agent until it ends, such as sending alerts."""

    def close(self, *, failed: bool) -> None: ...


class Recording(NamedTuple):
    exit_code: int
    trace_id: str | None = None  # None if nothing was kept
    summary: str = ""  # of a failed run
    problem: str = ""
    warnings: Sequence[str] = ()


def with_interpreter(command: list[str], folder: str = os.curdir) -> list[str]:
    """`agent.py` means the Python that this package is installed in, running `agent.py`."""
    if not command[0].endswith(".py"):
        return command
    if not os.path.isfile(os.path.join(folder, command[0])):
        raise AgentReplayError(
            f"There is no file {command[0]}. Check the path, and the folder that you are in."
        )
    return [sys.executable, *command]


def record(
    command: list[str],
    name: str | None,
    labels: dict[str, Any],
    *,
    failures_only: bool,
    proxied: bool = False,
    variables: Mapping[str, str] | None = None,
    stdout_to_stderr: bool = False,
    watch: Callable[[RootSpan], Watcher | None] = lambda _: None,
    assess: Callable[[RootSpan], tuple[bool, str]] = lambda _: (True, ""),
) -> Recording:
    """Run a command, and record it. `variables` are added to its environment."""
    command = with_interpreter(command)
    environment = {**os.environ, **(variables or {})}
    run = partial(run_child, stdout_to_stderr=stdout_to_stderr)
    if config.disabled():
        return Recording(run(command, environment).code)
    shown = ["python", *command[1:]] if command[0] == sys.executable else command
    name = name or (proxy.name_of if proxied else agent_name)(command)
    root = RootSpan(new_trace_id(), name, shown, labels, failures_only=failures_only, environment=environment)
    try:
        root.start()
    except OSError as error:
        with suppress(OSError):
            root.writer.erase()
        problem = (
            f"Nothing was recorded, because {root.handover.home} cannot be "
            f"written ({error.strerror or error}). "
            "Free some space, or set AGENT_REPLAY_HOME to another folder."
        )
        return Recording(run(command, environment).code, problem=problem)
    shipper = None
    if spool.is_shipping():
        from ..shipper.shipper import Shipper

        shipper = Shipper(root.handover.home)
    watcher = watch(root)
    seed = environment.get("PYTHONHASHSEED", "")
    seed = seed if seed.isdecimal() else str(int.from_bytes(os.urandom(4)) or 1)
    try:
        if proxied:
            ended = run(proxy.hosting(command, root.handover), environment)
        else:
            python_path = environment.get("PYTHONPATH")
            ended = run(command, hooked_environment(root.handover, seed, python_path, environment))
    except AgentReplayError:
        root.writer.erase()
        raise
    problem, summary, failed = "", "", bool(ended.code)
    with suppress(OSError):
        hooked, declared = _holds(root.writer.path, f'"{names.KIND}":"interpreter"', f'"{names.FAILURE}":')
        if not hooked:
            root.gap(problem := _NOT_HOOKED)
        elif proxied and not _holds(root.writer.path, f'"{names.REQUEST}":')[0]:
            problem = proxy.NO_CALL
        root.end(ended)
        if ended.code or declared:
            failed, summary = assess(root)
    kept = root.settle(failed=failed)
    if watcher:
        watcher.close(failed=failed)
    warnings = []
    if shipper:
        outcome = shipper.flush()
        unsent = outcome.problem and (
            f"Not everything was sent: {outcome.problem}. "
            "It stays in the spool, and the next recording or reading command sends it."
        )
        warnings = list(filter(None, [unsent, outcome.dropped_sentence()]))
    return Recording(ended.code, root.handover.trace_id if kept else None, summary, problem, warnings)


def _holds(path: str, *marks: str) -> list[bool]:
    """Quotes inside recorded text are escaped, so only an attribute itself can match."""
    found, codec = [False] * len(marks), LineCodec(path)
    with open(path, "rb") as lines:
        for line in lines:
            with suppress(ValueError):
                text = b"" if line.isspace() else codec.text(line)
                found = [seen or mark.encode() in text for seen, mark in zip(found, marks, strict=True)]
    return found
