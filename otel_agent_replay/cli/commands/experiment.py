"""`agent-replay experiment`: tries today's code, and any change given, on many runs."""

import argparse
import os
from contextlib import ExitStack
from dataclasses import replace

from ...admin.backend import audit_export
from ...backend.errors import command_needs_admin
from ...backend.loader import assemble_run, load
from ...backend.selection import open_backend
from ...errors import AgentReplayError
from ...experiment.options import ExperimentOptions
from ...model.experiment import Experiment, Outcome
from ...model.run import Run
from ...wire.files import save_file
from ...wire.terminal import visible
from ..render import experiment_view, progress
from ..render.dialogue import confirm
from ..render.output import write_json
from . import criterion_flags, filter_flags, live_flags, replay_flags

_DEFAULT_JOBS = 4  # a run mostly waits for its model
_REPORT_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}
_EPILOG = """\
Each run follows its recording until a request differs, and then calls the model for real.
After Ctrl-C or a crash, the same command goes on without paying twice.
It exits 1 if any run is worse, and otherwise 3 if any is incomplete.

Examples:
  agent-replay experiment --agent support --model gpt-4.1-mini --max-cost 2 -o report.html
  agent-replay experiment last --system "Quote the policy." --samples 10
  agent-replay experiment --show last -o comment.md"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay experiment [RUN...] [options] [-- COMMAND...]", _EPILOG
    parser.add_argument("runs", nargs="*", metavar="RUN", help=filter_flags.RUNS_HELP)
    parser.add_argument("-o", "--output", metavar="REPORT", help="write a report to this .html or .md file")
    parser.add_argument("--json", action="store_true", help="print the experiment as JSON")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-j", "--jobs", type=int, metavar="N", help=f"run N samples at a time (default: {_DEFAULT_JOBS})"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of a Dask scheduler")
    parser.add_argument("--restart", action="store_true", help="start an unfinished experiment afresh")
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--list", action="store_true", help="list the stored experiments")
    kept.add_argument("--show", metavar="ID", help="report a stored experiment again, by its id or `last`")
    live_flags.add_changes(parser)
    replay_flags.add_arguments(parser)
    live_flags.add_arguments(parser)
    criterion_flags.add_arguments(parser)
    filter_flags.add_conditions(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list or arguments.show is not None:
        command_needs_admin.set(False)
    if arguments.list:
        return _list(arguments)
    if arguments.output is not None:
        _check_report_path(arguments.output)
    experiment, files = (_find(arguments), {}) if arguments.show is not None else _try(arguments)
    if arguments.json:
        write_json(experiment.to_json())
        progress.say(experiment_view.tally_line(experiment))
    else:
        experiment_view.print_experiment(experiment, files)
    if arguments.output:
        _write_report(experiment, arguments.output, files)
    counts = experiment.counts()
    is_partial = counts[Outcome.INCOMPLETE] or len(experiment.pairs) < experiment.runs_selected
    return 1 if counts[Outcome.WORSE] else 3 if is_partial else 0


def _try(arguments: argparse.Namespace) -> tuple[Experiment, dict[str, str]]:
    """Run the experiment. Also return the name that loads each run, by its trace id."""
    from ...experiment.runner import command_digest, run_experiment
    from ...experiment.selection import select
    from ...fleet import client, verification

    options = _options_from(arguments)
    names = filter_flags.selected_runs(arguments)
    # Times count as they were typed, since `--since 7d` means another moment when it is repeated.
    filters = replace(filter_flags.conditions(arguments), since=None, until=None)
    command = command_digest([arguments.runs, filters, arguments.since, arguments.until], options)
    with ExitStack() as stack:
        workers = arguments.jobs or _DEFAULT_JOBS
        if arguments.scheduler is not None:
            texts = {"--system": options.system or "", "--set": " ".join(arguments.set)}
            verification.check_live_options(options.live, options.replay.command, texts)
            connection = client.connect_fleet(arguments.scheduler, lambda line: progress.say(visible(line)))
            workers = stack.enter_context(connection)
        runs = select(names, options, confirm)
        observer = experiment_view.ExperimentProgress(options.live.max_cost)
        stack.callback(progress.clear)
        try:
            experiment = run_experiment(
                runs, options, command, observer, workers=workers, restart=arguments.restart
            )
        except KeyboardInterrupt:
            progress.say("agent-replay: stopped. The same command goes on from here, without paying twice.")
            raise
    return experiment, {run.trace_id: run.name for run in runs}


def _options_from(arguments: argparse.Namespace) -> ExperimentOptions:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise AgentReplayError("--jobs must be 1 or more.")
    if arguments.model is not None and not arguments.model.strip():
        raise AgentReplayError("--model needs a name, such as gpt-4.1.")
    return ExperimentOptions(
        model=arguments.model,
        system=arguments.system,
        settings=live_flags.settings_from(arguments.set),
        criterion=criterion_flags.criterion_from(arguments),
        live=live_flags.live_options_from(arguments),
        replay=replay_flags.options_from(arguments),
        outputs=[arguments.output] if arguments.output else [],
    )


def _list(arguments: argparse.Namespace) -> int:
    _refuse_other_arguments(arguments, "--list", allowed=("list", "json"))
    experiments = open_backend().list_experiments()
    if arguments.json:
        write_json([each.header_json() for each in experiments])
    else:
        experiment_view.print_experiments(experiments)
    return 0


def _find(arguments: argparse.Namespace) -> Experiment:
    _refuse_other_arguments(arguments, "--show", allowed=("show", "json", "output"))
    if experiment := open_backend().find_experiment(arguments.show):
        return experiment
    raise AgentReplayError(
        f"There is no experiment {arguments.show!r}. `agent-replay experiment --list` lists them."
    )


def _refuse_other_arguments(arguments: argparse.Namespace, flag: str, allowed: tuple[str, ...]) -> None:
    if any(value not in (None, False, []) for name, value in vars(arguments).items() if name not in allowed):
        raise AgentReplayError(f"{flag} only reads what is kept. Leave out the runs and the other options.")


def _report_format(path: str) -> str | None:
    return _REPORT_FORMATS.get(os.path.splitext(path)[1].lower())


def _check_report_path(path: str) -> None:
    if not _report_format(path):
        raise AgentReplayError(f"{path!r} does not say which report to write. End it in .html or .md.")
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise AgentReplayError(f"{path} cannot be written. Name a file in a folder that you can write to.")


def _write_report(experiment: Experiment, path: str, names: dict[str, str]) -> None:
    from ...export.experiment_report import html_report, markdown_report

    report_format = str(_report_format(path))

    def load_run(trace_id: str) -> Run | None:
        name = names.get(trace_id, trace_id)
        try:
            found = assemble_run(load(name))
        except AgentReplayError:  # it has been erased, or was read from a file
            return None
        audit_export(name, trace_id, report_format)
        return found

    report = (html_report if report_format == "html" else markdown_report)(experiment, load_run)
    save_file(path, [report.encode(errors="backslashreplace")])
    progress.say(f"agent-replay: wrote {visible(path)}.")
