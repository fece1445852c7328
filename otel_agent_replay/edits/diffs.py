"""Reads unified diffs as people and models write them. Text around a diff is ignored."""

import codecs
import re
from dataclasses import dataclass, field

from ..errors import AgentReplayError

_HUNK = re.compile(r"@@+ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d+(?:,(\d{1,12}))?")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_STAMP = re.compile(r"\s(?:\d{4}-\d\d-\d\d|\w{3} \w{3} +\d+) \d\d:\d\d:\d\d.*")
_EPOCH = re.compile(r"\s(?:1970-01-01|1969-12-31) \d\d:[0-4][05]:00(?:\.0+)? [-+]\d{4}$")
_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_SPECIAL = re.compile(r"(?:new file mode|deleted file mode|new mode|index \S+) 1[26]0000$")
_ENDS_HUNK = ("@@", "diff ", "```", "~~~", "Index: ", "Only in ", "Binary files ", "*** ")


@dataclass(slots=True)
class Hunk:
    header: str
    start: int | None  # where it claims to begin, from 0
    lines: list[tuple[str, str]]  # a sign, and a line with its ending


@dataclass(slots=True)
class FileDiff:
    old: str | None  # None for a new file
    new: str | None  # None for a deleted one
    hunks: list[Hunk] = field(default_factory=list)
    move: str | None = None  # rename or copy, whose paths have no prefix


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, breaks at line feeds alone, as diff does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse(diff: str) -> list[FileDiff]:
    lines = lines_of(diff if diff.endswith("\n") else diff + "\n")
    first = next((line for line in lines if line.startswith(("diff ", "--- ", "@@"))), "")
    if first.endswith("\r\n"):  # the patch itself was converted
        lines = [line.removesuffix("\n").removesuffix("\r") + "\n" for line in lines]
    files: list[FileDiff] = []
    at, in_git_header = 0, False
    while at < len(lines):
        line = lines[at].rstrip("\r\n")
        if line.startswith("diff --git "):
            files.append(FileDiff(*_git_names(line[11:])))
            in_git_header = True
        elif _starts_file(lines, at):
            old, new = _name(line[4:]), _name(lines[at + 1].rstrip("\r\n")[4:])
            if not in_git_header:
                files.append(FileDiff(old, new))
            elif not files[-1].move:
                files[-1].old, files[-1].new = old, new
            at += 1
        elif line.startswith("@@") and files:
            hunk, at = _hunk(lines, at)
            files[-1].hunks.append(hunk)
            in_git_header = False
            continue
        elif line == "GIT binary patch" or (line.startswith("Binary files ") and line.endswith(" differ")):
            name = (files[-1].new or files[-1].old) if in_git_header else line[13:-7]
            raise AgentReplayError(
                f"The patch changes a binary file ({name}). Apply it yourself, and verify the working tree."
            )
        elif in_git_header:
            _read_header(line, files[-1])
        at += 1
    return files


def _read_header(line: str, file: FileDiff) -> None:
    if _SPECIAL.match(line):
        raise AgentReplayError(
            f"The patch changes a symbolic link or submodule ({file.new or file.old}). "
            "Apply it yourself, and verify the working tree."
        )
    if line.startswith("new file mode"):
        file.old = None
    elif line.startswith("deleted file mode"):
        file.new = None
    elif move := _MOVE.match(line):
        file.move = move[1]
        if move[2] == "from":
            file.old = _unquoted(move[3])
        else:
            file.new = _unquoted(move[3])


def _starts_file(lines: list[str], at: int) -> bool:
    return [line[:size] for line, size in zip(lines[at : at + 3], (4, 4, 2), strict=False)] == [
        "--- ",
        "+++ ",
        "@@",
    ]


def _git_names(text: str) -> tuple[str, str]:
    if quoted := re.fullmatch(f"({_QUOTED}) (.+)", text):
        return _unquoted(quoted[1]), _unquoted(quoted[2])
    half = len(text) // 2  # two names differ only in a move, which states them again
    return text[:half], text[half + 1 :]


def _name(text: str) -> str | None:
    quoted = re.match(_QUOTED, text)
    name = _unquoted(quoted[0]) if quoted else _STAMP.sub("", text.split("\t")[0]).strip()
    return None if name in ("/dev/null", "a/dev/null", "b/dev/null") or _EPOCH.search(text) else name


def _unquoted(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name

    def byte(escape: re.Match[bytes]) -> bytes:
        return codecs.decode(escape[0], "unicode_escape").encode("latin-1")

    raw = name[1:-1].encode(errors="surrogateescape")
    return re.sub(rb'\\(?:[0-3][0-7]{2}|[abtnvfr"\\])', byte, raw).decode(errors="surrogateescape")


def _hunk(lines: list[str], at: int) -> tuple[Hunk, int]:
    end = at + 1
    while end < len(lines) and not lines[end].startswith(_ENDS_HUNK) and not _starts_file(lines, end):
        end += 1
    body, numbers, start = lines[at + 1 : end], _HUNK.match(lines[at]), None
    size = None
    if numbers:
        old, new = int(numbers[2] or 1), int(numbers[3] or 1)
        start, size = max(int(numbers[1]) - (1 if old else 0), 0), _counted(body, old, new)
    signed: list[tuple[str, str]] = []
    for line in body[: _guessed(body) if size is None else size]:
        if line[0] != "\\":
            signed.append((line[0], line[1:]) if line[0] in " +-" else (" ", line))
        elif signed:
            signed[-1] = (signed[-1][0], signed[-1][1].removesuffix("\n"))
    return Hunk(lines[at].strip(), start, signed), end


def _counted(body: list[str], old: int, new: int) -> int | None:
    """How many lines belong to a hunk whose counts are right."""
    size = 0
    while size < len(body) and (old > 0 or new > 0 or body[size][0] == "\\"):
        sign = body[size][0]
        if sign not in " +-\\\r\n":
            return None
        old, new, size = old - (sign not in "+\\"), new - (sign not in "-\\"), size + 1
    for line in body[size:]:
        if line == "-- \n" or line[0] not in " +-\r\n":  # a mail's signature, or prose
            break
        if line[0] in "+-":
            return None
    return size if old == new == 0 else None


def _guessed(body: list[str]) -> int:
    """Up to the last change and the context after it, so that no change is ever dropped."""
    if "-- \n" in body:
        body = body[: body.index("-- \n")]
    size = max((at + 1 for at, line in enumerate(body) if line[0] in "+-"), default=0)
    while size < len(body) and body[size][0] in " \\\r\n":
        size += 1
    while size and not body[size - 1].strip():
        size -= 1
    return size
