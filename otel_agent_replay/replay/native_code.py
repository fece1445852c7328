"""Where the kernel does not hold native code, asks the user before the agent loads any that could do harm.

js/src/core/replay/native_code.js does the same for Node's addons, with the same files.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..hooks import callers
from ..hooks.session import within
from ..installation import MODULE_NAME
from ..model.terms import Term

# These are saved before the hooks and the redirects patch them.
_open, _access = os.open, os.access

EVENTS = ("import", "ctypes.dlsym", "ctypes.dlsym/handle")
"""The audit events by which Python gets at native code."""

# The native code of these packages only computes, or leaves files and sockets to Python.
_COMPUTING = """
    PIL _brotli aiohttp anyio bcrypt charset_normalizer coverage cryptography fastuuid frozenlist
    google._upb google_crc32c greenlet httptools jiter markupsafe msgpack msgspec multidict numpy orjson
    ormsgpack pandas propcache psutil pydantic pydantic_core regex rpds scipy simplejson sqlalchemy tiktoken
    tokenizers tomli tornado trio ujson uuid_utils watchfiles websockets wrapt xxhash yaml yarl zstandard
"""
# These connect in C, but only through functions that the hooks replace.
_HOOKED = "MySQLdb asyncpg grpc psycopg psycopg2 psycopg_binary pyodbc uvloop"
_HARMFUL_IN_PYTHON = {"_dbm", "_gdbm", "syslog"}
_HARMLESS = {
    *_COMPUTING.split(),
    *_HOOKED.split(),
    *sys.stdlib_module_names,
    MODULE_NAME,
} - _HARMFUL_IN_PYTHON


class Marker(Term):
    """A file in the scratch folder that tells an attempt's processes what to do about native code."""

    HELD = "held"  # the kernel was told to hold the process before it started
    SUPERVISED = "supervised"  # the launcher decides on the changes that Landlock cannot judge
    WRAPPED = "wrapped"  # and on connections too, since the command is a wrapper
    AGREED = "agreed"  # the user has agreed to go on without that
    TERMINAL = "terminal"  # it holds the name of the terminal at which to ask
    REASON = "reason"  # it holds a phrase that says why nothing would hold native code

    def is_in(self, scratch: str) -> bool:
        return _access(f"{scratch}/{self}", os.F_OK)

    def write(self, scratch: str, text: str = "") -> None:
        with open(f"{scratch}/{self}", "w", encoding="utf-8") as file:
            file.write(text)

    def read(self, scratch: str) -> str:
        with open(f"{scratch}/{self}", encoding="utf-8") as file:
            return file.read()


class NativeCodeCheck:
    """Checks each of `EVENTS`, and stops the replay unless the code is harmless or the user agrees."""

    def __init__(self, scratch: str, stop: Callable[[str], None]) -> None:
        self._scratch, self._stop = scratch, stop

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "import" and args[1] is None:  # only an extension module comes with its file
            return
        # ctypes and cffi can call anything, so they are as harmless as the code that uses them.
        owner = args[0] if event == "import" and args[0] != "_cffi_backend" else _user_of_foreign_functions()
        parts = owner.split(".")
        is_compiled_python = owner.endswith("__mypyc")
        if is_compiled_python or not _HARMLESS.isdisjoint([parts[0], ".".join(parts[:2])]):
            return
        with within(None):
            if not Marker.AGREED.is_in(self._scratch):
                self._ask(owner if event == "import" else f"{args[1]}(), through ctypes")

    def _ask(self, name: str) -> None:
        warning = (
            f"The agent uses native code ({name}), which could change files or use the network for real, "
            f"since {Marker.REASON.read(self._scratch)}."
        )
        if not user_agrees(self._scratch, warning):
            self._stop(f"{warning} The replay was stopped.\nIf that can do no harm here, add --unconfined.")


def user_agrees(scratch: str, warning: str) -> bool:
    """Ask at the terminal whether to go on, and remember a yes. Without a terminal, the answer is no."""
    answer = b""
    with suppress(OSError):
        terminal = _open(Marker.TERMINAL.read(scratch), os.O_RDWR | os.O_NOCTTY)
        os.write(terminal, f"{warning}\nGo on all the same? [y/N] ".encode())
        answer = os.read(terminal, 1024)
        os.close(terminal)
    if agrees := answer.strip().lower() in (b"y", b"yes"):
        Marker.AGREED.write(scratch)
    return agrees


def _user_of_foreign_functions() -> str:
    """Return the module that the current use of ctypes or cffi comes from."""
    frames = callers.stack(sys._getframe(3))  # past this function, the check and the audit hook
    machinery = ("ctypes", "cffi", "importlib", "_frozen_importlib", "_frozen_importlib_external")
    return next((name for name in map(callers.module_of, frames) if name.split(".")[0] not in machinery), "")
