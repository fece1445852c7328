"""What a reading command does before it asks a collector."""

from contextlib import suppress

from .. import config
from ..errors import warn
from ..shipper import spool_cleanup
from ..shipper.address import configured
from ..shipper.shipper import Shipper, waiting
from .collector_client import CollectorClient

_FLUSH_SECONDS = 10


def connect() -> CollectorClient:
    """Sends what this machine has recorded first, so that the answer includes it."""
    server, home = configured(), config.home()
    with suppress(OSError):
        spool_cleanup.tidy(home)
        if any(spool_cleanup.has_news(home, path) for path in waiting(home)):
            shipper = Shipper(home)
            outcome = shipper.flush(_FLUSH_SECONDS)
            shipper.close()
            if outcome.problem:
                warn(f"Recordings in {home} are not sent yet: {outcome.problem}.")
            if dropped := outcome.dropped_sentence():
                warn(dropped)
    return CollectorClient(server)
