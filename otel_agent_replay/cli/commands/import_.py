"""`agent-replay import`: adds the runs in files, or in coding agents' logs, to the store."""

import argparse
import sys

from ...errors import AgentReplayError
from ...view.text import count
from ...wire.terminal import visible

_EPILOG = """\
Every file is checked before any is stored, and importing a file twice changes nothing.
An imported run's recorded command is not trusted, so give your own to replay it.

Examples:
  agent-replay import bug-reports/ traces.jsonl.gz
  agent-replay replay RUN -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        help="a bundle, OTLP, a Jaeger, Tempo or Langfuse download, a session log, or a folder of them",
    )
    parser.add_argument(
        "--discover",
        action="store_true",
        help="import what is new in the logs of Claude Code, Codex and Copilot",
    )
    parser.add_argument("--json", action="store_true", help="print the runs as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...backend.importer import import_paths
    from ...backend.log_discovery import discover
    from ..render.output import write_json
    from ..render.run_table import print_runs

    if arguments.discover == bool(arguments.paths):
        raise AgentReplayError("Give either a PATH to import, or --discover to find coding agents' logs.")
    imported = discover() if arguments.discover else import_paths(arguments.paths)
    runs, changed = imported.runs, imported.changed
    if arguments.json:
        write_json([each.to_json(steps=False) for each in runs])
    elif runs:
        print_runs(runs)
    sys.stdout.flush()
    if imported.held_back_traces:
        raise AgentReplayError(
            "\n".join(
                [
                    *imported.notes,
                    f"The import is not complete: it changed {count(changed, 'run')}, but the spans of "
                    f"{count(imported.held_back_traces, 'trace')} are held back. They are kept, and come in "
                    "once the cause in the warning above is mended.",
                ]
            )
        )
    already_stored = (
        f" The store already had {count(len(runs) - changed, 'run')}." if changed < len(runs) else ""
    )
    lines = [*imported.notes, f"Imported {count(changed, 'run')}.{already_stored}"]
    if imported.other_traces:
        lines.append(
            f"The `spans` view also has {count(imported.other_traces, 'trace')} with no agent activity."
        )
    print("\n".join(map(visible, lines)), file=sys.stderr)
    return 0
