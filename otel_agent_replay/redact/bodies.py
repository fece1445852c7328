"""Applies replacements in decoded text to the bytes, frames and chunks that it came from."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import AnyStr

from .eventstream import encode_frame, frames, is_event_stream, rewrap, unwrap

Edit = tuple[int, int, AnyStr]
"""The start and end of a range, and its replacement. A list of edits is in order, with no overlap."""

Editor = Callable[[str], list[Edit[str]]]

_UTF_16 = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


def edited(whole: AnyStr, edits: Sequence[Edit[AnyStr]]) -> AnyStr:
    """Return the text or bytes with the edits applied."""
    if not edits:
        return whole
    pieces: list[AnyStr] = []
    at = 0
    for start, end, replacement in edits:
        pieces += [whole[at:start], replacement]
        at = end
    pieces.append(whole[at:])
    return whole[:0].join(pieces)


def body_edits(body: bytes, editor: Editor) -> list[Edit[bytes]]:
    """Run `editor` on the body's text, and return its edits as edits of the bytes."""
    return _frame_edits(body, editor) if is_event_stream(body) else _text_edits(body, editor)


def _text_edits(body: bytes, editor: Editor) -> list[Edit[bytes]]:
    text, codec = _decode(body)
    edits, characters, offset = [], 0, 0
    for start, end, replacement in editor(text):
        first = offset + len(text[characters:start].encode(*codec))
        characters, offset = end, first + len(text[start:end].encode(*codec))
        edits.append((first, offset, replacement.encode(*codec)))
    return edits


def _decode(body: bytes) -> tuple[str, tuple[str, str]]:
    """Return the body's text, and the encoding and error handler that turn it back into the same bytes."""
    if encoding := _UTF_16.get(body[:2]):
        return body[: len(body) & ~1].decode(encoding, "surrogatepass"), (encoding, "surrogatepass")
    try:
        return body.decode(), ("utf-8", "strict")
    except UnicodeDecodeError as error:
        cut_in_a_character = error.reason == "unexpected end of data"
        codec = ("utf-8", "surrogateescape") if cut_in_a_character else ("latin-1", "strict")
        return body.decode(*codec), codec


def _frame_edits(body: bytes, editor: Editor) -> list[Edit[bytes]]:
    """Edit an AWS event stream.

    The payloads are searched as JSON lines, so that deltas are joined. Frames that change are encoded again.
    """
    whole = list(frames(body))
    events = [unwrap(frame.payload) for frame in whole]
    lines = [event + b"\n" for event in events]
    changed = lines
    if found := _text_edits(joined := b"".join(lines), editor):
        changed = _cut(edited(joined, found), _moved_ends(lines, found))
    edits = [
        (frame.start, frame.end, encode_frame(frame.headers, rewrap(frame.payload, new.removesuffix(b"\n"))))
        for frame, old, new in zip(whole, lines, changed, strict=True)
        if new != old
    ]
    rest = whole[-1].end if whole else 0
    return edits + [(rest + start, rest + end, new) for start, end, new in _text_edits(body[rest:], editor)]


def rechunked(chunks: list[bytes], edits: list[Edit[bytes]]) -> list[bytes]:
    """Return the edited body in the same number of chunks.

    Empty chunks are avoided, because a reader may take one for the end.
    """
    body = edited(b"".join(chunks), edits)
    ends = _moved_ends(chunks, edits)
    floor = 0
    for index, chunk in enumerate(chunks):
        floor = ends[index] = max(ends[index], floor + 1) if chunk else floor
    ceiling = len(body)
    for index in reversed(range(len(chunks))):
        ends[index] = min(ends[index], ceiling)
        ceiling = ends[index] - bool(chunks[index])
    # With fewer bytes than chunks, the empty ones go last.
    filled = accumulate(map(bool, chunks))
    return _cut(body, [max(end, min(least, len(body))) for end, least in zip(ends, filled, strict=True)])


def _moved_ends(chunks: list[bytes], edits: list[Edit[bytes]]) -> list[int]:
    """Return where each chunk ends after the edits. An end inside an edit moves to just after it."""
    starts = [start for start, _, _ in edits]
    growth = [0, *accumulate(len(new) - (end - start) for start, end, new in edits)]
    ends = []
    for end in accumulate(map(len, chunks)):
        begun = bisect_right(starts, end - 1)
        ends.append(max(end, edits[begun - 1][1] if begun else 0) + growth[begun])
    return ends


def _cut(body: bytes, ends: list[int]) -> list[bytes]:
    return [body[start:end] for start, end in pairwise([0, *ends])]
