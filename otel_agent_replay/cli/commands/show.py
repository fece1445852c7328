"""`agent-replay show`: prints a run, or one of its steps."""

import argparse
from dataclasses import replace

from ...errors import AgentReplayError

_EPILOG = """\
Example:
  agent-replay show last --step 4"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--step", metavar="N", type=int, help="show one step, with its input and output")
    part.add_argument("--query", metavar="N", type=int, help="show one database query, with its result")
    parser.add_argument("--full", action="store_true", help="show every step, query, message and line")
    parser.add_argument("--json", action="store_true", help="print the run as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...backend.loader import assemble_run, load
    from ...store.segments.derive import label
    from ...view.run_json import json_parts
    from ..render.output import write_json_parts
    from ..render.query_view import print_query
    from ..render.run_view import print_run
    from ..render.step_view import print_step

    loaded = load(arguments.run)
    shown = assemble_run(loaded, arguments.run)
    label(shown)
    steps = [step for step in shown.steps if arguments.step in (None, step.step)]
    if arguments.step is not None and not steps:
        valid_steps = f"Its steps are 1 to {len(shown.steps)}." if shown.steps else "It has no steps."
        raise AgentReplayError(f"{shown.id} has no step {arguments.step}. {valid_steps}")
    queries = [query for query in shown.queries if arguments.query in (None, query["query"])]
    if arguments.query is not None and not queries:
        valid_queries = (
            f"Its queries are 1 to {len(shown.queries)}." if shown.queries else "It has no queries."
        )
        raise AgentReplayError(f"{shown.id} has no query {arguments.query}. {valid_queries}")
    if arguments.json:
        inside = [query for query in queries if arguments.step in (None, query["step"])]
        write_json_parts(
            json_parts(replace(shown, steps=steps if arguments.query is None else [], queries=inside))
        )
    elif arguments.query is not None:
        print_query(shown, queries[0], full=arguments.full)
    elif arguments.step is not None:
        print_step(shown, steps[0], full=arguments.full, name=arguments.run)
    else:
        held = _describe_hold(arguments.run, shown.trace_id)
        print_run(shown, arguments.run, full=arguments.full, held=held, is_trusted=loaded.trusted)
    return 0


def _describe_hold(name: str, trace_id: str) -> str | None:
    """Return since when and why the run is held, or None. A run that was read from a file is never held."""
    from ...admin.backend import open_admin_backend
    from ...store.catalog import run_names
    from ...view.text import local_time

    if not run_names.is_name(name):
        return None
    for hold in open_admin_backend().list_holds():
        if hold.trace_id == trace_id:
            since = f"since {local_time(hold.since)}"
            return f"{since}: {hold.reason}" if hold.reason else since
    return None
