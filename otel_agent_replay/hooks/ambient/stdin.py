"""Hooks for standard input, and for passwords that are typed at the terminal."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from ...config.limits import BODY_BYTES, MIB
from ...model.effect import ReadKind
from ...redact import TYPED, is_secret_label
from ...wire.lossless_json import pack_bytes, unpack_bytes
from .. import callers
from ..patches import hide_our_frames, on_import, patch
from ..session import Scope, current, within
from ..wrapt_copy import wrapt
from . import read

_DEBUGGERS = ("pdb", "bdb", "ipdb", "pudb", "debugpy", "_pydevd", "IPython")
_YES_OR_NO = r"(?i)\by(es)?\W{1,3}no?\b"
_DECISIONS = ("", "y", "n", "yes", "no", "ok")

_answered: tuple[int, list[str]] = (0, [])  # the size and the end of what had been printed at the last read


def in_debugger() -> bool:
    """True if a debugger is reading. What is typed at its prompt is not the agent's input."""
    if not any(name in sys.modules for name in ("bdb", "debugpy")):
        return False
    for frame in callers.stack():
        if callers.module_of(frame).startswith(_DEBUGGERS):
            return True
        if callers.classify(frame.f_code.co_filename) is callers.USER:
            break
    return False


def learn_if_secret(scope: Scope, prompt: str, typed: str) -> bool:
    """If a line answers a request for a secret, have redaction remove it everywhere, and return True.

    If the prompt has no words, the request is the line that was just printed, should it end with a colon.
    """
    global _answered
    state = scope.session.state
    printed = state.printed_size, state.printed[-4:]
    is_new, _answered = printed != _answered, printed
    has_words = any(map(str.isalpha, prompt))
    shown = prompt if has_words else "".join(printed[1]) if is_new else ""
    question = shown.rstrip().rpartition("\n")[2]
    if not (has_words or question.endswith(":")) or not is_secret_label(question.rstrip(". ")):
        return False
    if re.search(_YES_OR_NO, question) or typed.strip().lower() in _DECISIONS or "\n" in typed.rstrip():
        return False
    scope.session.learn_secret(TYPED, typed)
    return True


def stored_line(scope: Scope, prompt: str, typed: str) -> str | dict[str, str]:
    """Return the value to record for a line. A secret goes under a key by which redaction knows it."""
    return {"password": typed} if learn_if_secret(scope, prompt, typed) else typed


def _fits(scope: Scope, size: int) -> bool:
    """Count what a recording has read from stdin, and return False once that is too much to keep."""
    state = scope.session.state
    state.stdin_size += size
    if state.stdin_size > BODY_BYTES and scope.tool is None:
        scope.session.gap(
            f"More than {BODY_BYTES // MIB} MiB was read from stdin, and the rest was not recorded. "
            "Read it inside a @tool function that returns only what the agent needs."
        )
    return state.stdin_size <= BODY_BYTES


def _read_stdin(produce: Callable[[], Any], empty: Any) -> Any:
    """Record or replay one read of stdin. Past the end of the recording, return `empty`, the end of input."""
    scope = current()
    if scope is None or in_debugger():
        return produce()

    session = scope.session

    def fresh() -> Any:
        data = real if session.is_live else produce() if session.reads_stdin else empty
        return {"bytes": pack_bytes(data)} if isinstance(data, bytes) else stored_line(scope, "", data)

    try:
        if session.is_live:
            with within(None):
                real = produce()
            if not _fits(scope, len(real or empty)):
                return real
        value = read(scope, ReadKind.STDIN_BYTES if isinstance(empty, bytes) else ReadKind.STDIN, "", fresh)
    except BaseException as error:
        hide_our_frames(error)
        raise
    if isinstance(value, dict):
        return value["password"] if "password" in value else unpack_bytes(value["bytes"])
    return empty if value is None else value


class _StdinProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Replaces `sys.stdin`, to record what is read from it.

    It is a proxy, because iterating over a real text file bypasses a `readline` that is set on it.
    """

    def __init__(self, wrapped: Any, empty: Any) -> None:
        super().__init__(wrapped)
        self._self_empty = empty  # wrapt keeps attributes named `_self_*` on the proxy itself
        self._self_buffer: Any = None

    def read(self, *size: Any) -> Any:
        return _read_stdin(lambda: self.__wrapped__.read(*size), self._self_empty)

    def readline(self, *size: Any) -> Any:
        return _read_stdin(lambda: self.__wrapped__.readline(*size), self._self_empty)

    def readlines(self, hint: int | None = -1) -> list[Any]:
        lines, size = [], 0
        while (hint is None or hint <= 0 or size <= hint) and (line := self.readline()):
            lines.append(line)
            size += len(line)
        return lines

    def isatty(self) -> bool:
        scope = current()
        if scope is None or callers.user_caller() is None:
            return bool(self.__wrapped__.isatty())
        return bool(read(scope, ReadKind.TERMINAL, "", self.__wrapped__.isatty))

    @property
    def buffer(self) -> Any:
        if self._self_buffer is None:
            self._self_buffer = _StdinProxy(self.__wrapped__.buffer, b"")
        return self._self_buffer

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        return (lambda *size: _read_stdin(lambda: member(*size), b"")) if name == "read1" else member

    def __enter__(self) -> Self:
        self.__wrapped__.__enter__()
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _getpass(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a password under the key `password`, by which redaction knows to remove it."""
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)

    def ask() -> dict[str, str]:
        with suppress(EOFError):
            if scope.session.is_live:
                typed = wrapped(*args, **kwargs)
                scope.session.learn_secret(TYPED, typed)
                return {"password": typed}
        return {}

    if "password" not in (value := read(scope, ReadKind.PASSWORD, "", ask)):
        raise EOFError
    return value["password"]


def install() -> None:
    if sys.stdin is not None:
        sys.stdin = _StdinProxy(sys.stdin, "")
    on_import("getpass", lambda getpass: patch(getpass, "getpass", _getpass))
