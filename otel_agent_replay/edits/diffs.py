"""Reads unified diffs as people and models write them. Text around a diff is ignored."""

import codecs
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import AgentReplayError
from ..model.terms import Term

_HUNK_HEADER = re.compile(r"@@+ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d+(?:,(\d{1,12}))?")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TIMESTAMP = re.compile(r"\s(?:\d{4}-\d\d-\d\d|\w{3} \w{3} +\d+) \d\d:\d\d:\d\d.*")
_EPOCH = re.compile(r"\s(?:1970-01-01|1969-12-31) \d\d:[0-4][05]:00(?:\.0+)? [-+]\d{4}$")
_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_LINK_OR_SUBMODULE = re.compile(r"(?:new file mode|deleted file mode|new mode|index \S+) 1[26]0000$")
ESCAPE = "\x1b"  # begins a terminal's colour code
_ENDS_HUNK = ("@@", "diff ", "```", "~~~", "Index: ", "Only in ", "Binary files ", "*** ")


class MoveKind(Term):
    """How git says that a file came from another path."""

    RENAME = "rename"
    COPY = "copy"


class HunkLine(NamedTuple):
    """One line in the body of a hunk."""

    sign: str  # "+", "-", or a space for context
    text: str  # with its line ending


@dataclass(slots=True)
class Hunk:
    """One `@@` section of a diff."""

    header: str
    start: int | None  # the 0-based line that the header gives, which may be wrong
    lines: list[HunkLine]


@dataclass(slots=True)
class FileDiff:
    """The changes that a diff makes to one file."""

    old: str | None  # None for a new file
    new: str | None  # None for a deleted one
    hunks: list[Hunk] = field(default_factory=list)
    move: MoveKind | None = None  # if set, the paths have no a/ or b/ prefix


def split_lines(text: str) -> list[str]:
    """Split text at line feeds only, as diff does and `splitlines` does not. Line endings are kept."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse(diff: str) -> list[FileDiff]:
    """Return the changes to each file. Raises for colours, a binary file, symbolic link or submodule."""
    lines = split_lines(diff if diff.endswith("\n") else diff + "\n")
    # A file's own text may hold escape codes, but in a diff those come after the line's sign.
    if coloured := next((number for number, line in enumerate(lines, 1) if line[0] == ESCAPE), None):
        raise colours_error(f"line {coloured}")
    first = next((line for line in lines if line.startswith(("diff ", "--- ", "@@"))), "")
    if first.endswith("\r\n"):  # the patch file itself was converted to CRLF
        lines = [line.removesuffix("\n").removesuffix("\r") + "\n" for line in lines]
    files: list[FileDiff] = []
    index, in_git_header = 0, False
    while index < len(lines):
        line = lines[index].rstrip("\r\n")
        if line.startswith("diff --git "):
            files.append(FileDiff(*_git_names(line.removeprefix("diff --git "))))
            in_git_header = True
        elif _starts_file(lines, index):
            old, new = _header_path(line[4:]), _header_path(lines[index + 1].rstrip("\r\n")[4:])
            if not in_git_header:
                files.append(FileDiff(old, new))
            elif not files[-1].move:
                files[-1].old, files[-1].new = old, new
            index += 1
        elif line.startswith("@@") and files:
            hunk, index = _parse_hunk(lines, index)
            files[-1].hunks.append(hunk)
            in_git_header = False
            continue
        elif line == "GIT binary patch" or (line.startswith("Binary files ") and line.endswith(" differ")):
            name = (
                (files[-1].new or files[-1].old)
                if in_git_header
                else line.removeprefix("Binary files ").removesuffix(" differ")
            )
            raise AgentReplayError(
                f"The patch changes a binary file ({name}). Apply it yourself, and verify the working tree."
            )
        elif in_git_header:
            _read_header(line, files[-1])
        index += 1
    return files


def colours_error(where: str) -> AgentReplayError:
    """Refuse a coloured patch. Removing the codes could also remove some that belong to a file's text."""
    return AgentReplayError(
        f"The patch has a terminal's colours in it, at {where}. Make it again with `git diff --no-color`."
    )


def _read_header(line: str, file: FileDiff) -> None:
    """Update `file` from one of git's extended header lines."""
    if _LINK_OR_SUBMODULE.match(line):
        raise AgentReplayError(
            f"The patch changes a symbolic link or submodule ({file.new or file.old}). "
            "Apply it yourself, and verify the working tree."
        )
    if line.startswith("new file mode"):
        file.old = None
    elif line.startswith("deleted file mode"):
        file.new = None
    elif move := _MOVE.match(line):
        file.move = MoveKind(move[1])
        if move[2] == "from":
            file.old = _unquoted(move[3])
        else:
            file.new = _unquoted(move[3])


def _starts_file(lines: list[str], index: int) -> bool:
    return (
        index + 2 < len(lines)
        and lines[index].startswith("--- ")
        and lines[index + 1].startswith("+++ ")
        and lines[index + 2].startswith("@@")
    )


def _git_names(text: str) -> tuple[str, str]:
    """Return the old and new path from a `diff --git` line."""
    if quoted := re.fullmatch(f"({_QUOTED}) (.+)", text):
        return _unquoted(quoted[1]), _unquoted(quoted[2])
    half = len(text) // 2  # the names are equal, except in a move, whose header repeats them
    return text[:half], text[half + 1 :]


def _header_path(text: str) -> str | None:
    """Return the path on a `---` or `+++` line, or None if it marks the file as absent.

    An absent file is written as /dev/null, or by `diff -N` with the Unix epoch as its time.
    """
    quoted = re.match(_QUOTED, text)
    name = _unquoted(quoted[0]) if quoted else _TIMESTAMP.sub("", text.split("\t")[0]).strip()
    return None if name in ("/dev/null", "a/dev/null", "b/dev/null") or _EPOCH.search(text) else name


def _unquoted(name: str) -> str:
    """Undo git's C-style quoting of a path."""
    if not re.fullmatch(_QUOTED, name):
        return name

    def byte(escape: re.Match[bytes]) -> bytes:
        return codecs.decode(escape[0], "unicode_escape").encode("latin-1")

    raw = name[1:-1].encode(errors="surrogateescape")
    return re.sub(rb'\\(?:[0-3][0-7]{2}|[abtnvfr"\\])', byte, raw).decode(errors="surrogateescape")


def _parse_hunk(lines: list[str], index: int) -> tuple[Hunk, int]:
    """Parse the hunk that starts at `index`, and return it with the index of the line after it."""
    end = index + 1
    while end < len(lines) and not lines[end].startswith(_ENDS_HUNK) and not _starts_file(lines, end):
        end += 1
    body, numbers, start = lines[index + 1 : end], _HUNK_HEADER.match(lines[index]), None
    size = None
    if numbers:
        old, new = int(numbers[2] or 1), int(numbers[3] or 1)
        start, size = max(int(numbers[1]) - (1 if old else 0), 0), _length_from_counts(body, old, new)
    hunk_lines: list[HunkLine] = []
    for line in body[: _guess_length(body) if size is None else size]:
        if line[0] != "\\":
            hunk_lines.append(HunkLine(line[0], line[1:]) if line[0] in " +-" else HunkLine(" ", line))
        elif hunk_lines:  # "\ No newline at end of file"
            hunk_lines[-1] = HunkLine(hunk_lines[-1].sign, hunk_lines[-1].text.removesuffix("\n"))
    return Hunk(lines[index].strip(), start, hunk_lines), end


def _length_from_counts(body: list[str], old: int, new: int) -> int | None:
    """Return how many lines belong to a hunk by its header's counts, or None if those are wrong."""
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


def _guess_length(body: list[str]) -> int:
    """Guess a hunk's length: through its last change and the context after it, so no change is lost."""
    if "-- \n" in body:
        body = body[: body.index("-- \n")]
    size = max((index + 1 for index, line in enumerate(body) if line[0] in "+-"), default=0)
    while size < len(body) and body[size][0] in " \\\r\n":
        size += 1
    while size and not body[size - 1].strip():
        size -= 1
    return size
