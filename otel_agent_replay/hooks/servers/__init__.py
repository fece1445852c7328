"""Web servers: one run per request that takes a step. A replay calls the app and opens no port."""

import sys
from collections.abc import Iterable
from typing import Any

from ...config.limits import BODY_BYTES, MIB
from ...wire.jsontext import pack
from ..session import Scope, Session, contained

_RESPONSE_BYTES = MIB


class ServerRequest:
    """What a request brought and was answered, gathered as the app reads and writes it."""

    def __init__(self, session: Session, data: dict[str, Any]) -> None:
        self.scope, self._data = Scope(session), data
        self._received = bytearray()
        self._sent = bytearray()
        self.status: int | None = None
        data["body"] = self._received

    def received(self, data: bytes) -> None:
        if len(self._received) + len(data) <= BODY_BYTES:
            self._received += data
        else:
            self.scope.session.gap(
                f"The request's body is larger than {BODY_BYTES // MIB} MiB and was not recorded.",
                blocks_replay=True,
            )

    def sent(self, data: bytes) -> None:
        self._sent += data[: _RESPONSE_BYTES - len(self._sent)]

    def end(self, error: BaseException | None) -> None:
        session = self.scope.session
        with contained(session, "ending a request"):
            result = {"status": self.status, "body": pack(bytes(self._sent))}
            session.end(error or session.state.error, result)


def show_response(status: object, chunks: Iterable[bytes]) -> None:
    """In a replay, the person at the terminal is the client."""
    body = b"".join(chunks)
    print(f"HTTP {status}", file=sys.stderr)
    if body:
        text = body.decode(errors="replace")
        print(
            "".join(mark if mark.isprintable() or mark in "\n\t" else ascii(mark)[1:-1] for mark in text),
            flush=True,
        )
