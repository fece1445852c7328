"""Hooks for web servers. Each request that takes a step becomes a run of its own.

A replay calls the app directly with the recorded request, and opens no port.
"""

import logging
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ...config.limits import BODY_BYTES, MIB
from ...wire.lossless_json import pack_bytes
from ..containment import contained
from ..patches import patch
from ..session import Scope, Session, current

_MAX_RESPONSE_BYTES = MIB

debug_pages: WeakSet[Session] = WeakSet()
"""The requests that were answered with a framework's debugging page, whose body is not kept.

Such a page shows the time, the environment and local variables, and is never the same twice.
"""

# For each open request, the last exception that was logged as an error in it.
_logged_errors: WeakKeyDictionary[Session, BaseException | None] = WeakKeyDictionary()


class ServerRequest:
    """Gathers the body of one request and its response, as the app reads and writes them."""

    def __init__(self, session: Session, data: dict[str, Any]) -> None:
        self.scope = Scope(session)
        self._received, self._sent = session.buffer(), session.buffer()
        self.status: int | None = None
        data["body"] = self._received.growing()  # the run's entry shares the buffer, and so grows with it
        _logged_errors[session] = None
        _watch_logging()

    def received(self, data: bytes) -> None:
        if self._received.size + len(data) <= BODY_BYTES:
            self._received.add(data)
        else:
            self.scope.session.gap(
                f"The request's body is larger than {BODY_BYTES // MIB} MiB and was not recorded.",
                blocks_replay=True,
            )

    def sent(self, data: bytes) -> None:
        self._sent.add(data[: _MAX_RESPONSE_BYTES - self._sent.size])

    def end(self, error: BaseException | None) -> None:
        """End the request's run, with the exception that the app raised or its framework caught."""
        session = self.scope.session
        with contained(session, "ending a request"):
            logged = _logged_errors.pop(session, None)
            if self.status == 500 and is_crash(logged):  # a middleware has caught it, and answered later
                session.state.error = session.state.error or logged
            is_debug_page = session.state.error is not None and session in debug_pages
            body = b"" if is_debug_page else self._sent.value()  # a recorder packs its own buffer
            result = {"status": self.status, "body": pack_bytes(body) if isinstance(body, bytes) else body}
            session.end(error or session.state.error, result)


def is_crash(error: BaseException | None) -> bool:
    """True for an exception, unless it has the status code 500, and so is the app's own way to answer."""
    return isinstance(error, Exception) and getattr(error, "status_code", None) != 500


@cache
def _watch_logging() -> None:
    def make_record(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record = wrapped(*args, **kwargs)
        if record.exc_info and (scope := current()) and scope.session in _logged_errors:
            with contained(scope.session, "noting a request's exception"):
                # A replay does not run a tool, and so would not log what one did.
                if record.levelno >= logging.ERROR and scope.tool is None:
                    _logged_errors[scope.session] = record.exc_info[1]
        return record

    patch(logging.Logger, "makeRecord", make_record)


def note_error(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep the exception that a framework is about to turn into a 500, which the server never sees."""
    if scope := current():
        scope.session.state.error = sys.exception()
    return wrapped(*args, **kwargs)


def show_response(status: object, chunks: Iterable[bytes]) -> None:
    """Print a replayed response, with control characters escaped.

    The person at the terminal is the client.
    """
    body = b"".join(chunks)
    print(f"HTTP {status}", file=sys.stderr)
    if body:
        text = body.decode(errors="replace")
        print(
            "".join(
                character if character.isprintable() or character in "\n\t" else ascii(character)[1:-1]
                for character in text
            ),
            flush=True,
        )
