"""`run`: starts a command with the hooks in place.

Every recording pays for what this imports, so the run model and `dataclasses` wait for a failure.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from .. import config
from ..errors import AgentReplayError
from ..installation import agent_python
from ..record.ids import new_trace_id
from ..record.resource import agent_name
from ..wire import attributes as names
from ..wire import spool
from ..wire.spool.lines import LineCodec
from . import proxy
from .child import hooked_environment, run_child
from .root_span import RootSpan

_NOT_HOOKED = (
    "No Python process was recorded, and no Node process. The command must start Python 3.11 or later "
    "without -I, -E or -S, or Node 20 or later without replacing "
    "NODE_OPTIONS. For another language, add --proxy to record its model calls."
)


class Watcher(Protocol):
    """Work that goes on beside the agent until it ends, such as sending alerts."""

    def close(self, *, failed: bool) -> None: ...


class Recording(NamedTuple):
    """How a recorded command ended, and what the user should be told."""

    exit_code: int
    trace_id: str | None = None  # None if nothing was kept
    summary: str = ""  # of a failed run
    problem: str = ""  # why nothing useful was recorded
    warnings: Sequence[str] = ()


def with_interpreter(command: list[str], folder: str = os.curdir) -> list[str]:
    """Put the agent's Python before a command that starts with a `.py` file."""
    if not command[0].endswith(".py"):
        return command
    if not os.path.isfile(os.path.join(folder, command[0])):
        raise AgentReplayError(
            f"There is no file {command[0]}. Check the path, and the folder that you are in."
        )
    return [agent_python(), *command]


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
    summarize: Callable[[RootSpan], str] = lambda _: "",
) -> Recording:
    """Run a command, and record it.

    `variables` are added to its environment. `watch` may start work that goes on beside the command, and
    `summarize` describes a run that has failed. Both belong to the tools, which the recorder may lack.
    """
    command = with_interpreter(command)
    environment = {**os.environ, **(variables or {})}
    run = partial(run_child, stdout_to_stderr=stdout_to_stderr)
    if config.disabled():
        return Recording(run(command, environment).code)
    shown = ["python", *command[1:]] if command[0] == agent_python() else command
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
            ended = run(proxy.host_command(command, root.handover), environment, ends_itself=True)
        else:
            python_path = environment.get("PYTHONPATH")
            ended = run(command, hooked_environment(root.handover, seed, python_path, environment))
    except AgentReplayError:
        root.writer.erase()
        raise
    problem, summary, failed = "", "", bool(ended.code)
    with suppress(OSError):
        found = _scan(root.writer.path)
        if not found.has_interpreter:
            root.add_gap(problem := _NOT_HOOKED)
        elif proxied and not found.has_effect:
            problem = proxy.NO_CALL_GAP
        root.end(ended)
        is_server_stopped = found.has_served and (ended.killed_by or ended.received) in names.STOP_SIGNALS
        failed = (failed or found.has_declared_failure) and not is_server_stopped
        summary = summarize(root) if failed else ""
    kept = root.keep_or_discard(failed=failed)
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


class _SpoolFacts(NamedTuple):
    has_interpreter: bool
    has_effect: bool
    has_declared_failure: bool
    has_served: bool


def _scan(path: str) -> _SpoolFacts:
    """Search a spool file for a few attributes, which is much quicker than parsing it.

    Quotes inside recorded text are escaped, so only an attribute itself can match.
    """
    interpreter = f'"{names.KIND}":"{names.DataKind.INTERPRETER}"'
    needles = [interpreter, *(f'"{name}":' for name in (names.REQUEST, names.FAILURE, names.SERVES))]
    missing, codec = {needle.encode() for needle in needles}, LineCodec(path)
    with open(path, "rb") as lines:
        for line in lines:
            with suppress(ValueError):
                text = b"" if line.isspace() else codec.text(line)
                missing -= {needle for needle in missing if needle in text}
    return _SpoolFacts(*(needle.encode() not in missing for needle in needles))
