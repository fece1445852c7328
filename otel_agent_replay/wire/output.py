"""What a run wrote to stdout, in the form in which two runs are compared.

`js/src/core/hooks/output_log.js` is the same for Node. A digest is only compared with one that the same
language made.
"""

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, NotRequired, TypedDict

from ..config.limits import PRINTED_CHARACTERS
from ..redact.placeholders import ANY_PLACEHOLDER, has_placeholder

REDRAWN = "\r"
"""Starts each line of `on_screen` that took the place of another, as those of a progress bar do."""

BOX = r"[\u2500-\u259f\u2800-\u28ff]+"
"""Matches the characters of frames, bars and spinners."""

_CONTROL = r"(\r\n|[\r\n\x08]|\x1b\[[0-9;?]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\))"
_COLOUR = r"\x1b\[[0-9;]*m"
# Each pattern starts with a literal or a digit, which `re` finds quickly.
_DURATION = (
    r"[0-9](?<![\w.].)(?:[0-9]*+(?:\.[0-9]++)?+ ?(?:[nuµμm]?s|(?:milli|micro)?sec(?:ond)?s?|it/s|s/it)\b"
    r"|(?<=(?<!:)0):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?|(?<=0)x[0-9a-fA-F]{6,16}\b|(?<=[\[<].)[0-9]:[0-9]{2}(?=[<,]))"
)
_AFTER_A_NAME = (
    r"""(?:\w{0,24}(?: \(?\w+\)?)?["']? ?[:= ] *[0-9]{1,5}\.[0-9]+(?:e-[0-9]+)?"""
    r"""|\w{0,24}(?:_ms|Ms|_ns)["']? ?[:=] *[0-9]{1,11}\b)"""
)
_DURATION_NAMES = ("uration", "lapsed", "atency", "took", "Took", "time", "Time")
_LOCAL_HOSTS = ("127.0.0.1:", "localhost:")
_RULES = ("-", "=")
_WEIGHTS = bytes(byte**3 % 257 % 256 for byte in range(256))
_WHITE_SPACE = b" \t\r\n"


class Digests(TypedDict):
    """Digests of all the comparable lines, from the strictest to the loosest."""

    lines: int  # how many there are
    in_order: str
    any_order: int
    characters: list[int]  # the same however the lines are wrapped or mixed


class Output(TypedDict):
    """The value of `agent_replay.output`. A member that would be false or empty is left out."""

    text: NotRequired[str]  # the end of the output, if that is not `agent_replay.printed`
    is_cut: NotRequired[bool]  # the text is not all of it
    digests: NotRequired[Digests]  # left out if the output is short
    starts_late: NotRequired[bool]  # the program started the recording itself, and may have printed before
    is_terminal: NotRequired[bool]
    columns: NotRequired[int]
    is_concurrent: NotRequired[bool]  # threads or tasks may have decided the order of its lines
    is_mixed: NotRequired[bool]  # one of them wrote in the middle of another's line


class Line(NamedTuple):
    key: str  # what is compared
    shown: str
    is_redrawn: bool


@cache
def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source)


def on_screen(text: str) -> str:
    """Return what stays on a terminal: no colours, and only the last state of a line that is drawn again."""
    if "\x1b" in text:
        text = _pattern(_COLOUR).sub("", text)
    if not ("\r" in text or "\x1b" in text or "\b" in text):
        return text
    lines, row, is_at_start = [""], 0, False
    for index, part in enumerate(_pattern(_CONTROL).split(text)):
        if index % 2 == 0:
            if part:
                lines[row], is_at_start = (REDRAWN if is_at_start else lines[row]) + part, False
        elif part[-1] == "\n":
            row += 1
            if not (is_at_start := row < len(lines)):
                lines.append("")
        elif part == "\b":
            lines[row] = REDRAWN + lines[row].removeprefix(REDRAWN)[:-1]
        elif part == "\r" or part in ("\x1b[G", "\x1b[0G", "\x1b[1G"):
            is_at_start = True
        elif part[-1] in "AF":  # the cursor goes up
            with suppress(ValueError):
                row, is_at_start = max(row - int(part[2:-1] or 1), 0), True
        elif part[-1] in "KJ":  # the line is erased, or all that is below it too
            if is_at_start or part == "\x1b[2K":
                lines[row] = REDRAWN
            if part[-1] == "J":
                del lines[row + 1 :]
    while len(lines) > row + 1 and lines[-1] in ("", REDRAWN):
        lines.pop()
    return "\n".join(lines) + ("\r" if is_at_start and lines[-1] not in ("", REDRAWN) else "")


def masked(text: str, folders: Iterable[str]) -> str:
    """Replace what may differ in an exact replay: secrets, the project's folder, durations and addresses.

    Padding and rules stretch with those, so each is reduced to a fixed length. Line breaks stay.
    """
    if has_placeholder(text):
        text = ANY_PLACEHOLDER.sub("<secret>", text)
    for folder in sorted(folders, key=len, reverse=True):
        if len(folder) > 1 and folder in text:
            text = _pattern(rf"{re.escape(folder)}(?![\w-])").sub("<folder>", text)
    text = _pattern(_DURATION).sub("<n>", text)
    for name in _DURATION_NAMES:
        text = _pattern(name + _AFTER_A_NAME).sub(f"{name} <n>", text)
    for host in _LOCAL_HOSTS:
        text = _pattern(rf"{re.escape(host)}[3-6][0-9]{{4}}\b").sub(f"{host}<n>", text)
    if not text.isascii():
        text = _pattern(BOX).sub(" ", text)
    for rule in _RULES:
        text = _pattern(f"{rule * 4}+").sub(rule * 3, text)
    return _pattern("  +").sub(" ", text)


def comparable_lines(text: str, folders: Iterable[str]) -> list[Line]:
    """Return the lines of a text that are not blank."""
    screen = on_screen(text)
    pairs = zip(masked(screen, folders).split("\n"), screen.split("\n"), strict=False)
    return [
        Line(key.strip(), line.strip(REDRAWN).rstrip(), line.startswith(REDRAWN))
        for key, line in pairs
        if key.strip()
    ]


class Digester:
    """Makes the digests of an output, which it is given in parts that end where lines do."""

    def __init__(self) -> None:
        import hashlib  # here, since most runs print too little to need it

        self._in_order = hashlib.sha256()
        self._lines = self._any_order = self._characters = self._weight = 0

    def add(self, masked_text: str) -> None:
        lines = masked_text.split("\n")
        if max(map(len, lines)) > PRINTED_CHARACTERS:  # the caller may have had to cut it at these places
            size = PRINTED_CHARACTERS
            lines = [line[at : at + size] for line in lines for at in range(0, len(line), size)]
        if not (joined := "\n".join(filter(None, map(str.strip, lines)))):
            return
        data = joined.encode(errors="backslashreplace")
        self._in_order.update(data + b"\n")
        self._lines += data.count(b"\n") + 1
        self._any_order += sum(map(zlib.crc32, data.split(b"\n")))
        weights = data.translate(_WEIGHTS, _WHITE_SPACE)
        self._characters += len(weights)
        self._weight = zlib.adler32(weights, self._weight) & 0xFFFF  # the low half is a sum of the bytes

    def copy(self) -> "Digester":
        duplicate = Digester()
        vars(duplicate).update(vars(self), _in_order=self._in_order.copy())
        return duplicate

    def digests(self) -> Digests:
        return Digests(
            lines=self._lines,
            in_order=self._in_order.hexdigest()[:32],
            any_order=self._any_order % 2**48,
            characters=[self._characters, self._weight],
        )
