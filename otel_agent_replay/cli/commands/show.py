"""`agent-replay show`"""

import argparse

from ...errors import AgentReplayError

_EXAMPLES = """\
Examples:
  agent-replay show last
  agent-replay show rpl_3f9a --step 4
  agent-replay show crash.bundle --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "run", metavar="RUN", help="an id, the start of one, `last`, a bundle or a session log"
    )
    parser.add_argument("--step", metavar="N", type=int, help="show one step, with its input and output")
    parser.add_argument("--full", action="store_true", help="fold nothing: every step, message and line")
    parser.add_argument(
        "--json", action="store_true", help="print the run with its steps, or with step N alone"
    )


def run(arguments: argparse.Namespace) -> int:
    from ...backend.loader import load_run
    from ...store.segments.derive import label
    from ..render.run_view import print_run, write_run_json
    from ..render.step_view import print_step

    label(shown := load_run(arguments.run))
    steps = [step for step in shown.steps if arguments.step in (None, step.step)]
    if arguments.step is not None and not steps:
        has = f"Its steps are 1 to {len(shown.steps)}." if shown.steps else "It has no steps."
        raise AgentReplayError(f"{shown.id} has no step {arguments.step}. {has}")
    if arguments.json:
        write_run_json(shown, steps)
    elif arguments.step is not None:
        print_step(shown, steps[0], full=arguments.full)
    else:
        from ...admin.retention.operations import hold_on
        from .hold import since

        hold = hold_on(arguments.run, shown.trace_id)
        held = ": ".join(filter(None, [f"since {since(hold)}", hold["reason"]])) if hold else None
        print_run(shown, arguments.run, full=arguments.full, held=held)
    return 0
