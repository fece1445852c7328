"""Applies a unified diff in memory, and writes one. Neither needs git."""

import codecs
import difflib
import os
import sys

from ..config.limits import MIB, PATCH_BYTES
from ..errors import AgentReplayError
from .diffs import FileDiff, Hunk, lines_of, parse

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_AGAIN = "Make the patch again from today's files."


def read_patch(path: str) -> str:
    try:
        if path == "-":
            data = sys.stdin.buffer.read(PATCH_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(PATCH_BYTES + 1)
    except OSError as error:
        raise AgentReplayError(
            f"The patch {path} cannot be read: {error.strerror}. Check the path."
        ) from None
    if len(data) > PATCH_BYTES:
        raise AgentReplayError(
            f"The patch {path} is over {PATCH_BYTES // MIB} MiB. Apply it, and verify the working tree."
        )
    return _decoded(data, path)[1]


def applied(diff: str, folder: str, seen: dict[str, bytes] | None = None) -> dict[str, bytes | None]:
    """The new content of each file that `diff` changes, by absolute path; None if it is deleted.

    `seen` takes the place of what is on disk.
    """
    files = parse(diff.removeprefix("\ufeff"))
    tree = _Tree(os.path.abspath(folder), files, seen or {})
    for file in files:
        tree.apply(file)
    if not tree.changed:
        raise AgentReplayError(
            "The patch is empty: it changes no file. Give a unified diff, as `git diff` or `diff -u` writes."
        )
    return tree.changed


def unified(path: str, old: str | None, new: str | None) -> str:
    """One file's change as git writes it. None stands for a file that does not exist."""
    if old == new:
        return ""
    before, after = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    lines = [f"diff --git {before} {after}\n"]
    if old is None or new is None:
        lines.append(f"{'new' if old is None else 'deleted'} file mode 100644\n")
    if body := list(difflib.unified_diff(lines_of(old or ""), lines_of(new or "")))[2:]:
        tab = "\t" if " " in path else ""
        lines.append("--- /dev/null\n" if old is None else f"--- {before}{tab}\n")
        lines.append("+++ /dev/null\n" if new is None else f"+++ {after}{tab}\n")
        lines += [line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in body]
    return "".join(lines)


def git_prefix(folder: str) -> str:
    """What git puts before the paths in `folder`: nothing, or its place in the repository and a slash."""
    top = folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(top, ".git")):
        if top == (top := os.path.dirname(top)):
            return ""
    return "" if top == folder else os.path.relpath(folder, top) + "/"


def inside(folder: str, name: str) -> str:
    """The absolute path of a file that a patch may change."""
    real = os.path.realpath(folder)
    if "\0" not in name:
        relative = os.path.relpath(os.path.realpath(os.path.join(real, name)), real)
        if not {"..", ".", ".git"} & set(relative.lower().split(os.sep)):
            return os.path.join(folder, relative)
    raise _outside(name, folder)


def _outside(name: str, folder: str) -> AgentReplayError:
    return AgentReplayError(
        f"The patch leaves the project: {name} is not among the files of {folder}. Leave that change out."
    )


def _quoted(name: str) -> str:
    raw = os.fsencode(name)
    plain = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw)
    return name if plain == name else f'"{plain}"'


def _decoded(data: bytes, name: str) -> tuple[bytes, str]:
    """The byte order mark, and the text after it."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    try:
        return mark, data[len(mark) :].decode(_MARKS.get(mark, "utf-8"), "surrogateescape")
    except UnicodeError:
        raise AgentReplayError(f"{name} is not text. Save it as UTF-8.") from None


class _Tree:
    """The project's files, with the changes so far."""

    def __init__(self, folder: str, files: list[FileDiff], seen: dict[str, bytes]) -> None:
        self.folder, self.seen = folder, seen
        self.changed: dict[str, bytes | None] = {}
        self.prefix = git_prefix(folder)
        names = [name for file in files for name in _spellings(file)]
        self.from_top = bool(self.prefix) and any(
            name.startswith(self.prefix) and not os.path.exists(os.path.join(folder, os.path.dirname(name)))
            for name in names
        )

    def apply(self, file: FileDiff) -> None:
        if not (file.hunks or file.move or (file.old is None) != (file.new is None)):
            return  # its mode alone changes
        if not (file.old or file.new):
            raise AgentReplayError(f"The patch has a change that names no file. {_AGAIN}")
        if file.move and file.old and file.new:
            source, target = self._path(file.old), self._path(file.new)
        else:
            source = target = self._choose(file)
        name, data = os.path.relpath(source, self.folder), self._read(source)
        only_adds = all(sign == "+" for hunk in file.hunks for sign, _ in hunk.lines)
        if data is None and file.old is not None and not (file.hunks and only_adds):
            raise AgentReplayError(f"The patch does not apply: {self.folder} has no {name}. {_AGAIN}")
        if (file.old is None or source != target) and self._read(target):
            created = os.path.relpath(target, self.folder)
            raise AgentReplayError(f"The patch does not apply: {created} exists already. {_AGAIN}")
        result = _patched(data or b"", file.hunks, name) if file.hunks else data or b""
        if file.new is None and file.hunks and result not in (b"", *_MARKS):
            raise AgentReplayError(f"The patch does not apply: {name} holds more than it deletes. {_AGAIN}")
        if file.move == "rename":
            self.changed[source] = None
        self.changed[target] = None if file.new is None else result

    def _choose(self, file: FileDiff) -> str:
        names = _spellings(file)
        for name in names if file.old else []:
            try:
                if self._read(path := self._path(name)) is not None:
                    return path
            except AgentReplayError:
                if name == names[0] and len(set(names)) == 1:
                    raise
        return self._path(names[0])

    def _path(self, name: str) -> str:
        if self.from_top and not os.path.isabs(name):
            if not name.startswith(self.prefix):
                raise _outside(name, self.folder)
            name = name.removeprefix(self.prefix)
        return inside(self.folder, name)

    def _read(self, path: str) -> bytes | None:
        if path in self.changed or path in self.seen or not os.path.lexists(path):
            return self.changed.get(path, self.seen.get(path))
        if not os.path.isfile(path) or os.path.getsize(path) > PATCH_BYTES:
            raise AgentReplayError(
                f"The patch changes {path}, which is no file of at most {PATCH_BYTES // MIB} MiB. {_AGAIN}"
            )
        with open(path, "rb") as file:
            return file.read()


def _spellings(file: FileDiff) -> list[str]:
    """The paths that its names may stand for, the likeliest first."""
    names = [name for name in (file.new, file.old) if name]
    parts = [name.partition("/") for name in names]
    heads, tails = {head for head, _, _ in parts}, {tail for _, _, tail in parts}
    if file.move or "" in tails or heads & {"", ".."}:
        return names
    if heads <= {"a", "b"} or (len(heads) == 2 and len(tails) == 1):
        stripped = [tail for _, _, tail in parts]
        return stripped if heads == {"a", "b"} else stripped + names
    return names


def _patched(data: bytes, hunks: list[Hunk], name: str) -> bytes:
    mark, text = _decoded(data, name)
    if "\0" in text:
        raise AgentReplayError(f"{name} is a binary file. Change it yourself, and verify the working tree.")
    lines = lines_of(text)
    keys = [_key(line) for line in lines]
    places: dict[str, list[int]] = {}
    for at, key in enumerate(keys):
        places.setdefault(key, []).append(at)
    found, drift = [], 0
    for number, hunk in enumerate(hunks, 1):
        label = f"The patch does not apply: hunk {number} of {name} ({hunk.header[:60]})"
        at = _locate(hunk, keys, places, drift, label)
        drift = drift if hunk.start is None else at - hunk.start
        found.append((at, label, hunk))
    result: list[str] = []
    done = 0
    for at, label, hunk in sorted(found, key=lambda entry: entry[0]):
        # A hunk that shows no carriage returns takes on the endings of the lines around it.
        is_plain = not any(line.endswith("\r\n") for _, line in hunk.lines)
        near = lines[at : at + 1] if at < len(lines) and lines[at][-1] == "\n" else lines[max(at - 1, 0) : at]
        ending = "\r\n" if is_plain and "".join(near).endswith("\r\n") else "\n"
        for sign, line in hunk.lines:
            if sign != " ":
                if at < done:
                    raise AgentReplayError(f"{label} overlaps another. {_AGAIN}")
                result += lines[done:at]
                result += [line.replace("\n", ending)] if sign == "+" else []
                done = at + (sign == "-")
            at += sign != "+"
    result += lines[done:]
    text = "".join([line if line.endswith("\n") else line + "\n" for line in result[:-1]] + result[-1:])
    try:
        text = text.removeprefix("\ufeff") if mark else text
        return mark + text.encode(_MARKS.get(mark, "utf-8"), "surrogateescape")
    except UnicodeError:
        raise AgentReplayError(f"The patch for {name} is not valid text. Save it as UTF-8.") from None


def _key(line: str) -> str:
    return line.rstrip().removeprefix("\ufeff")


def _locate(hunk: Hunk, keys: list[str], places: dict[str, list[int]], drift: int, label: str) -> int:
    """Where its old lines are: as near as possible to where it says."""
    wanted = [_key(line) for sign, line in hunk.lines if sign != "+"]
    expected = None if hunk.start is None else max(hunk.start + drift, 0)
    if not wanted:
        if keys and (expected is None or expected > len(keys)):
            raise AgentReplayError(f"{label} does not show where its lines go. {_AGAIN}")
        return min(expected or 0, len(keys))
    if expected is not None and keys[expected : expected + len(wanted)] == wanted:
        return expected
    rarest = min(range(len(wanted)), key=lambda at: len(places.get(wanted[at], ())))
    if wanted[rarest] not in places:
        raise AgentReplayError(
            f"{label} expects a line that is not there: {wanted[rarest][:200]!r}. {_AGAIN}"
        )
    starts = [at - rarest for at in places[wanted[rarest]] if at >= rarest]
    starts.sort(key=lambda at: abs(at - (expected or 0)))
    matches = (at for at in starts if keys[at : at + len(wanted)] == wanted)
    if (best := next(matches, None)) is None:
        raise AgentReplayError(f"{label} expects lines in another order than the file has them. {_AGAIN}")
    if expected is None and next(matches, None) is not None:
        raise AgentReplayError(f"{label} fits in several places. Give it line numbers or more context.")
    return best
