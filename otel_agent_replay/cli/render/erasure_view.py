"""Prints what `delete` and `prune` erased."""

import sys

from ...admin.retention.reports import ErasureReport, PruneReport
from ...model.run import replay_id
from ...view.text import count, local_time
from ...wire.terminal import visible
from .output import Column, print_table, write_json

_MAX_LISTED_RUNS = 50


def print_erasure(report: ErasureReport, notes: list[str], *, as_json: bool) -> None:
    """Print the erased runs on stdout, and a summary with the notes on stderr."""
    runs = report.runs
    if as_json:
        write_json(report.to_json())
    elif runs:
        columns = [Column("RUN"), Column("STARTED"), Column("AGENT", shrinks_to=16), Column("REPLAY OF")]
        rows = [
            [
                run.id,
                local_time(run.started_at),
                run.agent or "",
                replay_id(run.origin) if run.origin else "",
            ]
            for run in runs[:_MAX_LISTED_RUNS]
        ]
        print_table(columns, rows)
        if len(runs) > _MAX_LISTED_RUNS:
            print(f"and {len(runs) - _MAX_LISTED_RUNS:,} more, which --json lists")
    sys.stdout.flush()
    others = f" and {count(report.other_traces, 'other trace')}" if report.other_traces else ""
    is_dry_run = isinstance(report, PruneReport) and report.dry_run
    summary = f"{'Would erase' if is_dry_run else 'Erased'} {count(len(runs), 'run')}{others}."
    print("\n".join(map(visible, [summary, *notes])), file=sys.stderr)
