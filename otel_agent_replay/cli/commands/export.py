"""`agent-replay export`: writes a run to a file, in one of many formats."""

import argparse
import shlex
import sys
from typing import TYPE_CHECKING

from ...errors import AgentReplayError
from ...export.qa.formats import FORMATS
from ...model.run import Run, Status, replay_id
from ...view.text import count, size
from ...wire.terminal import print_status, visible

if TYPE_CHECKING:
    from ...wire.bundle import Bundle

# The file endings that imply each format. `FORMATS` has the formats for QA.
_ENDINGS = {
    "html": (".html", ".htm"),
    "bundle": (".bundle",),
    "otlp": (".otlp", ".pb", ".binpb"),
    "duckdb": (".duckdb",),
    "pytest": (".py",),
}

_STILL_RUNNING = "The run is still going on, so the file holds only what it has done so far."

_EPILOG = """\
Only you can read the file that it writes.
The formats bundle, otlp, duckdb and pytest hold the run's prompts, tool data and source files as they were
stored. The others are redacted again as they are written.

Examples:
  agent-replay export last -o run.html
  agent-replay export last -o crash.bundle
  agent-replay export last -o tests/test_crash.py -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.set_defaults(after_dashes=[])
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    format_help = "what to write (default: what the ending of FILE implies, or else html)"
    parser.add_argument("--format", choices=list(_ENDINGS | FORMATS), help=format_help)
    earlier_help = "include the requests or jobs that the run's process began before it"
    parser.add_argument("--with-earlier", action="store_true", help=earlier_help)
    parser.add_argument("--encrypt", action="store_true", help="encrypt a bundle with the key that is set")


def run(arguments: argparse.Namespace) -> int:
    export_format = arguments.format or _infer_format(arguments)
    if arguments.encrypt and export_format != "bundle":
        raise AgentReplayError("Only a bundle can be encrypted. End the file's name in .bundle.")
    if export_format == "pytest":
        return _export_test(arguments)
    if arguments.after_dashes:
        raise AgentReplayError("Only --format pytest takes a command after --. Leave it out.")
    if export_format in FORMATS:
        return _export_handoff(arguments, export_format)
    return _export_page(arguments) if export_format == "html" else _export_data(arguments, export_format)


def _infer_format(arguments: argparse.Namespace) -> str:
    """Return the format that the ending of the output file's name implies."""
    output = arguments.output.lower()
    if output.endswith((".json", ".jsonl")):  # the default, HTML, is surely not what was meant
        command = ["agent-replay", "export", arguments.run, "--format", "otlp", "-o", arguments.output]
        command += ["--with-earlier"] if arguments.with_earlier else []
        raise AgentReplayError(
            f"For JSON, name the format; for a page, end the file's name in .html:\n  {shlex.join(command)}"
        )
    format_by_ending = {ending: name for name, endings in _ENDINGS.items() for ending in endings}
    format_by_ending |= {each.ending: name for name, each in FORMATS.items() if each.ending.startswith(".")}
    longest_match = max(filter(output.endswith, format_by_ending), key=len, default=".html")
    return format_by_ending[longest_match]


def _export_page(arguments: argparse.Namespace) -> int:
    from ...export.pages import save_run

    if arguments.with_earlier:
        raise AgentReplayError("A page shows one run. Leave out --with-earlier, or add --format bundle.")
    result = save_run(arguments.run, arguments.output)
    _report_redacted_export(
        result.run,
        arguments.output,
        result.size,
        advice="Open it in a browser.",
        removed=result.removed,
        noun="page",
    )
    return 0


def _export_handoff(arguments: argparse.Namespace, export_format: str) -> int:
    from ...export.handoff import advice, export

    if arguments.with_earlier:
        raise AgentReplayError(f"--format {export_format} is about one run. Leave out --with-earlier.")
    result = export(arguments.run, arguments.output, export_format)
    _report_redacted_export(
        result.run,
        arguments.output,
        len(result.content),
        advice=advice(result.run, export_format),
        removed=result.removed,
        noun="file",
    )
    return 0


def _report_redacted_export(
    exported_run: Run, path: str, byte_count: int, *, advice: str, removed: list[str], noun: str
) -> None:
    lines = [
        f"Wrote {exported_run.id} to {path} ({size(byte_count)}). {advice}",
        *removed,
        f"Redaction does not catch everything, so read the {noun} before you share it.",
        *([_STILL_RUNNING] if exported_run.status == Status.RUNNING else []),
    ]
    print_status("\n".join(lines))


def _export_data(arguments: argparse.Namespace, export_format: str) -> int:
    from ...export.run_files import export
    from ...wire.bundle import Bundle

    result = export(
        arguments.run,
        arguments.output,
        export_format,
        with_earlier=arguments.with_earlier,
        encrypt=arguments.encrypt,
    )
    related = len(result.traces) - 1
    others = f" and {count(related, 'related trace')}" if related else ""
    lines = [
        f"Wrote {replay_id(result.trace_id)}{others} to {visible(arguments.output)} ({size(result.size)})."
    ]
    if export_format == "bundle":
        lines += _contents(Bundle(result.trace_id, result.traces))
    if result.live:
        lines.append(_STILL_RUNNING)
    print("\n".join(lines), file=sys.stderr)
    return 0


def _contents(written: "Bundle") -> list[str]:
    from ...export.inventory import describe

    return [
        "The bundle holds:",
        *describe(written),
        "Redaction does not catch everything, so check these before you commit or share it.",
    ]


def _export_test(arguments: argparse.Namespace) -> int:
    from ...export.regression import export_test
    from ...wire import bundle

    path = arguments.output
    result = export_test(arguments.run, path, arguments.after_dashes, with_earlier=arguments.with_earlier)
    lines = [
        f"Wrote {result.run_id} to {path} and {result.bundle}. Commit both.",
        *_contents(bundle.read(result.bundle)),
        f"The test runs: {shlex.join(result.command)}",
        "Its fixture comes with otel-agent-replay, so install that in the environment where pytest runs.",
        f"Next: pytest {shlex.quote(path)}",
    ]
    print_status("\n".join(lines))
    return 0
