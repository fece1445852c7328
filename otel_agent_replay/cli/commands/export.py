"""`agent-replay export`"""

import argparse
import shlex
import sys

from ...errors import AgentReplayError
from ...export.qa.formats import FORMATS
from ...model.run import Run, replay_id
from ...view.text import count, size, visible

_FORMATS = {
    "html": (".html", ".htm"),
    "bundle": (".bundle",),
    "otlp": (".otlp", ".pb", ".binpb"),
    "duckdb": (".duckdb",),
    "pytest": (".py",),
}

_STILL_RUNNING = "The run is still going on, so the file holds only what it has done so far."

_EXAMPLES = """\
Examples:
  agent-replay export last -o run.html
  agent-replay export last -o crash.bundle
  agent-replay export last --encrypt -o crash.bundle
  agent-replay export rpl_3f9a --with-earlier -o request.bundle
  agent-replay export last --format otlp -o run.json
  agent-replay export last -o run.duckdb
  agent-replay export last --format pytest -o tests/test_crash.py
  agent-replay export last -o incident.md
  agent-replay export last --format xray -o cases.csv

A page, and what is made for QA, is redacted again as it is written. The formats
bundle, otlp, duckdb and pytest hold the run's prompts, tool data and source
files as they were stored.
On another machine: agent-replay replay crash.bundle -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.set_defaults(after_dashes=[])
    parser.add_argument(
        "run", metavar="RUN", help="an id, the start of one, `last`, a bundle, an OTLP file or a session log"
    )
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    formats = (
        "html, unless FILE ends in .bundle, .pb, .duckdb, .py, .md, .csv or .feature; "
        "otlp is JSON for .json and .jsonl"
    )
    parser.add_argument("--format", choices=list(_FORMATS | FORMATS), help=formats)
    earlier = "for a server's request or a job, add those that the same process began before it"
    parser.add_argument("--with-earlier", action="store_true", help=earlier)
    parser.add_argument("--encrypt", action="store_true", help="encrypt a bundle with the key that is set")


def run(arguments: argparse.Namespace) -> int:
    form = arguments.format or _format_of(arguments)
    if arguments.encrypt and form != "bundle":
        raise AgentReplayError("Only a bundle can be encrypted. End the file's name in .bundle.")
    if form == "pytest":
        return _export_test(arguments)
    if arguments.after_dashes:
        raise AgentReplayError("Only --format pytest takes a command after --. Leave it out.")
    if form in FORMATS:
        return _export_handoff(arguments, form)
    return _export_page(arguments) if form == "html" else _export_data(arguments, form)


def _format_of(arguments: argparse.Namespace) -> str:
    output = arguments.output.lower()
    if output.endswith((".json", ".jsonl")):  # nobody wants a page by that name
        command = ["agent-replay", "export", arguments.run, "--format", "otlp", "-o", arguments.output]
        command += ["--with-earlier"] if arguments.with_earlier else []
        raise AgentReplayError(
            f"For JSON, name the format; for a page, end the file's name in .html:\n  {shlex.join(command)}"
        )
    named = {ending: name for name, endings in _FORMATS.items() for ending in endings}
    named |= {each.ending: name for name, each in FORMATS.items() if each.ending.startswith(".")}
    return named[max(filter(output.endswith, named), key=len, default=".html")]


def _export_page(arguments: argparse.Namespace) -> int:
    from ...export.pages import save_run

    if arguments.with_earlier:
        raise AgentReplayError("A page shows one run. Leave out --with-earlier, or add --format bundle.")
    done = save_run(arguments.run, arguments.output)
    _say_written(done.run, arguments.output, done.size, "Open it in a browser.", done.removed, "page")
    return 0


def _export_handoff(arguments: argparse.Namespace, form: str) -> int:
    from ...export.handoff import advice, export

    if arguments.with_earlier:
        raise AgentReplayError(f"--format {form} is about one run. Leave out --with-earlier.")
    done = export(arguments.run, arguments.output, form)
    _say_written(done.run, arguments.output, len(done.content), advice(done.run, form), done.removed, "file")
    return 0


def _say_written(shown: Run, path: str, written: int, advice: str, removed: list[str], thing: str) -> None:
    lines = [
        f"Wrote {shown.id} to {path} ({size(written)}). {advice}",
        *removed,
        f"Redaction does not catch everything, so read the {thing} before you share it.",
        *([_STILL_RUNNING] if shown.status == "running" else []),
    ]
    print(visible("\n".join(lines)), file=sys.stderr)


def _export_data(arguments: argparse.Namespace, form: str) -> int:
    from ...export.run_files import export

    done = export(
        arguments.run, arguments.output, form, with_earlier=arguments.with_earlier, encrypt=arguments.encrypt
    )
    others = f" and {count(done.traces - 1, 'related trace')}" if done.traces > 1 else ""
    lines = [f"Wrote {replay_id(done.trace_id)}{others} to {visible(arguments.output)} ({size(done.size)})."]
    if done.live:
        lines.append(_STILL_RUNNING)
    print("\n".join(lines), file=sys.stderr)
    return 0


def _export_test(arguments: argparse.Namespace) -> int:
    from ...export.regression import export_test

    path = arguments.output
    done = export_test(arguments.run, path, arguments.after_dashes, with_earlier=arguments.with_earlier)
    lines = [
        f"Wrote {done.run_id} to {path} and {done.bundle}. Commit both.",
        f"The test runs: {shlex.join(done.command)}",
        f"Next: pytest {shlex.quote(path)}",
    ]
    print(visible("\n".join(lines)), file=sys.stderr)
    return 0
