"""A copy-on-write layer over the disk. Writes land in it, later reads see them, and no real file changes.

It lies in the replay's scratch folder, so all of the replay's processes share it.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ..config.limits import BODY_BYTES
from ..model.terms import Term
from .private_folders import SHARED_FOLDERS, is_private

# These are saved before the hooks and the redirects patch them.
_lstat, _stat, _open, _mkdir, _listdir, _access = os.lstat, os.stat, os.open, os.mkdir, os.listdir, os.access
_unlink, _rmdir, _rename, _readlink, _symlink = os.unlink, os.rmdir, os.rename, os.readlink, os.symlink
_chmod = os.chmod

_MAX_LINK_DEPTH = 40  # as in Linux
# Writing to these changes no file.
_DEVICES = (
    "/dev/null",
    "/dev/tty",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/",
    "/dev/pts/",
    "/dev/ptmx",
    "/proc/self/fd/",
)


class _Marker(Term):
    """A fact about a path. It is stored as a file in the scratch folder's subfolder of this name."""

    GONE = "gone"  # the real file is hidden, because the replay has removed or replaced it
    OWNED = "owned"  # the replay has made this name in its private copy of the temporary folder
    LINKED = "linked"  # the replay has made this name in the real temporary folder, as a link to its shadow


def _lstat_or_none(path: str) -> os.stat_result | None:
    try:
        return _lstat(path)
    except (OSError, ValueError):
        return None


def _is_folder(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISDIR(_stat(path).st_mode)
    return False


def _path_and_parents(path: str) -> Iterator[str]:
    while path != os.sep:
        yield path
        path = os.path.dirname(path)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Overlay:
    """Maps each path to the real file, or to its "shadow", the copy in the scratch folder.

    A parameter named `full` is an absolute path that `resolve` has returned.
    """

    def __init__(self, scratch: str, spool: str, temporary_folder: str) -> None:
        self.scratch = os.path.realpath(scratch)
        self._real_prefixes = (
            self.scratch + os.sep,
            spool + os.sep,
            os.path.realpath(spool) + os.sep,
            *_DEVICES,
        )
        self._spool, self.temporary_folder = spool, os.path.realpath(temporary_folder)
        self._is_in_use = False

    @property
    def real_folders(self) -> list[str]:
        """The only folders in which this process may write without the overlay."""
        temporary = (self.temporary_folder, *SHARED_FOLDERS)
        return [self.scratch, self._spool, *(each for each in temporary if is_private(self.scratch, each))]

    def is_in_use(self) -> bool:
        """True once any process of the replay has changed a file. Until then, reads can skip the overlay."""
        self._is_in_use = self._is_in_use or _access(f"{self.scratch}/used", os.F_OK)
        return self._is_in_use

    def resolve(self, path: str, *, follow: bool = True, depth: int = 0) -> str:
        """Return the absolute path with its links resolved, including links that the replay has made.

        Without `follow`, a link in the last component is kept.
        """
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if path.startswith(self._real_prefixes) and ".." not in path:
            return path
        full, parts = os.sep, [part for part in path.split(os.sep) if part not in ("", ".")]
        for index, part in enumerate(parts, 1):
            full = os.path.dirname(full) if part == ".." else os.path.join(full, part)
            if depth < _MAX_LINK_DEPTH and (follow or index < len(parts)):
                with suppress(OSError, ValueError):
                    target = os.path.join(os.path.dirname(full), _readlink(self.locate(full)))
                    full = self.resolve(target, depth=depth + 1)
        return full

    def is_real(self, full: str) -> bool:
        """True if this path may be written for real, as the replay's own files and terminals may."""
        return full.startswith(self._real_prefixes) or self._is_adopted(_Marker.OWNED, full)

    def is_linked(self, full: str) -> bool:
        """True if a write to this path lands in the overlay even when it bypasses the overlay."""
        return self._is_adopted(_Marker.LINKED, full)

    def _is_adopted(self, kind: _Marker, full: str) -> bool:
        if not full.startswith(prefix := self.temporary_folder + os.sep):
            return False
        top_name = full.removeprefix(prefix).partition(os.sep)[0]
        return self._is_marked(kind, os.path.join(self.temporary_folder, top_name))

    def adopt(self, full: str) -> bool:
        """If this is a new name in the temporary folder, let C libraries, which bypass the overlay, use it.

        Return True if it is to be made for real, since the folder is private. Otherwise it gets a link.
        """
        if os.path.dirname(full) != self.temporary_folder or _lstat_or_none(full) or self.has(full):
            return False
        if is_private(self.scratch, self.temporary_folder):
            self._mark(_Marker.OWNED, full)
            return True
        self._mark(_Marker.GONE, full)  # the agent sees the shadow, and never the link
        with suppress(OSError):
            _symlink(self._shadow_path(full), full)
            self._mark(_Marker.LINKED, full)
        return False

    def unshadowed(self, path: str) -> str:
        """Return the path that a shadow stands for. Any other path is returned as it is."""
        return (
            path.removeprefix(self._shadow_path("")) if path.startswith(self._shadow_path(os.sep)) else path
        )

    def has(self, full: str) -> bool:
        """True if the replay has written or removed this path."""
        return self.is_in_use() and (self.is_real(full) or self.locate(full) != full)

    def locate(self, full: str) -> str:
        """Return the path to read from. For a removed file, nothing is there."""
        if not self.is_in_use() or full.startswith(self._real_prefixes):
            return full
        shadow = self._shadow_path(full)
        found = _lstat_or_none(shadow)
        if self._is_gone(full) or (found and not (stat.S_ISDIR(found.st_mode) and _is_folder(full))):
            return shadow
        return full

    def names(self, full: str) -> list[str]:
        """Return the names in a folder, as the replay sees it."""
        place, shadow = self.locate(full), self._shadow_path(full)
        names = _listdir(place)
        if place == full and self.is_in_use():
            names = [name for name in names if not self._is_marked(_Marker.GONE, os.path.join(full, name))]
            names += _listdir(shadow) if _is_folder(shadow) else []
        return list(dict.fromkeys(names))

    def writable(self, full: str, *, keep: bool = True, appending: bool = False) -> str:
        """Return the path to write to, after copying the real file there.

        The content is not copied without `keep`, or when `appending` to a large file.
        """
        if self.is_real(full):
            return full
        if not _is_folder(self.locate(os.path.dirname(full))):
            raise _error(errno.ENOENT)
        self._start_using()
        shadow = self._shadow_path(full)
        for folder in reversed(list(_path_and_parents(os.path.dirname(full)))):
            with suppress(FileExistsError):
                _mkdir(self._shadow_path(folder))
        if not _lstat_or_none(shadow) and (real := _lstat_or_none(self.locate(full))):
            is_large_log = appending and real.st_size > BODY_BYTES
            self._copy(full, shadow, real, with_content=keep and not is_large_log)
        return shadow

    def make_folder(self, full: str, mode: int) -> None:
        if _lstat_or_none(self.locate(full)):
            raise _error(errno.EEXIST)
        _mkdir(full if self.adopt(full) else self.writable(full), mode)

    def make_folders(self, full: str) -> str | None:
        """Make a folder and any missing parents. Return the first that was made, or None if it existed."""
        if _is_folder(self.locate(full)):
            return None
        first = self.make_folders(os.path.dirname(full))
        self.make_folder(full, 0o777)
        return first or full

    def remove(self, full: str, *, folder: bool, whole: bool = False) -> None:
        """Remove a file or an empty folder, or with `whole`, a folder and all that it holds."""
        found = _lstat(self.locate(full))
        if folder != stat.S_ISDIR(found.st_mode):
            raise _error(errno.ENOTDIR if folder else errno.EISDIR)
        if folder and not whole and self.names(full):
            raise _error(errno.ENOTEMPTY)
        if self.is_real(full):
            _erase(full)
        else:
            _erase(self._shadow_path(full))
            self._mark(_Marker.GONE, full)

    def move(self, source: str, target: str) -> None:
        folder = stat.S_ISDIR(_lstat(self.locate(source)).st_mode)
        if source != target:
            self._copy_tree(source)
            self._rename(self.writable(source), self.writable(target, keep=False))
            if not self.is_real(source):
                self._mark(_Marker.GONE, source)
            if folder and not self.is_real(target):
                self._mark(_Marker.GONE, target)  # this hides what the real folder holds

    def _rename(self, source: str, target: str) -> None:
        """Rename for real, or copy and erase where a private temporary folder is on another mount."""
        try:
            _rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            found = _lstat(source)
            is_folder = stat.S_ISDIR(found.st_mode)
            with suppress(FileNotFoundError):
                (_rmdir if is_folder else _unlink)(target)
            self._copy(source, target, found, with_content=True)
            for name in _listdir(source) if is_folder else ():
                self._rename(os.path.join(source, name), os.path.join(target, name))
            _erase(source)

    def _copy_tree(self, full: str) -> None:
        if stat.S_ISDIR(_lstat(self.writable(full)).st_mode):
            for name in self.names(full):
                self._copy_tree(os.path.join(full, name))

    def _copy(self, full: str, shadow: str, real: os.stat_result, *, with_content: bool) -> None:
        if stat.S_ISDIR(real.st_mode):
            _mkdir(shadow)
        elif stat.S_ISLNK(real.st_mode):
            _symlink(_readlink(full), shadow)
        else:
            copy = _open(shadow, os.O_WRONLY | os.O_CREAT, real.st_mode & 0o777 | 0o600)
            if with_content and stat.S_ISREG(real.st_mode):
                source = _open(full, os.O_RDONLY)
                while data := os.read(source, 1 << 20):
                    os.write(copy, data)
                os.close(source)
            os.close(copy)

    def _shadow_path(self, full: str) -> str:
        return f"{self.scratch}/files{full}"

    def _is_gone(self, full: str) -> bool:
        return any(self._is_marked(_Marker.GONE, path) for path in _path_and_parents(full))

    def _marker_path(self, kind: _Marker, full: str) -> str:
        return f"{self.scratch}/{kind}/{hashlib.sha256(os.fsencode(full)).hexdigest()}"

    def _is_marked(self, kind: _Marker, full: str) -> bool:
        return _access(self._marker_path(kind, full), os.F_OK)

    def _start_using(self) -> None:
        if not self._is_in_use:
            os.close(_open(f"{self.scratch}/used", os.O_WRONLY | os.O_CREAT, 0o600))
            self._is_in_use = True

    def _mark(self, kind: _Marker, full: str) -> None:
        self._start_using()
        fd = _open(self._marker_path(kind, full), os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(fd, os.fsencode(full))
        os.close(fd)


def _erase(path: str) -> None:
    """Really delete a file or a whole folder, if it exists."""
    if (found := _lstat_or_none(path)) and stat.S_ISDIR(found.st_mode):
        _chmod(path, 0o700)
        for name in _listdir(path):
            _erase(os.path.join(path, name))
        _rmdir(path)
    elif found:
        _unlink(path)


def clean_up(scratch: str) -> None:
    """Remove a finished replay's scratch folder, and the links to it in the temporary folder."""
    linked = os.path.join(scratch, _Marker.LINKED)
    for name in _listdir(linked) if _is_folder(linked) else ():
        with suppress(OSError), open(os.path.join(linked, name), "rb") as marker:
            if _readlink(link := os.fsdecode(marker.read())).startswith(os.path.realpath(scratch)):
                _unlink(link)
    with suppress(OSError):
        _erase(scratch)
