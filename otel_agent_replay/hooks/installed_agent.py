"""Decides when a library's use of a file counts as the agent's, beyond the project's data files.

An agent that is wholly an installed package, such as aider, has no code of the user's. Its data are source
files, the repository, and what it keeps in the home folder.
"""

import os
import re
import sys
from functools import cache

from ..model.effect import ReadKind
from ..wire.own_errors import suppress_own
from . import callers
from .session import MISSING, Scope, Session, process_session, within

_CODE_FOLDERS = ("/site-packages/", "/dist-packages/", "/__pycache__/")
_WHOLE_AGENT = ""  # in a mark, in place of a file's name
# These load or display code, or serve the user's. What they read is never the data of an agent.
_RUNNERS = frozenset(
    {
        *("_pytest", "pytest", "coverage", "debugpy", "pydevd", "xdist", "IPython", "ipykernel", "jedi"),
        *("daphne", "granian", "gunicorn", "hypercorn", "uvicorn", "waitress", "watchfiles", "werkzeug"),
        *("celery", "django", "flask", "rq", "ddtrace", "executing", "loguru", "rich", "sentry_sdk"),
    }
)

_has_marks: dict[str, bool] = {}  # by file: whether its reads are recorded, or in a replay served
_unrun_sources: set[str] = set()  # recorded as data, and not yet seen to run


@cache
def _entry_package() -> str:
    """Return the package that this process's command starts, with `-m` or as a console script."""
    argv = sys.orig_argv
    if argv[1:2] == ["-m"] and argv[2:]:
        return argv[2].partition(".")[0]
    with within(None), suppress_own(OSError, ValueError, IndexError):
        if not argv[1].endswith(".py") and callers.classify(os.path.abspath(argv[1])) is callers.LIBRARY:
            with open(argv[1], encoding="utf-8") as script:
                found = re.search(r"^from (\w+)", script.read(2000), re.MULTILINE)
            return found[1] if found else ""
    return ""


def _calling_package() -> str:
    """Return the installed package that is using a file, unless that is a runner."""
    frame = callers.caller()
    if frame is None or not any(folder in frame.f_code.co_filename for folder in _CODE_FOLDERS):
        return ""
    package = callers.module_of(frame).partition(".")[0]
    package = _entry_package() if package == "__main__" else package
    return "" if package in _RUNNERS or package.endswith("otel_agent_replay") else package


def is_running() -> bool:
    """True while the process is an installed command that has run no code of the user's."""
    return not callers.user_files and _entry_package() not in ("", *_RUNNERS) and callers.user_frame() is None


def uses(scope: Scope, absolute: str) -> bool:
    """True if a library's use of this file is the installed agent's. Call it only if that `is_running`."""
    if "\0" in absolute or any(part in absolute + "/" for part in _CODE_FOLDERS):
        return False
    is_in_project = (absolute + os.sep).startswith(scope.session.root + os.sep)
    if not (package := _calling_package()) or not (is_in_project or package == _entry_package()):
        return False
    return is_data(absolute) if absolute.endswith(".py") else _is_marked(_WHOLE_AGENT)


def is_data(absolute: str) -> bool:
    """True if a library reads this source file as data. One that ever runs is code, and is read as it is."""
    is_source = absolute.endswith((".py", ".pyi")) and absolute not in callers.user_files
    is_source = is_source and not any(part in absolute for part in _CODE_FOLDERS)
    return is_source and bool(_calling_package()) and _is_marked(absolute)


def _is_marked(path: str) -> bool:
    """Mark a file as data in a recording. In a replay, return whether it was marked, and never ran."""
    if (known := _has_marks.get(path)) is not None or (session := process_session()) is None:
        return bool(known)
    scope, key = Scope(session), callers.relative(path, session.root)

    def has(mark: str) -> bool:
        return session.recorded_read(scope, ReadKind.USER_CODE, f"{mark} {key}") is not MISSING

    _has_marks[path] = is_marked = session.is_live or (has("read") and not has("ran"))
    if is_marked:
        session.record_read(scope, ReadKind.USER_CODE, f"read {key}", {})
        _unrun_sources.add(path)
    return is_marked


def mark_sources_that_ran(session: Session) -> None:
    """Record which of the source files that were taken for data have since run."""
    for path in _unrun_sources & callers.user_files:
        _unrun_sources.discard(path)
        key = callers.relative(path, session.root)
        session.record_read(Scope(session), ReadKind.USER_CODE, f"ran {key}", {})
