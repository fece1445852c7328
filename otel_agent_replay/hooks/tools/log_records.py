"""Tells from the call stack whether a write to stdout is a log record or a server's own line.

Those hold times, ports and process ids, and say what the plumbing did, so a replay need not repeat them.
"""

import re
from enum import Enum, auto
from types import FrameType

from ...wire.values.tracebacks import PACKAGE
from .. import callers

# Modules that pass a record to a handler, which may be anyone's code.
_DISPATCHERS = ("logging", "logbook.handlers", "loguru._handler", "picologging", "structlog")
# These also call the agent's code, so a line is theirs only if they write it themselves.
_SERVERS_AND_TRACERS = frozenset(
    {
        *("celery", "daphne", "fastapi_cli", "flask", "gradio", "granian", "gunicorn", "hypercorn", "sanic"),
        *("aiohttp", "streamlit", "uvicorn", "waitress", "werkzeug", "logfire", "opentelemetry"),
    }
)
_LOG_WORDS = frozenset({"log", "logger", "loggers", "logging", "telemetry", "tracing"})
_CONSOLES = ("click", "codecs", "colorama", "rich", "typer")  # they write for their caller
_MAX_WRITERS = 3  # a handler of the user's may print through a function or two


class _Role(Enum):
    DISPATCHER = auto()
    PLUMBING = auto()
    CONSOLE = auto()
    OTHER = auto()


_DISPATCHER, _PLUMBING, _CONSOLE, _OTHER = _Role  # looking up a member would slow every write
_roles: dict[str, _Role] = {}  # by file


def is_log_record(frame: FrameType | None) -> bool:
    """True if the frame that called `write` is writing a log record or a server's own line."""
    writers = 0
    while frame is not None:
        code = frame.f_code
        if (role := _roles.get(code.co_filename)) is None:
            role = _roles[code.co_filename] = _role_of(code.co_filename, callers.module_of(frame))
        if role is _CONSOLE:
            if code.co_qualname == "Console.log":  # Rich's, which adds the time
                return True
        elif role is _DISPATCHER or (role is _PLUMBING and not writers):
            return True
        elif (writers := writers + 1) == _MAX_WRITERS:
            break
        frame = frame.f_back
    return False


def _role_of(file: str, module: str) -> _Role:
    if file.startswith(PACKAGE):
        return _CONSOLE
    if callers.classify(file) is callers.USER:
        return _OTHER
    package = module.partition(".")[0]
    if package in _DISPATCHERS or module in _DISPATCHERS:
        return _DISPATCHER
    if package in _CONSOLES:
        return _CONSOLE
    is_plumbing = package in _SERVERS_AND_TRACERS or not _LOG_WORDS.isdisjoint(re.split(r"[._]", module))
    return _PLUMBING if is_plumbing else _OTHER
