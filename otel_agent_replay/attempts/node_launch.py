"""What a replay adds for Node: the Python helpers that answer it, and the kernel's limits on it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ..replay import landlock, private_folders, seccomp
from ..replay.native_code import Marker
from ..replay.node.channel import ANNOUNCE_PIPE, FOLDER
from ..replay.overlay import Overlay
from ..replay.plan import Plan
from ..wire import handover, spool

# Without these settings, npm would look for its own updates and write logs.
_QUIET_NPM = {"update_notifier": "false", "offline": "true", "logs_max": "0", "audit": "false"}
_NODE_WRAPPER = """#!/bin/sh
options={options}
case "$NODE_OPTIONS" in *"$options"*) ;; *) export NODE_OPTIONS="$options $NODE_OPTIONS" ;; esac
exec {node} "$@"
"""


class NodeLaunch:
    """Prepares the scratch folder of one attempt for Node processes."""

    def __init__(self, plan: Plan, scratch: str, home: str) -> None:
        self._plan, self._scratch, self._folder = plan, scratch, os.path.join(scratch, FOLDER)
        self._overlay = Overlay(scratch, spool.folder(home), plan.temporary_folder)

    @contextmanager
    def serving(self, project_folder: str, environment: Mapping[str, str], stderr: int) -> Iterator[None]:
        """Run the server that starts a helper for each Node process.

        When the block ends, every helper has written its part of the attempt's recording.
        """
        os.mkdir(self._folder)
        os.mkfifo(fifo := os.path.join(self._folder, ANNOUNCE_PIPE), 0o600)
        self._supply_source()
        # Opening one end of a FIFO blocks until the other is open, unless it is a non-blocking read.
        read_end = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
        with open(fifo, "wb") as write_end:  # the server runs until this is closed
            os.set_blocking(read_end, True)
            module = "otel_agent_replay.replay.node.helper_server"
            with open(read_end, "rb") as stdin:
                server = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, self._scratch],
                    cwd=project_folder,
                    stdin=stdin,
                    stdout=subprocess.DEVNULL,
                    stderr=None if stderr == 2 else stderr,
                    env={**environment, handover.VARIABLE: ""},
                    process_group=0,  # so that Ctrl-C does not reach it
                )
            try:
                yield
            finally:
                write_end.close()
                server.wait()

    def environment(self, hooked: dict[str, str]) -> dict[str, str]:
        """Return `hooked` with npm kept offline, and with a wrapper for `node` first on the PATH.

        A script that sets NODE_OPTIONS would lose the hooks, so the wrapper puts them back.
        """
        npm = {f"npm_config_{name}": value for name, value in _QUIET_NPM.items()}
        npm["npm_config_cache"] = os.path.join(self._folder, "npm")
        if (node := shutil.which("node", path=hooked.get("PATH"))) is None:
            return hooked | npm
        os.makedirs(folder := os.path.join(self._folder, "bin"), exist_ok=True)
        wrapper = _NODE_WRAPPER.format(options=shlex.quote(hooked["NODE_OPTIONS"]), node=shlex.quote(node))
        with open(os.path.join(folder, "node"), "w", encoding="utf-8", opener=_open_executable) as script:
            script.write(wrapper)
        return hooked | npm | {"PATH": os.pathsep.join([folder, hooked.get("PATH", "")])}

    def confine(self) -> None:
        """Have the kernel keep this thread, and all it starts, from the network and the user's files."""
        if self._plan.lets_tools_run:
            return
        temporary_folder = self._overlay.temporary_folder
        tsx_cache = private_folders.tsx_cache(temporary_folder)
        with suppress(OSError):
            os.mkdir(tsx_cache, 0o700)  # Landlock can allow only a folder that exists
        # Under a wrapper, the launcher stops each connection itself, so that it can say whose it was.
        holds_sockets = Marker.WRAPPED.is_in(self._scratch) or seccomp.trap_internet_connections()
        folders = [*self._overlay.real_folders, tsx_cache]
        holds_files = landlock.allow_writes_only_in(folders, links_in=[temporary_folder])
        if holds_sockets and holds_files and Marker.SUPERVISED.is_in(self._scratch):
            Marker.HELD.write(self._scratch)

    def _supply_source(self) -> None:
        """Put the patched or old source files in the overlay, and list them for Node's module loaders."""
        overlay = self._overlay
        copies: dict[str, str | None] = {}  # for each file, its copy in the overlay, or None if it is deleted
        for path, content in self._plan.policy.supplied.items() if self._plan.policy else ():
            resolved = overlay.resolve(path)
            if content is None:
                copies[resolved] = None
                with suppress(OSError):
                    overlay.remove(resolved, folder=False)
            else:
                overlay.make_folders(os.path.dirname(resolved))
                copies[resolved] = copy = overlay.writable(resolved, keep=False)
                with open(copy, "wb") as file:
                    file.write(content)
        if copies:
            with open(os.path.join(self._folder, "supplied"), "w", encoding="utf-8") as listing:
                json.dump(copies, listing)


def _open_executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)
