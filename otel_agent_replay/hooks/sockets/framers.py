"""What a turn holds of the bytes on a connection. A known protocol has a subclass of `Framer`."""

from typing import Any

from ...config.limits import MIB, SOCKET_TURN_BYTES

TOO_LARGE = f"passed more than {SOCKET_TURN_BYTES // MIB} MiB in one turn"


class UnreadableError(Exception):
    """The rest of a connection cannot be recorded. The message completes "The connection ..."."""


class Framer:
    """Follows one connection. This base class knows no protocol, and keeps bytes as they are."""

    protocol = "bytes"

    has_messages = False
    """True if each message that is sent begins a turn. Otherwise a turn's bytes gather until a reply."""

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
