"""Lines of JSON over two named pipes, in a folder that only this user can enter."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

FOLDER = "node"  # within the scratch folder
ANNOUNCE_PIPE = "door"  # the named pipe on which a new Node process announces the name of its channel
_BYTES_KEY = "\0bytes"  # the key of an object that stands for bytes, in base64


class NodeMessage(NamedTuple):
    """A call of a `NodeHelper` method, as Node sends it."""

    method: str
    arguments: dict[str, Any]
    awaits_reply: bool


class Channel:
    """The helper's end of the pipes. Creating it blocks until Node has opened the other end."""

    def __init__(self, path: str) -> None:
        # Node waits for `.asks` to appear, so that one is made last.
        os.mkfifo(f"{path}.replies", 0o600)
        os.mkfifo(f"{path}.asks", 0o600)
        self._requests = open(f"{path}.asks", "rb")  # noqa: SIM115 - open for as long as this process lives
        self._replies = open(f"{path}.replies", "wb")  # noqa: SIM115

    def messages(self) -> Iterator[NodeMessage]:
        """Yield each message from Node, until the agent ends."""
        for line in self._requests:
            if line.endswith(b"\n"):  # or the agent was killed as it wrote
                yield NodeMessage(*json.loads(line))

    def send(self, **reply: Any) -> None:
        with suppress(BrokenPipeError):
            self._replies.write(json.dumps(_without_nan(reply), default=_packed).encode() + b"\n")
            self._replies.flush()


def unpacked(value: Any) -> Any:
    """Decode the bytes in a value. They are either the whole value, or members of a top-level object."""
    if not isinstance(value, dict):
        return value
    if _BYTES_KEY in value:
        return base64.b64decode(value[_BYTES_KEY])
    return {
        name: unpacked(item) if isinstance(item, dict) and _BYTES_KEY in item else item
        for name, item in value.items()
    }


def _packed(data: bytes) -> dict[str, str]:
    return {_BYTES_KEY: base64.b64encode(data).decode()}


def _without_nan(value: Any) -> Any:
    """Replace NaN and the infinities with null. A trace may hold them, and JavaScript cannot parse them."""
    try:
        json.dumps(value, allow_nan=False, default=lambda _: None)
    except ValueError:
        return json.loads(json.dumps(value, default=_packed), parse_constant=lambda _: None)
    return value
