"""`agent-replay keygen`: prints a new encryption key."""

import argparse
import sys

from ...wire.encryption import new_key

_EPILOG = """\
A store that is made while a key is set is encrypted. `agent-replay copy` encrypts one that exists.

Examples:
  (umask 077; agent-replay keygen > store.key)
  export AGENT_REPLAY_KEY_FILE=$PWD/store.key"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG


def run(_: argparse.Namespace) -> int:
    print(new_key(), flush=True)
    print("Keep a copy of this key outside the store: nothing can read the runs without it.", file=sys.stderr)
    return 0
