"""The backstop for native code on macOS: a profile for `sandbox-exec`, trusted once it is seen to work."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from ..replay.private_folders import tsx_cache

# A later rule overrides an earlier one. The links are those that `Overlay.adopt` makes.
_PROFILE = """(version 1)
(allow default)
(deny network-outbound file-write* signal)
(allow signal (target same-sandbox))
(allow network-outbound (remote unix-socket (subpath (param "SCRATCH"))))
(allow file-write* (subpath (param "SCRATCH")) (subpath (param "SPOOL")) (subpath "/dev"))
(allow file-write* (subpath (param "TSX")))
(allow file-write-create (require-all (subpath (param "TEMPORARY")) (vnode-type SYMLINK)))
"""
_PROBE = """import os, socket, sys
open("scratch/allowed", "w")
address = "127.0.0.1", int(sys.argv[1])
for attempt in lambda: open("forbidden", "w"), lambda: socket.socket().connect(address):
    try: attempt()
    except PermissionError: continue
    sys.exit(1)
"""
_PROBE_SECONDS = 20


def sandboxed(
    command: list[str], environment: Mapping[str, str], *, scratch: str, spool: str, temporary: str
) -> list[str]:
    """Return a command that runs `command` under the profile."""
    folders = {"SCRATCH": scratch, "SPOOL": spool, "TEMPORARY": temporary, "TSX": tsx_cache(temporary)}
    parameters = [
        word for name, path in folders.items() for word in ("-D", f"{name}={os.path.realpath(path)}")
    ]
    # macOS takes the loader's variables from the environment of its own programs.
    loader = [f"{name}={value}" for name, value in environment.items() if name.startswith("DYLD_")]
    restore = ["/usr/bin/env", *loader] if loader else []
    return [shutil.which("sandbox-exec") or "sandbox-exec", *parameters, "-p", _PROFILE, *restore, *command]


@cache
def is_working() -> bool:
    """True if the profile lets a process write where it should, and keeps it from another file and a port."""
    if sys.platform != "darwin" or not shutil.which("sandbox-exec"):
        return False
    with (
        suppress(OSError, subprocess.TimeoutExpired),
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        os.mkdir(scratch := os.path.join(folder, "scratch"))
        probe = [sys.executable, "-IS", "-c", _PROBE, str(listener.getsockname()[1])]
        command = sandboxed(probe, {}, scratch=scratch, spool=scratch, temporary=folder)
        ended = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS
        )
        return ended.returncode == 0 and os.path.exists(os.path.join(scratch, "allowed"))
    return False
