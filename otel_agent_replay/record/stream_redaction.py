"""Redacts content that is too large to hold, one window at a time."""

from ..config.limits import REDACTION_OVERLAP_BYTES
from ..redact import Redactor

_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_BOUNDARIES = (b"\n\n", b"\n", b",", b" ")  # where a window's context is best cut, in order


def window_size(data: bytes | bytearray) -> int:
    """Return how much of some unfinished content can be redacted, with the rest as what follows it."""
    size = len(data) - REDACTION_OVERLAP_BYTES
    for _ in range(3):  # text stays readable in the spool if no UTF-8 character is cut
        size -= data[size] & 0xC0 == 0x80
    return size


class StreamRedactor:
    """Redacts consecutive windows of one body or file.

    Each is searched together with what comes before and after it, so a secret on a border is found in both
    windows. The first gets its placeholder, and the second loses the rest of it.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._start = b""  # the content's first bytes, which show its format
        self._before = b""
        self._is_cut = False  # `_before` does not reach back to the start
        self._is_in_string = False  # `_before` starts inside a JSON string

    @property
    def context_bytes(self) -> int:
        return len(self._before)

    def redact(self, window: bytes, after: bytes = b"") -> bytes:
        """Return the next window, redacted. `after` is what follows it. Call `advance` to move past it."""
        if after:  # half a secret at the end would be learned as a secret of its own
            half = len(after) // 2
            ends = (after.rfind(boundary, half) for boundary in _BOUNDARIES)
            after = after[: next((end for end in ends if end >= 0), len(after))]
        before = self._opening() + self._before
        return self._redactor.chunks([before, window, after])[1]

    def advance(self, window: bytes) -> None:
        """Make the end of this window the context of the next."""
        self._start = self._start or window[:64].lstrip() or window[:1]
        text = self._before + window
        cut = self._cut(text)
        if cut and self._is_json():
            line = text.rfind(b"\n", 0, cut) + 1  # no JSON string holds a line break
            passed = text[line:cut]
            if b"\\" in passed:
                passed = passed.replace(b"\\\\", b"").replace(b'\\"', b"")
            self._is_in_string = (self._is_in_string and not line) != bool(passed.count(b'"') % 2)
        self._before, self._is_cut = text[cut:], self._is_cut or cut > 0

    def _cut(self, text: bytes) -> int:
        """Return where the context starts: between events, lines or values, and never in a character."""
        latest = len(text) - REDACTION_OVERLAP_BYTES
        if latest <= 0:
            return 0
        if self._start.startswith(_BYTE_ORDER_MARKS):
            return latest & ~1
        earliest = max(0, latest - REDACTION_OVERLAP_BYTES // 2)
        for boundary in _BOUNDARIES:
            if (found := text.rfind(boundary, earliest, latest)) >= 0:
                return found + len(boundary)
        while latest > earliest and (text[latest] & 0xC0 == 0x80 or text[latest - 1] == ord("\\")):
            latest -= 1
        return latest

    def _is_json(self) -> bool:
        return self._start.startswith((b"{", b"["))

    def _opening(self) -> bytes:
        """Return what to put in front of the context, so that it is read in the format of the whole."""
        if not self._is_cut:
            return b""
        if self._start.startswith(_BYTE_ORDER_MARKS):
            return self._start[:2]
        if self._is_json() and (self._is_in_string or not self._before.startswith(b"{")):
            return b'["' if self._is_in_string else b'["",'
        return b""
