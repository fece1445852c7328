"""What a reading command does before it asks a collector."""

from contextlib import suppress

from ... import config
from ...errors import warn
from . import overflow
from .address import configured
from .client import Client
from .shipping import Shipper, waiting

_FLUSH_SECONDS = 10


def connect() -> Client:
    """Sends what this machine has recorded first, so that the answer includes it."""
    server, home = configured(), config.home()
    with suppress(OSError):
        overflow.tidy(home)
        if any(overflow.has_news(home, path) for path in waiting(home)):
            shipper = Shipper(home)
            outcome = shipper.flush(_FLUSH_SECONDS)
            shipper.close()
            if outcome.problem:
                warn(f"Recordings in {home} are not sent yet: {outcome.problem}.")
            if dropped := outcome.dropped_sentence():
                warn(dropped)
    return Client(server)
