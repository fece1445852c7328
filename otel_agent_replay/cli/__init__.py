"""The `agent-replay` command.

Each command lives in a module of this package that has `configure(parser)` and `run(arguments)`.
Only the chosen one is imported, which keeps `--help` and `run` quick to start.
"""

import gc
import os
import sys

from ..errors import AgentReplayError
from ..version import __version__

# Group -> command -> (module, summary).
COMMANDS = {
    "Record and replay": {
        "demo": ("demo", "Record, replay and fix a small buggy agent, with no key or network"),
        "run": ("run", "Run an agent and record it"),
        "replay": ("replay", "Run a recorded agent again, offline"),
        "doctor": ("doctor", "Say what a run captured, what it missed, and what has changed since"),
    },
    "Fix and explore": {
        "verify": ("verify", "Check that today's code fixes a recorded failure"),
        "expect": ("expect", "State what should hold of a run"),
        "fix": ("fix", "Have a model or your coding agent propose patches until one verifies"),
        "history": ("history", "List the attempts to fix a run"),
        "fork": ("fork", "Replay up to a step, change one thing, and go on live"),
    },
    "Find and read runs": {
        "ls": ("ls", "List runs, newest first"),
        "show": ("show", "Show a run's summary and steps"),
        "play": ("play", "Step through a run in the terminal"),
        "diff": ("diff", "Compare two runs, step by step"),
        "classify": ("classify", "Say why and where runs failed"),
        "sql": ("sql", "Query all runs in DuckDB SQL"),
    },
    "Share and maintain": {
        "serve": ("serve", "Collect runs from any OpenTelemetry exporter"),
        "export": ("export", "Write a run to a file"),
        "import": ("import_", "Add runs from files to the store"),
        "compact": ("compact", "Merge the store's small files"),
        "completion": ("completion", "Print a script that completes commands, flags and runs in your shell"),
    },
    "Run it for a team": {
        "token": ("token", "Make, list and revoke the tokens that a collector takes"),
        "webhook": ("webhook", "Send alerts of failures to Slack, PagerDuty or any URL"),
        "prune": ("prune", "Erase the runs that are older than a window"),
        "hold": ("hold", "Keep a run from being erased"),
        "delete": ("delete", "Erase one run for good"),
        "audit": ("audit", "Export and verify the signed log of what agents and people did"),
        "keygen": ("keygen", "Print a new key for encrypting a store"),
        "copy": ("copy", "Copy the store into a new one, to encrypt it or change its key"),
    },
}

BY_NAME = {name: entry for group in COMMANDS.values() for name, entry in group.items()}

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
        lines += [f"  {name:<12}{summary}" for name, (_, summary) in commands.items()]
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
    except KeyboardInterrupt:
        return 130


def _refuse(error: AgentReplayError) -> int:
    from ..view.text import visible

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
