"""Applies a unified diff in memory, and writes one. Neither needs git."""

import codecs
import difflib
import os
import sys

from ..config.limits import MIB, PATCH_BYTES
from ..errors import AgentReplayError
from .diffs import ESCAPE, FileDiff, Hunk, MoveKind, colours_error, parse, split_lines

_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_REMAKE_HINT = "Make the patch again from today's files."


def read_patch(path: str) -> str:
    """Return the text of a patch file, or of stdin if the path is `-`."""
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


def apply_patch(diff: str, folder: str, overrides: dict[str, bytes] | None = None) -> dict[str, bytes | None]:
    """Return the new content of each file that `diff` changes, by absolute path. None means deleted.

    Nothing is written. A file in `overrides` is read from there instead of from disk.
    """
    files = parse(diff.removeprefix("\ufeff"))
    tree = _PatchedTree(os.path.abspath(folder), files, overrides or {})
    for file in files:
        tree.apply(file)
    if not tree.changed:
        raise AgentReplayError(
            "The patch is empty: it changes no file. Give a unified diff, as `git diff` or `diff -u` writes."
        )
    return tree.changed


def format_diff(path: str, old: str | None, new: str | None) -> str:
    """Return one file's change as git would write it. None stands for a file that does not exist."""
    if old == new:
        return ""
    before, after = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    lines = [f"diff --git {before} {after}\n"]
    if old is None or new is None:
        lines.append(f"{'new' if old is None else 'deleted'} file mode 100644\n")
    if body := list(difflib.unified_diff(split_lines(old or ""), split_lines(new or "")))[2:]:
        tab = "\t" if " " in path else ""
        lines.append("--- /dev/null\n" if old is None else f"--- {before}{tab}\n")
        lines.append("+++ /dev/null\n" if new is None else f"+++ {after}{tab}\n")
        lines += [line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in body]
    return "".join(lines)


def git_prefix(folder: str) -> str:
    """Return the path of `folder` within its repository, with a final slash.

    It is empty at the top of a repository, and outside one.
    """
    top = folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(top, ".git")):
        parent = os.path.dirname(top)
        if parent == top:
            return ""
        top = parent
    return "" if top == folder else os.path.relpath(folder, top) + "/"


def project_path(folder: str, name: str) -> str:
    """Return the absolute path of `name`. Raises if it is outside `folder` or inside `.git`."""
    real = os.path.realpath(folder)
    if "\0" not in name:
        relative = os.path.relpath(os.path.realpath(os.path.join(real, name)), real)
        if not {"..", ".", ".git"} & set(relative.lower().split(os.sep)):
            return os.path.join(folder, relative)
    raise _outside_error(name, folder)


def _outside_error(name: str, folder: str) -> AgentReplayError:
    return AgentReplayError(
        f"The patch leaves the project: {name} is not among the files of {folder}. Leave that change out."
    )


def _quoted(name: str) -> str:
    """Quote a path for git, if it has special characters."""
    raw = os.fsencode(name)
    plain = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in raw)
    return name if plain == name else f'"{plain}"'


def _decoded(data: bytes, name: str) -> tuple[bytes, str]:
    """Return a file's byte order mark, if any, and the text after it."""
    bom = next((bom for bom in _ENCODING_BY_BOM if data.startswith(bom)), b"")
    try:
        return bom, data[len(bom) :].decode(_ENCODING_BY_BOM.get(bom, "utf-8"), "surrogateescape")
    except UnicodeError:
        raise AgentReplayError(f"{name} is not text. Save it as UTF-8.") from None


class _PatchedTree:
    """An in-memory view of the project's files, with the changes applied so far."""

    def __init__(self, folder: str, files: list[FileDiff], overrides: dict[str, bytes]) -> None:
        self.folder, self.overrides = folder, overrides
        self.changed: dict[str, bytes | None] = {}
        self.prefix = git_prefix(folder)
        names = [name for file in files for name in _possible_paths(file)]
        # Whether the patch's paths start at the top of the repository, and not at `folder`.
        self.from_top = bool(self.prefix) and any(
            name.startswith(self.prefix) and not os.path.exists(os.path.join(folder, os.path.dirname(name)))
            for name in names
        )

    def apply(self, file: FileDiff) -> None:
        if not (file.hunks or file.move or (file.old is None) != (file.new is None)):
            return  # only the file's mode changes
        if not (file.old or file.new):
            raise AgentReplayError(f"The patch has a change that names no file. {_REMAKE_HINT}")
        if ESCAPE in f"{file.old}{file.new}":  # git would have quoted one that is part of the name
            raise colours_error("a file's name")
        if file.move and file.old and file.new:
            source, target = self._path(file.old), self._path(file.new)
        else:
            source = target = self._choose_path(file)
        name, data = os.path.relpath(source, self.folder), self._read(source)
        only_adds = all(sign == "+" for hunk in file.hunks for sign, _ in hunk.lines)
        if data is None and file.old is not None and not (file.hunks and only_adds):
            raise AgentReplayError(f"The patch does not apply: {self.folder} has no {name}. {_REMAKE_HINT}")
        if (file.old is None or source != target) and self._read(target):
            created = os.path.relpath(target, self.folder)
            raise AgentReplayError(f"The patch does not apply: {created} exists already. {_REMAKE_HINT}")
        result = _patched(data or b"", file.hunks, name) if file.hunks else data or b""
        if file.new is None and file.hunks and result not in (b"", *_ENCODING_BY_BOM):
            raise AgentReplayError(
                f"The patch does not apply: {name} holds more than it deletes. {_REMAKE_HINT}"
            )
        if file.move == MoveKind.RENAME:
            self.changed[source] = None
        self.changed[target] = None if file.new is None else result

    def _choose_path(self, file: FileDiff) -> str:
        """Return the first of the diff's possible paths that exists, or else the likeliest."""
        names = _possible_paths(file)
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
                raise _outside_error(name, self.folder)
            name = name.removeprefix(self.prefix)
        return project_path(self.folder, name)

    def _read(self, path: str) -> bytes | None:
        if path in self.changed or path in self.overrides or not os.path.lexists(path):
            return self.changed.get(path, self.overrides.get(path))
        if not os.path.isfile(path) or os.path.getsize(path) > PATCH_BYTES:
            raise AgentReplayError(
                f"The patch changes {path}, which is not a regular file of at most {PATCH_BYTES // MIB} MiB. "
                f"{_REMAKE_HINT}"
            )
        with open(path, "rb") as file:
            return file.read()


def _possible_paths(file: FileDiff) -> list[str]:
    """Return the paths that a diff's names may mean, with or without a prefix, likeliest first."""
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
    """Return a file's content with the hunks applied, keeping its encoding and line endings."""
    bom, text = _decoded(data, name)
    if "\0" in text:
        raise AgentReplayError(f"{name} is a binary file. Change it yourself, and verify the working tree.")
    lines = split_lines(text)
    keys = [_match_key(line) for line in lines]
    positions: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        positions.setdefault(key, []).append(index)
    located, drift = [], 0
    for number, hunk in enumerate(hunks, 1):
        label = f"The patch does not apply: hunk {number} of {name} ({hunk.header[:60]})"
        index = _locate_hunk(hunk, keys, positions, drift, label)
        drift = drift if hunk.start is None else index - hunk.start
        located.append((index, label, hunk))
    result: list[str] = []
    consumed = 0
    for index, label, hunk in sorted(located, key=lambda entry: entry[0]):
        # A hunk that shows no carriage returns takes on the endings of the lines around it.
        is_plain = not any(line.endswith("\r\n") for _, line in hunk.lines)
        nearby_lines = (
            lines[index : index + 1]
            if index < len(lines) and lines[index][-1] == "\n"
            else lines[max(index - 1, 0) : index]
        )
        ending = "\r\n" if is_plain and "".join(nearby_lines).endswith("\r\n") else "\n"
        for sign, line in hunk.lines:
            if sign != " ":
                if index < consumed:
                    raise AgentReplayError(f"{label} overlaps another. {_REMAKE_HINT}")
                result += lines[consumed:index]
                if sign == "+":
                    result.append(line.replace("\n", ending))
                consumed = index + 1 if sign == "-" else index
            if sign != "+":
                index += 1
    result += lines[consumed:]
    text = "".join([line if line.endswith("\n") else line + "\n" for line in result[:-1]] + result[-1:])
    try:
        text = text.removeprefix("\ufeff") if bom else text
        return bom + text.encode(_ENCODING_BY_BOM.get(bom, "utf-8"), "surrogateescape")
    except UnicodeError:
        raise AgentReplayError(f"The patch for {name} is not valid text. Save it as UTF-8.") from None


def _match_key(line: str) -> str:
    """Return a line as it is compared: without trailing whitespace or a byte order mark."""
    return line.rstrip().removeprefix("\ufeff")


def _locate_hunk(hunk: Hunk, keys: list[str], positions: dict[str, list[int]], drift: int, label: str) -> int:
    """Return the index at which a hunk's old lines occur, as near as possible to its stated position.

    `positions` has the indexes of each line in `keys`. `drift` is how far the previous hunk was from its own
    stated position, and `label` begins any error message.
    """
    wanted = [_match_key(line) for sign, line in hunk.lines if sign != "+"]
    expected = None if hunk.start is None else max(hunk.start + drift, 0)
    if not wanted:
        if keys and (expected is None or expected > len(keys)):
            raise AgentReplayError(f"{label} does not show where its lines go. {_REMAKE_HINT}")
        return min(expected or 0, len(keys))
    if expected is not None and keys[expected : expected + len(wanted)] == wanted:
        return expected
    # Search by the hunk's rarest line, which leaves the fewest positions to compare.
    rarest = min(range(len(wanted)), key=lambda index: len(positions.get(wanted[index], ())))
    if wanted[rarest] not in positions:
        if ESCAPE in wanted[rarest] and not any(ESCAPE in key for key in positions):
            raise colours_error(repr(wanted[rarest][:200]))
        raise AgentReplayError(
            f"{label} expects a line that is not there: {wanted[rarest][:200]!r}. {_REMAKE_HINT}"
        )
    starts = [index - rarest for index in positions[wanted[rarest]] if index >= rarest]
    starts.sort(key=lambda index: abs(index - (expected or 0)))
    matches = (index for index in starts if keys[index : index + len(wanted)] == wanted)
    if (best := next(matches, None)) is None:
        raise AgentReplayError(
            f"{label} expects lines in another order than the file has them. {_REMAKE_HINT}"
        )
    if expected is None and next(matches, None) is not None:
        raise AgentReplayError(f"{label} fits in several places. Give it line numbers or more context.")
    return best
