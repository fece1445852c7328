"""`agent-replay hold`"""

import argparse
import sys
from datetime import datetime
from typing import Any

from ...errors import AgentReplayError
from ...view.text import local_time, visible

_EXAMPLES = """\
Examples:
  agent-replay hold rpl_3f9a --reason "Complaint 4711"
  agent-replay hold --list
  agent-replay hold rpl_3f9a --release

A held run never expires, and `delete` refuses it."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id, the start of one, or `last`")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--reason", metavar="TEXT", help="why it is held. This is stored unencrypted")
    action.add_argument("--release", action="store_true", help="end the hold")
    action.add_argument("--list", action="store_true", help="list the holds, oldest first")
    parser.add_argument("--json", action="store_true", help="print the hold, or the list, as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.retention import operations
    from ..render.output import write_json

    if arguments.list != (arguments.run is None):
        raise AgentReplayError("Give either a RUN to hold or release, or --list to see the holds.")
    if arguments.list:
        (write_json if arguments.json else _print_holds)(operations.holds())
        return 0
    if arguments.release:
        done = operations.release(arguments.run)
        message = f"{done['id']} is released. It can expire or be deleted again."
    else:
        done = operations.hold(arguments.run, arguments.reason)
        message = f"{done['id']} is held. To end that: agent-replay hold {done['id']} --release"
    if arguments.json:
        write_json(done)
    print(visible(message), file=sys.stderr)
    return 0


def since(hold: dict[str, Any]) -> str:
    return local_time(datetime.fromisoformat(hold["since"]))


def _print_holds(holds: list[dict[str, Any]]) -> None:
    from ..render.output import Column, print_table

    if not holds:
        print("No run is held.", file=sys.stderr)
        return
    columns = [Column("RUN"), Column("SINCE"), Column("REASON", shrinks_to=20)]
    print_table(columns, [[each["id"], since(each), each["reason"] or ""] for each in holds])
