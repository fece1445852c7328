"""Keeps track of the files that a run changes, and reads them back for a digest of what it wrote.

Nothing is put between the agent and its file objects. `js/src/core/record/written_files.js` is the same for
Node, and must make the same digests, since a replay of Node makes its own here.
"""

import hashlib
import os
import re
import stat
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..config.limits import DIGESTED_BYTES, WHOLE_BYTES, WRITTEN_FILES
from ..redact.env_files import is_env_file
from ..redact.placeholders import ANY_PLACEHOLDER, has_placeholder
from ..wire.file_changes import UNLISTED, FileChange, FileVerb

_TEXT_BYTES = 2048
_SMALL_BYTES = 64 * 1024
_MAX_TOOLS = 20


class _Digest:
    """The digests of masked content, which it is given in any number of parts."""

    def __init__(self) -> None:
        self._in_order = hashlib.sha256()
        self._size = self._line_sum = self._open_line = 0
        self._start = b""

    def add(self, data: bytes) -> None:
        self._in_order.update(data)
        self._size += len(data)
        self._start += data[: _TEXT_BYTES - len(self._start)]
        first, *lines = data.split(b"\n")
        self._open_line = zlib.crc32(first, self._open_line)
        if lines:
            self._line_sum += self._open_line + sum(map(zlib.crc32, lines[:-1]))
            self._open_line = zlib.crc32(lines[-1])

    def describe(self, change: FileChange, *, with_text: bool) -> None:
        change["size"], change["digest"] = self._size, self._in_order.hexdigest()[:32]
        change["any_order"] = f"{self._size:x}-{(self._line_sum + self._open_line) % 2**48:x}"
        if with_text and b"\0" not in self._start:
            change["text"] = self._start.decode(errors="replace")


@dataclass(slots=True)
class _File:
    verb: FileVerb
    place: str  # where its content lies now
    source: str | None = None
    tools: set[str] = field(default_factory=set)
    unread_from: int | None = None  # the offset of what has not been digested yet
    # The objects that may still write to it. None stands for a bare descriptor.
    handles: "list[weakref.ref[Any] | None]" = field(default_factory=list)
    digest: _Digest | None = field(default_factory=_Digest)  # None if its content is not known
    was_empty: bool = False  # when it was first appended to


class WrittenFiles:
    """The files of one run, by absolute path. Call its methods with the hooks off."""

    def __init__(self) -> None:
        self.locate: Callable[[str], str] = str  # finds a file in the overlay of a replay of Node
        self._files: dict[str, _File] = {}
        self._temporary: set[str] = set()
        self._has_too_many = False
        self._bytes_left = DIGESTED_BYTES

    def __bool__(self) -> bool:
        return bool(self._files)

    def opened(self, path: str, *, offset: int | None, handle: Any, tool: str | None) -> None:
        """Note a file that is open for writing: from `offset` if it is appended to, and else anywhere.

        `handle` is its file object, None for a bare descriptor, or False if the writing is over.
        """
        file = self._files.get(path)
        if offset is None or file is None or file.verb not in (FileVerb.WRITE, FileVerb.APPEND):
            is_whole = offset is None or (file is not None and file.verb == FileVerb.DELETE)
            earlier, file = file, _File(FileVerb.WRITE if is_whole else FileVerb.APPEND, path)
            file.was_empty = not offset
            if earlier:
                file.tools, file.handles = earlier.tools, earlier.handles
            self._put(path, file)
        if file.unread_from is None:
            file.unread_from = offset or 0
        file.handles = [each for each in file.handles if _is_open(each)]
        if handle is None and None not in file.handles:
            file.handles.append(None)
        elif handle is not None and handle is not False:
            file.handles.append(weakref.ref(handle))
        _add_tool(file, tool)

    def made_temporary(self, path: str) -> None:
        """Note a file or folder that has a generated name."""
        if len(self._temporary) < WRITTEN_FILES:
            self._temporary.add(path)

    def moved(
        self, source: str, target: str, *, root: str, tool: str | None, by_library: bool = False
    ) -> None:
        """Note a rename. A file that the run has written is that file under its new name."""
        own = {path: self._files.pop(path) for path in self._at_or_under(source)}
        for path, file in own.items():
            file.place = target + path.removeprefix(source)
            if file.verb == FileVerb.APPEND and not file.was_empty:
                self._files[path] = file
            elif file.verb != FileVerb.DELETE:
                file.verb = FileVerb.WRITE if file.verb == FileVerb.APPEND else file.verb
                self._files[file.place] = file
                _add_tool(file, tool)
        if source not in own or source in self._files:
            if not (by_library or self._is_temporary(source, root)):
                self._put(target, _File(FileVerb.MOVE, target, source), tool)
            elif not own:  # something that no hook sees has written it
                self.opened(target, offset=None, handle=False, tool=tool)
        self._temporary.discard(source)

    def copied(self, source: str, target: str, *, tool: str | None) -> None:
        """Note a copy that read its source unseen, so that a replay may find other content there."""
        if source in self._files and self._files[source].verb == FileVerb.WRITE:
            self.opened(target, offset=None, handle=False, tool=tool)
        else:
            self._put(target, _File(FileVerb.COPY, target, source), tool)

    def deleted(self, path: str, *, root: str, tool: str | None, by_library: bool = False) -> None:
        """Note a deletion. A file that the run wrote and then deleted was a temporary one."""
        own = {each: self._files.pop(each) for each in self._at_or_under(path)}
        file = own.get(path)
        was_own = file and file.verb != FileVerb.MOVE and (file.verb != FileVerb.APPEND or file.was_empty)
        if file and file.verb == FileVerb.MOVE and file.source:
            path = file.source
        if not (was_own or by_library or self._is_temporary(path, root)):
            self._put(path, _File(FileVerb.DELETE, path), tool)
        self._temporary.discard(path)

    def _at_or_under(self, path: str) -> list[str]:
        if path in self._files and self._files[path].verb in (FileVerb.WRITE, FileVerb.APPEND):
            return [path]
        return [each for each in list(self._files) if each == path or each.startswith(path + os.sep)]

    def _put(self, path: str, file: _File, tool: str | None = None) -> None:
        _add_tool(file, tool)
        if path in self._files or len(self._files) < WRITTEN_FILES:
            self._files[path] = file
        else:
            self._has_too_many = True

    def _is_temporary(self, path: str, root: str) -> bool:
        """True for a generated name, all that is under one, and a file right in the temporary folder."""
        folder = os.path.dirname(path)
        if folder != root and folder in ("/tmp", "/var/tmp", os.environ.get("TMPDIR", "").rstrip(os.sep)):
            return True
        while self._temporary and path != folder:
            if path in self._temporary:
                return True
            path, folder = folder, os.path.dirname(folder)
        return False

    def flush(self) -> None:
        """Flush the files that are still open, as the interpreter is about to."""
        for file in list(self._files.values()):
            for handle in filter(None, file.handles):
                with suppress(Exception):
                    handle().flush()  # type: ignore[union-attr]  # it may be gone, or closed

    def read_closed(self, mask: "Mask", *, only_cheap: bool) -> None:
        """Digest the closed files now, before another request or a child process can change them."""
        for path, file in list(self._files.items()):
            is_closed = file.unread_from is not None and not any(map(_is_open, file.handles))
            if is_closed and not self._is_temporary(path, mask.root):
                self._read(file, mask, only_cheap=only_cheap)

    def summary(self, mask: "Mask", *, with_text: bool) -> list[FileChange]:
        """Return the changes so far. `with_text` adds the start of what was written."""
        changes = []
        for path, file in sorted(self._files.copy().items()):
            if self._is_temporary(path, mask.root) or not self._read(file, mask, only_cheap=False):
                continue
            change = FileChange(path=mask.name(path), verb=file.verb)
            if file.source:
                change["source"] = mask.name(file.source)
            elif file.digest and file.verb != FileVerb.DELETE and not is_env_file(path):
                file.digest.describe(change, with_text=with_text)
            if file.tools:
                change["tools"] = sorted(file.tools)
            if file.verb != FileVerb.APPEND or change.get("size") != 0:
                changes.append(change)
        return changes + [FileChange(path=UNLISTED, verb=FileVerb.WRITE)] * self._has_too_many

    def _read(self, file: _File, mask: "Mask", *, only_cheap: bool) -> bool:
        """Digest what is new in a file. Return False if it is gone, or is no regular file."""
        if (start := file.unread_from) is None:
            return True
        try:
            place = self.locate(file.place)
            if not stat.S_ISREG((status := os.stat(place)).st_mode):
                return False
            size = status.st_size - start
            if only_cheap and size > _SMALL_BYTES and file.verb == FileVerb.WRITE:
                return True
            file.unread_from = None
            if file.digest is None or size > self._bytes_left:
                file.digest = None
                return True
            self._bytes_left -= size * (size > _SMALL_BYTES or not only_cheap)
            with open(place, "rb") as content:
                content.seek(start)
                while size > 0 and (block := content.read(min(size, WHOLE_BYTES))):
                    block += content.readline(min(size - len(block), _SMALL_BYTES))  # no secret is cut in two
                    file.digest.add(mask.content(block))
                    size -= len(block)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:
            file.digest = None
        return True


class Mask:
    """Takes out what a digest must not depend on: secrets, their placeholders, and the project's folder."""

    def __init__(self, redact: Callable[[bytes], bytes], root: str, folders: Iterable[str]) -> None:
        self._redact, self.root = redact, root
        self._folders = sorted({each for each in folders if len(each) > 1}, key=len, reverse=True)

    def name(self, path: str) -> str:
        return os.fsdecode(self._redact(os.fsencode(path.removeprefix(self.root + os.sep))))

    def content(self, data: bytes) -> bytes:
        data = self._redact(data)
        if has_placeholder(text := data.decode("latin-1")):
            data = ANY_PLACEHOLDER.sub("<secret>", text).encode("latin-1")
        for folder in map(os.fsencode, self._folders):
            if folder in data:
                data = re.sub(re.escape(folder) + rb"(?![\w-])", b"<folder>", data)
        return data


def _add_tool(file: _File, tool: str | None) -> None:
    if tool and len(file.tools) < _MAX_TOOLS:
        file.tools.add(tool)


def _is_open(handle: "weakref.ref[Any] | None") -> bool:
    try:
        return handle is None or not getattr(handle(), "closed", True)
    except ValueError:  # its buffer was detached, and may still be written to
        return True
