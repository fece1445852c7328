"""Tells the user's code from libraries, and finds the line of the user's code that made a call."""

import linecache
import os
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, FrameType, ModuleType

from ..model.effect import Site
from ..wire.own_errors import suppress_own
from ..wire.values.tracebacks import PACKAGE, TRAMPOLINE
from .session import within


class CodeOwner(Enum):
    """Whose code a source file holds."""

    USER = auto()
    HELPER = auto()  # code that reads the clock, a file or a variable on behalf of whoever called it
    LIBRARY = auto()


# Every read of the clock compares with these, and looking a member up on its enum is slow.
USER, HELPER, LIBRARY = CodeOwner.USER, CodeOwner.HELPER, CodeOwner.LIBRARY

# The standard modules and installed packages that count as helpers.
_HELPERS = frozenset(
    {
        *("_collections_abc", "bz2", "codecs", "configparser", "contextlib", "dataclasses", "fileinput"),
        *("functools", "genericpath", "glob", "gzip", "lzma", "os", "pathlib", "posixpath", "random"),
        *("secrets", "shutil", "tarfile", "tempfile", "uuid", "zipfile"),
        *("arrow", "decouple", "environs", "pendulum", "pydantic", "pydantic_settings", "wrapt"),
        *("freezegun", "mock", "time_machine"),
    }
)
_STDLIB_FOLDER = os.path.dirname(os.__file__) + os.sep
_MOCK_FILE = os.path.join(_STDLIB_FOLDER, "unittest", "mock.py")
_SCRIPTS_FOLDER = sysconfig.get_path("scripts") + os.sep
PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")

_CACHE_SIZE = 8192
# Keys by the two instructions that they stand for. Each keeps its code alive, so that no `id()` is reused.
_read_keys: dict[tuple[int, int, int, int, str], tuple[str, CodeType, CodeType]] = {}

own_packages: set[str] = set()
"""Installed packages that count as the user's code."""

user_files: set[str] = set()
"""The paths of the user's files that have been seen on a stack, or among the imported modules."""


@lru_cache(maxsize=_CACHE_SIZE)
def classify(file: str) -> CodeOwner:
    """Return whose code a file holds. `file` is a path, or a code object's name such as `<string>`."""
    if (owner := _owner(file)) is USER:
        with suppress_own(OSError):  # the working folder is gone
            user_files.add(os.path.abspath(file))
    return owner


def _owner(file: str) -> CodeOwner:
    if file.startswith(PACKAGE):  # a hook reads for its caller; the rest of this package, for itself
        return HELPER if file.startswith((PACKAGE + "hooks", PACKAGE + "replay/redirects")) else LIBRARY
    if file == "<string>":  # generated code, such as a dataclass's `__init__`
        return HELPER
    if file.startswith("<frozen "):
        return HELPER if file[8:-1] in _HELPERS else LIBRARY
    if file.startswith("<"):
        return USER if file == "<stdin>" else LIBRARY
    if file == _MOCK_FILE:  # a mock may wrap the real function
        return HELPER
    for marker in (*PACKAGE_FOLDERS, _STDLIB_FOLDER):
        if marker in file:
            package = file.rpartition(marker)[2].partition(os.sep)[0].removesuffix(".py")
            return USER if package in own_packages else HELPER if package in _HELPERS else LIBRARY
    if not file.endswith(".py"):  # pipx and `uv tool` link to a console script from another folder
        with within(None), suppress_own(OSError, ValueError):
            file = os.path.join(os.path.dirname(file), os.readlink(file))
    return LIBRARY if file.startswith(_SCRIPTS_FOLDER) else USER


def is_user_module(module: ModuleType | None) -> bool:
    # Touching an attribute of a lazy module would import it, so only plain modules are looked into.
    namespace = object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}
    file = namespace.get("__file__")
    return classify(file) is USER if isinstance(file, str) else namespace.get("__name__") == "__main__"


def is_user_class(kind: type) -> bool:
    return is_user_module(sys.modules.get(kind.__module__))


def user_modules() -> list[ModuleType]:
    found = []
    for module in list(sys.modules.values()):
        # There are thousands, and nearly all are a library's, which are passed over without a call.
        if type(module) is ModuleType:
            file = module.__dict__.get("__file__")
            if classify(file) is USER if type(file) is str else is_user_module(module):
                found.append(module)
    return found


def is_user(frame: FrameType) -> bool:
    """True if the frame runs the user's code. A tool's trampoline has the user's file name, but is ours."""
    code = frame.f_code
    if classify(code.co_filename) is USER:
        return TRAMPOLINE not in code.co_varnames
    return code.co_filename == "<string>" and frame.f_back is None  # python -c


def caller() -> FrameType | None:
    """Return the frame that a read is for: the nearest one that is neither a hook's nor a helper's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and classify(frame.f_code.co_filename) is HELPER and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_caller() -> FrameType | None:
    """Return the frame that a read is for, if it is the user's."""
    frame = caller()
    return frame if frame is not None and is_user(frame) else None


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """Yield `frame`, or else the caller's frame, and then each frame further out."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frame(start: FrameType | None = None) -> FrameType | None:
    """Return the nearest frame of the user's code, however many library frames lie between."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        outer = frame.f_back
        # Most frames are a library's, and are passed over without a call.
        if (outer is None or classify(frame.f_code.co_filename) is USER) and is_user(frame):
            break
        frame = outer
    return frame


def module_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def relative(path: str, root: str) -> str:
    """Return `path` relative to `root` if it lies inside, and otherwise unchanged."""
    return path[len(root) + 1 :] if path.startswith(root + os.sep) else "." if path == root else path


def site(root: str) -> Site | None:
    """Return the nearest line of the user's code on the stack."""
    frame = user_frame()
    if frame is None:
        return None
    return Site(relative(frame.f_code.co_filename, root), frame.f_lineno or 0, frame.f_code.co_name)


def read_key(frame: FrameType, root: str) -> str:
    """Return a key for the line that reads a value and the line that called it.

    Lines are identified by their text and not their number, so the key survives edits elsewhere in the file.
    """
    outer = frame.f_back or frame
    place = id(frame.f_code), frame.f_lasti, id(outer.f_code), outer.f_lasti, root
    if known := _read_keys.get(place):
        return known[0]
    readers = (frame, outer) if outer is not frame and is_user(outer) else (frame,)
    key = "\n".join(
        _line_key(each.f_code.co_filename, each.f_code.co_name, each.f_lineno or 0, root) for each in readers
    )
    if len(_read_keys) >= _CACHE_SIZE:
        _read_keys.clear()
    _read_keys[place] = key, frame.f_code, outer.f_code
    return key


def line_hash(text: str) -> str:
    return f"{zlib.crc32(text.strip().encode('utf-8', 'replace')):08x}"


@lru_cache(maxsize=_CACHE_SIZE)
def _line_key(file: str, function: str, line: int, root: str) -> str:
    with within(None):
        # `linecache` takes a signal handler's `TimeoutError` for a failure to read the file.
        text = linecache.getline(file, line) or linecache.getline(file, line)
        return f"{relative(file, root)}\t{function}\t{line_hash(text)}"
