"""`agent-replay history`: lists the attempts to fix a run."""

import argparse
import shlex
import sys
from datetime import datetime, timedelta

from ...backend.loader import assemble_run, load
from ...errors import AgentReplayError
from ...model.run import Run, Status, replay_id
from ...model.verdict import Verdict, VerdictKind
from ...verify.history import acceptances, attempts, why_no_diff, with_acceptances
from ...view.text import count, duration, local_time
from ...wire.terminal import print_status, visible
from ..render.blocks import print_heading, print_passage
from ..render.colours import paint
from ..render.dialogue import name_to_type
from ..render.output import write_json

_STYLES = {VerdictKind.PASSED: "green", VerdictKind.CLEARED: "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each attempt has its verdict, the diffs of behaviour and code, and who accepted it."
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    parser.add_argument("--full", action="store_true", help="show diffs in full")
    parser.add_argument("--json", action="store_true", help="print the verdicts as JSON")


def _history_of(name: str) -> tuple[Run, list[Verdict]]:
    loaded = load(name)
    found = assemble_run(loaded, name)
    return found, with_acceptances(found.trace_id, attempts(found.trace_id), acceptances(loaded.spans))


def _is_attempt(candidate: Run, origin: str) -> bool:
    return any(verdict.replay_trace_id == candidate.trace_id for verdict in attempts(origin))


def run(arguments: argparse.Namespace) -> int:
    origin, verdicts = _history_of(arguments.run)
    if origin.origin and not verdicts and _is_attempt(origin, origin.origin):
        print(f"{origin.id} is an attempt to fix {replay_id(origin.origin)}.", file=sys.stderr)
        try:
            origin, verdicts = _history_of(origin.origin)
        except AgentReplayError as error:
            raise AgentReplayError(f"The attempts are listed with that run. {error}") from None
    if arguments.json:
        write_json([verdict.to_json() for verdict in verdicts])
        return 0
    if not verdicts:
        name = shlex.quote(name_to_type(arguments.run, origin.id))
        print_status(f"No fix for {origin.id} has been tried. `agent-replay verify {name}` tries one.")
        return 0
    ended = origin.started_at + timedelta(milliseconds=origin.duration_ms or 0)
    print(f"{origin.id} {'failed' if origin.status == Status.FAILED else 'ran'} at {local_time(ended)}.")
    times = [datetime.fromisoformat(verdict.time) if verdict.time else ended for verdict in verdicts]
    for number, (verdict, time) in enumerate(zip(verdicts, times, strict=True), 1):
        print_heading(
            f"{number}. {visible(verdict.verdict)}, {local_time(time)}, in {duration(verdict.duration_ms)}",
            _STYLES.get(verdict.verdict, "red"),
        )
        print_passage(verdict.summary, full=True)
        if verdict.changes:
            print_passage("\n".join(verdict.changes), full=arguments.full, depth=2)
        if verdict.replay_trace_id:  # otherwise only its acceptance is here
            print_passage(verdict.diff or why_no_diff(verdict), full=arguments.full, depth=2)
    first_pass = next(
        (number for number, verdict in enumerate(verdicts) if verdict.verdict == VerdictKind.PASSED), None
    )
    if origin.status == Status.FAILED and first_pass is not None:
        time_to_fix = (
            times[first_pass] + timedelta(milliseconds=verdicts[first_pass].duration_ms or 0) - ended
        )
        print(
            f"\n{paint('Resolved', 'green')} {duration(time_to_fix.total_seconds() * 1000)} after the "
            f"failure, in {count(first_pass + 1, 'attempt')}."
        )
    elif origin.status == Status.FAILED:
        print(f"\n{paint('Not resolved', 'red')} after {count(len(verdicts), 'attempt')}.")
    return 0
