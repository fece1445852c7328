"""`agent-replay hold`: keeps a run from being erased, releases it, or lists the holds."""

import argparse
import sys

from ...admin.retention.reports import RunHold
from ...errors import AgentReplayError
from ...view.text import local_time
from ...wire.terminal import print_status

_EPILOG = """\
A held run never expires, and `delete` refuses it.

Example:
  agent-replay hold rpl_3f9a --reason 'Complaint 4711'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id or `last`")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--reason", metavar="TEXT", help="why it is held. This is stored unencrypted")
    action.add_argument("--release", action="store_true", help="end the hold")
    action.add_argument("--list", action="store_true", help="list the holds, oldest first")
    parser.add_argument("--json", action="store_true", help="print the hold, or the list, as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.backend import open_admin_backend
    from ..render.output import write_json

    if arguments.list != (arguments.run is None):
        raise AgentReplayError("Give either a RUN to hold or release, or --list to see the holds.")
    backend = open_admin_backend()
    if arguments.list:
        holds = backend.list_holds()
        if arguments.json:
            write_json([hold.to_json() for hold in holds])
        else:
            _print_holds(holds)
        return 0
    if arguments.release:
        hold = backend.release(arguments.run)
        message = f"{hold.id} is released. It can expire or be deleted again."
    else:
        hold = backend.hold(arguments.run, arguments.reason)
        message = f"{hold.id} is held. To end that: agent-replay hold {hold.id} --release"
    if arguments.json:
        write_json(hold.to_json())
    print_status(message)
    return 0


def _print_holds(holds: list[RunHold]) -> None:
    from ..render.output import Column, print_table

    if not holds:
        print("No run is held.", file=sys.stderr)
        return
    columns = [Column("RUN"), Column("SINCE"), Column("REASON", shrinks_to=20)]
    print_table(columns, [[hold.id, local_time(hold.since), hold.reason or ""] for hold in holds])
