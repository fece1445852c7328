"""`agent-replay doctor`."""

import argparse
import os
from dataclasses import asdict

from ...attempts.doctor import EnvironmentChange, Examination, examine
from ...attempts.target import find
from ...model.kinds import Kind
from ...model.run import Fidelity
from ...view.text import count
from ...wire.terminal import visible
from ..render.blocks import print_bullets, print_fields, print_heading, print_passage
from ..render.output import paint, write_json

_MOST_NAMES = 12
_TRACED = (
    "Tracing holds no source, packages, variables, files, random numbers or stdin, so a replay has today's. "
    "`agent-replay run` records them all."
)
_NOUNS = {
    Kind.MODEL: "model call",
    Kind.TOOL: "tool call",
    Kind.HTTP: "HTTP request",
    Kind.PROCESS: "subprocess run",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example:\n  agent-replay doctor last"
    parser.add_argument("run", metavar="RUN", help="an id or a prefix of one, `last`, or a bundle file")
    parser.add_argument("--full", action="store_true", help="fold no diff and no list")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    found = examine(find(arguments.run), os.getcwd())
    if arguments.json:
        write_json(asdict(found))
        return 0
    replayable = "can be replayed" if found.fidelity != Fidelity.VIEW_ONLY else "cannot be replayed"
    elsewhere = (
        "" if found.trusted or found.logged else ". It was recorded elsewhere, so replay needs `-- COMMAND`"
    )
    print(f"{paint(found.id, 'bold')} {replayable} ({found.fidelity}){elsewhere}.")
    _print_captured(found, full=arguments.full)
    print_heading("Not captured")
    if found.traced or found.logged or found.proxied:
        print_bullets([*found.gaps, _TRACED] if found.traced else found.gaps)
        return 0
    print_bullets(found.gaps or ["Nothing that the hooks could see."])
    _print_changes(found, full=arguments.full)
    return 0


def _names(names: list[str], *, full: bool) -> str | None:
    more = "" if full or len(names) <= _MOST_NAMES else f", and {len(names) - _MOST_NAMES} more"
    return ", ".join(names if full else names[:_MOST_NAMES]) + more or None


def _print_captured(found: Examination, *, full: bool) -> None:
    print_heading("Captured")
    reads = found.reads
    print_fields(
        [
            (
                "Steps",
                ", ".join(count(number, _NOUNS.get(kind, kind)) for kind, number in found.steps.items())
                or "none",
            ),
            *(
                (group.capitalize(), count(reads[group], "read") if reads[group] else None)
                for group in ("clock", "random", "stdin")
            ),
            *(
                (group.capitalize(), _names(reads[group], full=full))
                for group in ("variables", "files", "databases")
            ),
            ("Source", _names(found.source_files, full=full)),
            ("Redacted", _names(found.redactions, full=full)),
        ]
    )


def _print_changes(found: Examination, *, full: bool) -> None:
    print_heading(f"Different today, in {found.folder}")
    added = [change.name for change in found.changed_packages if change.recorded is None]
    changes = found.changed_environment + [change for change in found.changed_packages if change.recorded]
    sentences = [_sentence(change) for change in changes]
    sentences += [f"Newly installed: {_names(added, full=full)}"] if added else []
    same = "Nothing: the same source, Python and packages."
    if found.source_files and not any(name.endswith(".py") for name in found.source_files):
        same = "Nothing in the source. Node and its packages are not compared."
    print_bullets(sentences or ([] if found.changed_sources else [same]))
    for source in found.changed_sources:
        print(f"  - {visible(source.path)} {'is missing' if source.diff is None else 'has changed'}")
        if source.diff:
            print_passage(source.diff, full=full, depth=3)


def _sentence(change: EnvironmentChange) -> str:
    return f"{change.name}: {change.recorded or 'none'} then, {change.today or 'none'} now"
