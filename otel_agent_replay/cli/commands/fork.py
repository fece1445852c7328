"""`agent-replay fork`: continues a run or a session log from one step, with a change."""

import argparse
import shlex
import sys
from dataclasses import replace

from ...attempts.target import target_of
from ...backend.loader import assemble_run, load_to_replay
from ...fork.replay_fork import fork
from ...fork.result import ForkResult
from ...ingest.assemble import is_log
from ...model.run import EXPECTATION_FAILURE, Run, Status
from ...replay.policy import Fork, tool_advice
from ...store.segments.derive import label
from ...verify.run_annotations import criteria_of
from ...view.text import dollars, one_line
from ...wire.terminal import print_status
from ..render.dialogue import confirm, name_to_type, warn
from ..render.output import write_json
from ..render.verdict_view import divergence_lines
from . import criterion_flags, live_flags, replay_flags

_EPILOG = """\
From step N on, models are called for real, and tools are answered from the recording.
It exits 0 if the fork ran, and 1 if the agent diverged before step N.

Examples:
  agent-replay fork last --at 1 --system "Answer in one line." --samples 5
  agent-replay fork last --at 2 --tool-error 'TimeoutError: no answer'
  agent-replay fork session.jsonl --at 12 --model gpt-4.1"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay fork RUN --at N [options] [-- COMMAND...]", _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    parser.add_argument(
        "--at", type=int, required=True, metavar="N", help="the first step that is not replayed"
    )
    outcome = parser.add_mutually_exclusive_group()
    result_help = "what the tool at step N returns, there and in later calls with the same arguments"
    outcome.add_argument("--tool-result", metavar="JSON", help=result_help)
    error_help = "what it raises instead: a RuntimeError, unless TEXT names a class"
    outcome.add_argument("--tool-error", metavar="TEXT", help=error_help)
    parser.add_argument("--json", action="store_true", help="print the forks as JSON")
    live_flags.add_changes(parser)
    replay_flags.add_arguments(parser)
    live_flags.add_arguments(parser)
    criterion_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = live_flags.settings_from(arguments.set)
    request = {"model": arguments.model, "system": arguments.system, "settings": settings or None}
    change = Fork(arguments.at, {name: value for name, value in request.items() if value is not None})
    if arguments.tool_result is not None:
        change.outcome["result"] = live_flags.json_of(arguments.tool_result, "--tool-result ")
    if arguments.tool_error is not None:
        change.outcome["error"] = arguments.tool_error
    live = live_flags.live_options_from(arguments)
    criterion = criterion_flags.criterion_from(arguments)
    loaded = load_to_replay(arguments.run)
    options = replay_flags.options_from(arguments, keep_stdout=arguments.json)
    target = target_of(loaded, arguments.run)
    if is_log(loaded.spans):
        from ...fork.logs.log_fork import fork_log

        forks = fork_log(target, change, live, options, warn, criterion)
    else:
        forks = fork(target, change, live, options, warn, confirm, criterion)
    origin = assemble_run(replace(loaded, spans=[*loaded.spans, *target.annotations]), arguments.run)
    runs = [each.run for each in forks if each.run]
    for each in [origin, *runs]:
        label(each)
    if runs:
        _print_comparison(origin, forks, arguments.at)
        for finding in () if criterion else criteria_of(target):
            warn(f'The criterion "{finding.criterion}" was not checked. Add --judge MODEL.')
        name = shlex.quote(name_to_type(arguments.run, origin.id))
        print_status(f"\nNext: agent-replay diff {name} {runs[0].id}")
    if (last := forks[-1]).run is None and last.stop:
        print_status(f"\nagent-replay: {origin.id} diverged before step {change.at}. {last.stop.summary}")
        print("\n".join(divergence_lines(last.stop)), file=sys.stderr)
        if last.stop.step:
            print_status(f"\nFork at step {last.stop.step} or earlier, or undo the change.")
    if arguments.json:
        write_json([each.to_json(steps=False) for each in runs])
    return 0 if len(runs) == len(forks) else 1


def _print_comparison(origin: Run, forks: list[ForkResult], at: int) -> None:
    """Print a table of the original run and its forks, then each distinct note and reason for stopping."""
    rows = [["", "run", "steps", "cost", "outcome"], _row("origin", origin, None)]
    rows += [_row("fork", each.run, each) for each in forks if each.run]
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    print_status(f"\nagent-replay: forked {origin.id} at step {at}.")
    for row in rows:
        print_status(
            "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
    if len(forks) > 1:
        succeeded = sum(
            bool(each.run and each.run.status == Status.OK and not each.unjudged) for each in forks
        )
        print_status(f"  {succeeded} of {len(forks)} ended well.")
    for note in dict.fromkeys(note for each in forks for note in each.notes):
        print_status(f"  note: {note}")
    stops = {each.stop.summary: (each.stop, each.tool) for each in forks if each.run and each.stop}
    for stop, tool in stops.values():
        print_status(f"\n{stop.summary} {tool_advice(tool) if tool else stop.advice or ''}")


def _row(title: str, run: Run, forked: ForkResult | None) -> list[str]:
    error = f": {one_line(f'{run.error.type}: {run.error.message}', 60)}" if run.error else ""
    outcome = "stopped" if forked and forked.stop else run.status + error
    if forked and forked.unjudged:
        outcome += ", but not judged"
    if run.error and run.error.type == EXPECTATION_FAILURE:
        outcome = f"{run.status}: {one_line(run.error.message, 200)}"
    outcome += f" ({', '.join(each.label for each in run.labels)})" if run.labels else ""
    return [title, run.id, str(len(run.steps)), dollars(run.cost_usd), outcome]
