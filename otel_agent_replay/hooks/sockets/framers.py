"""What a turn holds of the bytes on a connection. A known protocol has a subclass of `Framer`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...config.limits import MIB, SOCKET_TURN_BYTES
from ..session import END, Scope, ServedOutcome

TOO_LARGE = f"passed more than {SOCKET_TURN_BYTES // MIB} MiB in one turn"


class UnreadableError(Exception):
    """The rest of a connection cannot be recorded. The message completes "The connection ..."."""


class Framer:
    """Follows one connection. This base class knows no protocol, and keeps bytes as they are."""

    protocol = "bytes"

    has_messages = False
    """True if each message that is sent begins a turn. Otherwise a turn's bytes gather until a reply."""

    message_size = 0
    """The bytes of the messages that the last call of `received` completed, after decompression."""

    @staticmethod
    def recognises(sent: bytearray) -> bool:
        """True if a turn that starts with these bytes begins this protocol, which then follows the rest."""
        return False

    def sent(self, data: bytes) -> list[Any]:
        """Return the messages that these bytes complete, as JSON."""
        raise NotImplementedError

    def received(self, data: bytes) -> list[Any]:
        """Return what to store of these bytes: themselves, or the messages that they complete."""
        return [data]

    def take_secrets(self) -> list[tuple[str, str]]:
        """Return the names and values of the credentials that have been sent since the last call."""
        return []

    # The methods below are for a replay.

    def render(self, item: Any) -> bytes:
        """Return the bytes for something that `received` returned."""
        return bytes(item)

    def take_automatic_replies(self) -> bytes:
        """Return what any server would answer to the housekeeping that `sent` has left out."""
        return b""

    def farewell(self, message: Any) -> bytes | None:
        """If a message only ends the connection, and so may be missing from a recording, return its reply."""
        return None


class Reply(NamedTuple):
    """Bytes of a recorded answer. With none, it is an error or the end of the connection."""

    data: bytes
    answer: ServedOutcome | None = None
    position: int = END
    error: BaseException | None = None


class ExchangeFramer(Framer):
    """Follows a protocol whose requests are effects of their own kind, and not turns.

    They do not depend on the connection that carries them, so a replay may open more connections or fewer.
    """

    has_messages = True

    def send(self, scope: Scope, data: bytes, origin: str) -> None:
        """Begin each request that these bytes complete. `origin` is a scheme and an address."""
        raise NotImplementedError

    def receive(self, data: bytes, error: BaseException | None = None) -> None:
        """Follow what the agent receives: bytes, their end if there are none, or an error."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    @property
    def is_idle(self) -> bool:
        """True if no request is under way."""
        raise NotImplementedError

    def replies(self) -> Iterator[Reply]:
        """In a replay, yield the answers to what has been sent since the last call."""
        raise NotImplementedError
