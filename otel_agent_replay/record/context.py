"""Describes one Python process: its command, packages and time zone, and the user's source files."""

import os
import sys
import time
import tokenize
from collections.abc import Iterator
from typing import Any

from .. import config
from ..config.limits import MIB, SOURCE_BYTES
from ..hooks import callers
from ..hooks.session import process_session
from ..installation import installed
from ..redact import Redactor
from ..wire.own_errors import suppress_own
from ..wire.spool.shared_writer import spare_descriptor
from .commands import redact_command


def describe(root: str, redactor: Redactor) -> dict[str, Any]:
    """Return what a replay needs in order to start this process again, and to say how its machine differs."""
    return {
        "argv": redact_command(redactor, sys.orig_argv),
        "executable": sys.executable,
        "python": ".".join(map(str, sys.version_info[:3])),
        "platform": sys.platform,
        "cwd": os.getcwd(),
        "root": root,
        "hash_seed": os.environ.get("PYTHONHASHSEED"),
        "time_zone": _time_zone(),
        "python_path": os.environ.get("PYTHONPATH"),
        "own_packages": sorted(callers.own_packages),
        "hides_sign_ins": True,
        "redact_exempt": " ".join(config.redact_exempt()) or None,
        "packages": installed(sys.path),
    }


def _time_zone() -> str:
    """Return a value for `TZ` that gives this process's time zone."""
    if chosen := os.environ.get("TZ"):
        return chosen
    if "zoneinfo/" in (path := os.path.realpath("/etc/localtime")):
        return path.rpartition("zoneinfo/")[2]
    offset = time.strftime("%z")  # POSIX counts offsets westwards, so the sign is reversed below
    return f"<{time.strftime('%Z')}>{'+' if offset[0] == '-' else '-'}{offset[1:3]}:{offset[3:5]}"


class SourceTracker:
    """Finds the user's source files among the imported modules, and reports each one once."""

    def __init__(self) -> None:
        self._seen_paths: set[str] = set()
        self._module_count = 0

    def new_files(self) -> Iterator[tuple[str, str]]:
        """Yield the path and text of each file that has been imported since the last call."""
        if self._module_count == len(sys.modules):
            return
        self._module_count = len(sys.modules)
        for module in callers.user_modules():
            # CPython deletes a script's `__file__` when the script ends, but its loader still has the path.
            path = vars(module).get("__file__") or getattr(vars(module).get("__loader__"), "path", None)
            if isinstance(path, str) and path not in self._seen_paths and not path.endswith((".so", ".pyc")):
                self._seen_paths.add(path)
                with suppress_own(OSError, SyntaxError, ValueError):
                    if os.path.getsize(path) <= SOURCE_BYTES:
                        with spare_descriptor(), tokenize.open(path) as file:
                            text = file.read()
                        yield os.path.abspath(path), text
                    elif session := process_session():
                        session.gap(
                            f"{callers.relative(os.path.abspath(path), session.root)} is larger than "
                            f"{SOURCE_BYTES // MIB} MiB and was not copied, so a replay does not notice "
                            "edits to it. If you edit a tool there, replay with --run-tool NAME."
                        )
