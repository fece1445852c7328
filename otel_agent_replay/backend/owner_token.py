"""The secret by which a collector with no tokens knows its own user, where the system cannot tell it.

It lies in a file that only that user can read, named for the port, so that a client with any store finds it.
"""

import os
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from ..errors import AgentReplayError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def path_for(port: int) -> str:
    return os.path.expanduser(f"~/.cache/agent-replay/collector-{port}.token")


def create(port: int) -> str:
    """Make and store a new secret for the collector that listens on `port`."""
    path, secret = path_for(port), f"arp_{secrets.token_hex(32)}"
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        remove(port)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file:
            file.write(secret)
    except OSError as error:
        raise AgentReplayError(
            f"This system does not tell a connection's user, and {path} cannot be written "
            f"({error.strerror}). Make a token instead: agent-replay token create --role admin"
        ) from None
    return secret


def remove(port: int) -> None:
    with suppress(OSError):
        os.unlink(path_for(port))


def find(url: str) -> str:
    """Return the secret of this user's own collector at `url`, or an empty string."""
    parts = urlsplit(url)
    if parts.hostname in _LOOPBACK_NAMES and parts.port:
        with suppress(OSError, ValueError), open(path_for(parts.port), encoding="ascii") as file:
            return file.read().strip()
    return ""
