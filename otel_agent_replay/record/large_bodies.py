"""Writes a large JSON request or model reply in pieces, where that removes what redacting it whole would.

Redacting one whole takes about ten times its size in memory.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from ..config.limits import REDACTION_OVERLAP_BYTES
from ..hooks.ambient import held_variables
from ..hooks.session import Session
from ..redact import Redactor
from ..redact.deltas import is_stream
from ..redact.eventstream import is_event_stream
from ..redact.placeholders import count_placeholders
from ..wire.lossless_json import pack_bytes, parse_object
from ..wire.spool.spills import SpillForm
from .spill_buffers import WINDOW_BYTES, Spill, SpillingRun
from .stream_redaction import StreamRedactor, window_size

_MAX_SECRETS = 100  # in one window


def stored_request(run: SpillingRun, body: bytes) -> dict[str, Any]:
    """Return the redacted `body` or `json` member of a request whose body has not been parsed."""
    if spill := _in_pieces(run, [body], may_have_secrets=True):
        return {"body": spill.reference(SpillForm.REQUEST)}
    document = parse_object(body)
    return dict(run.redactor.value({"body": pack_bytes(body)} if document is None else {"json": document}))


def notice_variables(session: Session, body: bytes) -> None:
    """Record the held variables that a body shows."""
    for window, after in _windows([body]) if held_variables.visible_to(session) else ():
        held_variables.notice(session, (window + after).decode(errors="replace"))


def spilled_reply(run: SpillingRun, blocks: Iterable[bytes], parsed: dict[str, Any]) -> Spill | None:
    """Write a model's reply, or return None if it must be redacted whole. `parsed` is its attributes.

    `blocks` is iterated more than once.
    """
    start = next(_windows(blocks))[0]
    if is_event_stream(start) or start.lstrip().startswith(b"["):  # these cannot be read from the middle
        return None
    if not is_stream(start.decode(errors="replace")):
        return _in_pieces(run, blocks, may_have_secrets=True)
    # A secret may be spread over more events than a window holds, but the parsed messages have all of it.
    if run.redactor.child().value(parsed) is not parsed:
        return None
    return _in_pieces(run, blocks, may_have_secrets=False)


def _in_pieces(run: SpillingRun, blocks: Iterable[bytes], *, may_have_secrets: bool) -> Spill | None:
    """Search all the content, and only then write it, since what names a secret may come last."""
    has_secrets = False
    for window, clean in _redacted(run.redactor, blocks):
        if clean != window:
            has_secrets = True
            # A long secret, or a long list of them, may reach a window from which its name cannot be seen.
            is_long = len(window) - len(clean) > REDACTION_OVERLAP_BYTES // 2
            if not may_have_secrets or is_long or count_placeholders(clean.decode("latin-1")) > _MAX_SECRETS:
                return None
    run.start_writing()
    spill = Spill(run)
    if has_secrets:
        for _, clean in _redacted(run.redactor, blocks):
            spill.write(clean)
    else:
        for window, _ in _windows(blocks):
            spill.write(window)
    return spill


def _redacted(redactor: Redactor, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each window as it is, and redacted."""
    stream = StreamRedactor(redactor)
    for window, after in _windows(blocks):
        yield window, stream.redact(window, after)
        stream.advance(window)


def _windows(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield consecutive windows of the content, each with the start of what follows it."""
    data = b""
    for block in blocks:
        for at in range(0, len(block), WINDOW_BYTES):
            data += block[at : at + WINDOW_BYTES]
            if len(data) > WINDOW_BYTES:
                size = window_size(data)
                yield data[:size], data[size:]
                data = data[size:]
    yield data, b""
