"""`agent-replay copy`: copies the store, to change its key or move it to a bucket."""

import argparse
import os

from ... import config
from ...config import kinds
from ...errors import AgentReplayError
from ...view.text import count
from ...wire.terminal import print_status

_EPILOG = """\
It checks the copy, and leaves the store unchanged. If it is interrupted, run the same command again.
By default the copy has the key that is set, and uses AGENT_REPLAY_CATALOG unless that is the source's.
Give the catalog's password in PGPASSWORD, since other users can see a command's arguments.

Examples:
  agent-replay copy /data/encrypted --key-file new.key
  agent-replay copy s3://traces/prod"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument(
        "destination", metavar="DESTINATION", help="a new or empty folder, or s3://BUCKET/PREFIX"
    )
    parser.add_argument("--catalog", metavar="URL", help="for a bucket, an empty Postgres database")
    keys = parser.add_mutually_exclusive_group()
    keys.add_argument("--key-file", metavar="FILE", help="encrypt the copy with the key in this file")
    keys.add_argument("--no-key", action="store_true", help="do not encrypt the copy")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.store_copy import copy
    from ...wire import encryption

    if arguments.key_file is not None:
        key: encryption.Key | None = encryption.from_file(os.path.abspath(arguments.key_file))
    else:
        key = None if arguments.no_key else encryption.configured()
    location, catalog = _destination(arguments)
    result = copy(location, key, catalog)
    lines = [
        *(["This copies the local store, not the collector's."] if config.server() else []),
        *result.notes,
        f"Copied {count(result.runs, 'run')} to {result.destination}, "
        f"{'encrypted' if result.encrypted else 'unencrypted'}, and checked the copy.",
    ]
    with_key = f"{'and give its' if key else 'with no'} key"
    if not catalog:
        unset = " Unset AGENT_REPLAY_STORE and AGENT_REPLAY_CATALOG." if config.store() else ""
        lines.append(
            f"To use it, set AGENT_REPLAY_HOME to that folder, {with_key}.{unset} "
            f"{result.source} is unchanged: delete it when you no longer need it."
        )
    else:
        lines.append(f"To use it, set AGENT_REPLAY_STORE to {location} and AGENT_REPLAY_CATALOG, {with_key}.")
        if result.has_new_key:
            lines.append(
                f"Set AGENT_REPLAY_HOME to a new folder, and copy machine.id there from {config.home()}."
            )
        lines.append(
            f"{result.source} still has the old runs, and erasure no longer reaches them. "
            "Delete them when you no longer need them, but keep machine.id."
        )
    print_status("\n".join(lines))
    return 0


def _destination(arguments: argparse.Namespace) -> tuple[str, str | None]:
    """Return the folder or bucket to copy to, and for a bucket, the URL of its catalog."""
    if "://" not in arguments.destination:
        if arguments.catalog:
            raise AgentReplayError(
                "--catalog goes with a bucket. Give s3://BUCKET/PREFIX as the destination."
            )
        return arguments.destination, None
    try:
        location, catalog = kinds.bucket(arguments.destination), kinds.database(arguments.catalog or "")
    except ValueError as error:
        raise AgentReplayError(f"The destination or --catalog is not valid. Give {error}.") from None
    if not catalog and config.store() in (location, "", None):
        catalog = config.catalog()
    if not catalog:
        raise AgentReplayError(
            "A store in a bucket needs an empty Postgres database. Give --catalog postgresql://USER@HOST/DATABASE."
        )
    return location, catalog
