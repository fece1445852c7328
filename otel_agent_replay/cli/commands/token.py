"""`agent-replay token`: creates, lists and revokes a collector's access tokens."""

import argparse
from datetime import UTC, datetime

from ... import config
from ...admin import tokens
from ...store.access.tokens import TokenRole
from ...view.text import local_time
from ...wire.terminal import print_status
from ..render.output import Column, print_table, write_json

_EPILOG = """\
Run it on the collector's machine, since it ignores AGENT_REPLAY_SERVER. Each change applies at once.

Example:
  agent-replay token create --role ingest --name checkout"""
_ROLES_HELP = "ingest sends spans; read uses the API, the dashboard and /metrics; admin does everything"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="make a token, and print its secret", allow_abbrev=False)
    create.add_argument("--role", required=True, choices=list(TokenRole), help=_ROLES_HELP)
    create.add_argument("--name", help="who or what it is for (default: the role and a random ending)")
    listing = actions.add_parser("list", help="list the tokens, without their secrets", allow_abbrev=False)
    listing.add_argument("--json", action="store_true", help="print the list as JSON")
    revoke = actions.add_parser("revoke", help="end a token and its sign-ins", allow_abbrev=False)
    revoke.add_argument("name", metavar="NAME", help="its name, or its secret")


def run(arguments: argparse.Namespace) -> int:
    home = config.home()
    if config.server():
        print_status(
            f"These are the tokens of this machine's store, {home}, whatever {config.server.origin} names."
        )
    if arguments.action == "create":
        token, secret = tokens.create(home, TokenRole(arguments.role), arguments.name)
        print(secret, flush=True)
        print_status(f"Made the {token.role} token {token.name}. Keep its secret now: it is not shown again.")
    elif arguments.action == "revoke":
        _revoke(home, arguments.name)
    else:
        _list(home, as_json=arguments.json)
    return 0


def _revoke(home: str, name: str) -> None:
    token = tokens.revoke(home, name)
    print_status(f"{token.name} was revoked already." if token.revoked_ns else f"Revoked {token.name}.")
    if all(each.revoked_ns for each in tokens.list_tokens(home)):
        print_status("No token is left, so the collector refuses everyone until `agent-replay token create`.")


def _list(home: str, *, as_json: bool) -> None:
    rows = [
        (token.name, token.role, _as_datetime(token.created_ns), _as_datetime(token.revoked_ns))
        for token in tokens.list_tokens(home)
    ]
    if as_json:
        write_json(
            [dict(zip(("name", "role", "created_at", "revoked_at"), row, strict=True)) for row in rows]
        )
    elif rows:
        print_table(
            [Column(title) for title in ("NAME", "ROLE", "CREATED", "REVOKED")],
            [[name, role, *(local_time(at) if at else "" for at in times)] for name, role, *times in rows],
        )
    else:
        print_status(f"{home} has no tokens. Make one: agent-replay token create --role admin")


def _as_datetime(nanoseconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC) if nanoseconds else None
