"""The `agent-replay` command: `commands/` parses and runs each one, and `render/` prints its result."""

import gc
import os
import sys

from ..errors import AgentReplayError
from ..version import __version__
from .commands import COMMANDS

_EXAMPLES = """\
Examples:
  agent-replay run agent.py     record an agent, unchanged
  agent-replay replay last      see the same run again, with no key and no network
  agent-replay show last        read it step by step

`agent-replay COMMAND --help` describes a command."""


def overview() -> str:
    lines = ["usage: agent-replay [--version] COMMAND ...", "", "Record an AI agent, and replay it offline."]
    for group, commands in COMMANDS.items():
        lines += ["", f"{group}:"]
        lines += [f"  {name:<12}{summary}" for name, summary in commands.items()]
    return "\n".join([*lines, "", _EXAMPLES])


def main(argv: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(f"agent-replay {__version__}" if name == "--version" else overview())
        return 0
    from .dispatch import dispatch

    try:
        return dispatch(name, rest)
    except AgentReplayError as error:
        return _refuse(error)
    except ImportError as error:  # dependencies load on first use, so this can happen anywhere in a command
        from ..installation import MODULE_NAME, broken_dependency

        if (error.name or "").startswith(MODULE_NAME):
            raise
        return _refuse(broken_dependency(error))
    except MemoryError:
        return _refuse(AgentReplayError(f"`{name}` ran out of memory. Run it where it may use more."))
    except KeyboardInterrupt:
        return 130


def _refuse(error: AgentReplayError) -> int:
    from ..wire.terminal import visible

    print(f"agent-replay: {visible(str(error))}", file=sys.stderr)
    return 2


def script() -> None:
    """Run the command line, and exit.

    `run`, `replay` and `verify` do little but start up and wait for a child. So they skip most garbage
    collection, and the interpreter's teardown.
    """
    is_launcher = sys.argv[1:2] in (["run"], ["replay"], ["verify"])
    if is_launcher:
        gc.set_threshold(200_000)
    code = main()
    if is_launcher:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)
    sys.exit(code)
