"""`agent-replay doctor`: shows what a recording holds, what it lacks, and what has changed since."""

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
from ..render.colours import paint
from ..render.output import write_json

_MAX_NAMES = 12
_TRACING_GAP = (
    "Tracing holds no source, packages, variables, files, random numbers or stdin, so a replay uses today's. "
    "`agent-replay run` records them all."
)
_NOUNS = {
    Kind.MODEL: "model call",
    Kind.TOOL: "tool call",
    Kind.HTTP: "HTTP request",
    Kind.PROCESS: "subprocess run",
    Kind.RPC: "gRPC call",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs nothing, and exits 0 whatever it finds."
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    parser.add_argument("--full", action="store_true", help="show diffs and lists in full")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: argparse.Namespace) -> int:
    examination = examine(find(arguments.run), os.getcwd())
    if arguments.json:
        write_json(asdict(examination))
        return 0
    elsewhere = (
        ""
        if examination.trusted or examination.logged
        else ". It was recorded elsewhere, so replay needs `-- COMMAND`"
    )
    print(f"{paint(examination.id, 'bold')} {_outlook(examination)}{elsewhere}.")
    _print_captured(examination, full=arguments.full)
    print_heading("Not captured")
    if examination.traced or examination.logged or examination.proxied:
        print_bullets([*examination.gaps, _TRACING_GAP] if examination.traced else examination.gaps)
        return 0
    print_bullets(examination.gaps or ["Nothing that the hooks could see."])
    _print_changes(examination, full=arguments.full)
    return 0


def _outlook(examination: Examination) -> str:
    """Say whether the run can be replayed. It is called exact only if it has no gap."""
    if examination.fidelity == Fidelity.VIEW_ONLY:
        return f"cannot be replayed ({examination.fidelity})"
    if examination.fidelity == Fidelity.EXACT and examination.gaps:
        return f"may not replay: its recording has {count(len(examination.gaps), 'gap')}"
    return f"can be replayed ({examination.fidelity})"


def _join_names(names: list[str], *, full: bool) -> str | None:
    """Return the names as one line, shortened unless `full`, or None if there are none."""
    if full or len(names) <= _MAX_NAMES:
        return ", ".join(names) or None
    return f"{', '.join(names[:_MAX_NAMES])}, and {len(names) - _MAX_NAMES} more"


def _print_captured(examination: Examination, *, full: bool) -> None:
    print_heading("Captured")
    reads = examination.reads
    print_fields(
        [
            (
                "Steps",
                ", ".join(count(number, _NOUNS.get(kind, kind)) for kind, number in examination.steps.items())
                or "none",
            ),
            (
                "Queries",
                ", ".join(f"{number:,} to {system}" for system, number in examination.queries.items()),
            ),
            *(
                (group.capitalize(), count(reads[group], "read") if reads[group] else None)
                for group in ("clock", "random", "stdin")
            ),
            *(
                (group.capitalize(), _join_names(reads[group], full=full))
                for group in ("variables", "files", "databases")
            ),
            ("Source", _join_names(examination.source_files, full=full)),
            ("Redacted", _join_names(examination.redactions, full=full)),
        ]
    )


def _print_changes(examination: Examination, *, full: bool) -> None:
    print_heading(f"Different today, in {examination.folder}")
    added = [change.name for change in examination.changed_packages if change.recorded is None]
    changes = examination.changed_environment + [
        change for change in examination.changed_packages if change.recorded
    ]
    sentences = [_describe_change(change) for change in changes]
    sentences += [f"Newly installed: {_join_names(added, full=full)}"] if added else []
    no_changes = "Nothing: the same source, Python and packages."
    if examination.source_files and not any(name.endswith(".py") for name in examination.source_files):
        no_changes = "Nothing in the source. Node and its packages are not compared."
    print_bullets(sentences or ([] if examination.changed_sources else [no_changes]))
    missing = [source.path for source in examination.changed_sources if source.diff is None]
    if len(missing) > 1:
        print_bullets([f"Missing: {_join_names(missing, full=full)}"])
    for source in examination.changed_sources:
        if source.diff is None and len(missing) > 1:
            continue
        print(f"  - {visible(source.path)} {'is missing' if source.diff is None else 'has changed'}")
        if source.diff:
            print_passage(source.diff, full=full, depth=3)


def _describe_change(change: EnvironmentChange) -> str:
    return f"{change.name}: {change.recorded or 'none'} then, {change.today or 'none'} now"
