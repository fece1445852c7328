"""Keeps what a run writes to the real stdout in bounded memory: its end as text, and all of it as digests."""

import _thread
import os
import sys
from collections.abc import Callable
from functools import cache

from ..config.limits import PRINTED_CHARACTERS
from ..wire.output import Digester, Output, masked, on_screen
from ..wire.own_errors import suppress_own

_HELD_CHARACTERS = 4 * PRINTED_CHARACTERS
# Well under the limit of the text, so that if one of two like runs is cut, both have digests.
_DIGESTED_CHARACTERS = PRINTED_CHARACTERS // 4
_GREENLET_LIBRARIES = ("gevent", "eventlet")


class OutputLog:
    """The output that a replay has to repeat. Log records and a server's own lines are not added to it."""

    __slots__ = (
        "_digester",
        "_is_concurrent",
        "_is_mixed",
        "_lock",
        "_pieces",
        "_size",
        "_writer",
        "folders",
        "redact",
        "reported",
        "starts_late",
    )

    def __init__(self) -> None:
        self.folders: list[str] = []  # where the project is, and where it was when it was recorded
        self.redact: Callable[[str], str] = str
        self.starts_late = False
        self.reported: Output | None = None  # by a Node process, which keeps its own log
        self._pieces: list[str] = []
        self._size = 0
        self._writer: object = None
        self._is_concurrent = self._is_mixed = False
        self._digester: Digester | None = None  # of the text that is no longer held
        self._lock = _thread.allocate_lock()

    def add(self, text: str, writer: object) -> bool:
        """Add what a thread or task wrote. Return True if it is time to `shrink`."""
        pieces = self._pieces
        if writer != self._writer:
            if pieces:
                self._is_concurrent = True
                self._is_mixed |= not pieces[-1].endswith("\n")
            self._writer = writer
        pieces.append(text)
        self._size += len(text) + 1
        return self._size > _HELD_CHARACTERS

    def note_concurrency(self) -> None:
        self._is_concurrent = True

    def shrink(self) -> None:
        """Digest all but the end of the text, and let go of it."""
        if not self._lock.acquire(blocking=False):  # another thread is at it, or a signal handler is printing
            return
        try:
            count, self._size = len(self._pieces), 0
            text, kept = "".join(self._pieces[:count]), ""
            for at in range(0, len(text), 2 * _HELD_CHARACTERS):  # one write may be of any size
                kept = self._digest_start(on_screen(kept + text[at : at + 2 * _HELD_CHARACTERS]))
            self._pieces[:count] = [kept]
        finally:
            self._lock.release()

    def _digest_start(self, text: str) -> str:
        """Digest the start of a text. Return the rest, which is longer than what is stored of it."""
        if (spare := len(text) - PRINTED_CHARACTERS - 1) <= 0:
            return text
        cut = text.rfind("\n", 0, spare) + 1
        cut += (spare - cut) // PRINTED_CHARACTERS * PRINTED_CHARACTERS  # within a very long line
        if cut:
            self._digester = self._digester or Digester()
            self._digester.add(masked(self.redact(text[:cut]), self.folders))
        return text[cut:]

    def summary(self, printed: str | None = None) -> Output:
        """Return the output so far, redacted. Its text is left out if that is the same as `printed`."""
        if self.reported:
            return self.reported | {"text": self.redact(self.reported["text"])}
        text = whole = "".join(self._pieces)
        output = Output()
        if self._digester or len(whole) > _DIGESTED_CHARACTERS:
            screen = on_screen(whole)
            digester = self._digester.copy() if self._digester else Digester()
            digester.add(masked(self.redact(screen), self.folders))
            output["digests"] = digester.digests()
            if self._digester or len(whole) > PRINTED_CHARACTERS:
                text = end_of(screen)
            if self._digester or len(screen) > PRINTED_CHARACTERS:
                output["is_cut"] = True
        if text != printed:
            output["text"] = self.redact(text)
        if self.starts_late:
            output["starts_late"] = True
        is_terminal, columns = _screen()
        if is_terminal:
            output["is_terminal"] = True
        if columns:
            output["columns"] = columns
        if self._is_concurrent or (whole and any(name in sys.modules for name in _GREENLET_LIBRARIES)):
            output["is_concurrent"] = True
        if self._is_mixed:
            output["is_mixed"] = True
        return output


def end_of(text: str) -> str:
    """Return the part of an output that is stored.

    It is cut at the start of a line, because redaction would miss a secret that was cut in half.
    """
    return text if len(text) <= PRINTED_CHARACTERS else text[-PRINTED_CHARACTERS:].partition("\n")[2]


@cache
def _screen() -> tuple[bool, int]:
    """Return whether stdout is a terminal, and the width that a library would lay it out for, or 0."""
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal():
        return os.isatty(1), int(columns)
    for descriptor in 0, 1, 2:  # Rich takes the width of any of them
        with suppress_own(OSError):
            return os.isatty(1), os.get_terminal_size(descriptor).columns
    return False, 0
