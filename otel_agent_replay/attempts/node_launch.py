"""What the launcher adds to a replay for Node: the helpers that answer it, and the kernel's backstops."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import config
from ..replay import landlock, seccomp
from ..replay.node.channel import DOOR, FOLDER
from ..replay.overlay import Overlay
from ..replay.plan import Plan
from ..wire import handover, spool

# Else npm would look for its own updates, and write logs.
_QUIET_NPM = {"update_notifier": "false", "offline": "true", "logs_max": "0", "audit": "false"}
_NODE = """#!/bin/sh
options={options}
case "$NODE_OPTIONS" in *"$options"*) ;; *) export NODE_OPTIONS="$options $NODE_OPTIONS" ;; esac
exec {node} "$@"
"""


class NodeLaunch:
    def __init__(self, plan: Plan, scratch: str) -> None:
        self._plan, self._scratch, self._folder = plan, scratch, os.path.join(scratch, FOLDER)
        self._overlay = Overlay(scratch, spool.folder(config.home()), plan.temporary_folder)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """When it ends, every helper has written its part of the replay's recording."""
        os.mkdir(self._folder)
        os.mkfifo(door := os.path.join(self._folder, DOOR), 0o600)
        self._supply()
        inside = os.open(door, os.O_RDONLY | os.O_NONBLOCK)
        with open(door, "wb") as held:
            os.set_blocking(inside, True)
            with open(inside, "rb") as stdin:
                porter = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "otel_agent_replay.replay.node.helper_server",
                        self._scratch,
                    ],
                    stdin=stdin,
                    stdout=subprocess.DEVNULL,
                    env=os.environ | {handover.VARIABLE: ""},
                    process_group=0,  # out of the keyboard's reach
                )
            try:
                yield
            finally:
                held.close()
                porter.wait()

    def environment(self, hooked: dict[str, str]) -> dict[str, str]:
        """A script that sets NODE_OPTIONS loses the hooks, so the `node` that it finds puts them back."""
        npm = {f"npm_config_{name}": value for name, value in _QUIET_NPM.items()}
        npm["npm_config_cache"] = os.path.join(self._folder, "npm")
        if (node := shutil.which("node")) is None:
            return hooked | npm
        os.makedirs(folder := os.path.join(self._folder, "bin"), exist_ok=True)
        with open(os.path.join(folder, "node"), "w", encoding="utf-8", opener=_executable) as script:
            script.write(_NODE.format(options=shlex.quote(hooked["NODE_OPTIONS"]), node=shlex.quote(node)))
        return hooked | npm | {"PATH": os.pathsep.join([folder, hooked.get("PATH", "")])}

    def shut_in(self) -> None:
        """For the calling thread and all that it starts. The backstops cannot be lifted for one tool."""
        if not (self._plan.policy and self._plan.policy.allowed):
            seccomp.trap_internet_connections()
            landlock.allow_writes_only_in(self._overlay.real_folders)

    def _supply(self) -> None:
        """Puts other source in the overlay, and lists it for the module loaders."""
        overlay, places = self._overlay, dict[str, str | None]()
        for path, content in self._plan.policy.supplied.items() if self._plan.policy else ():
            full = overlay.resolve(path)
            if content is None:
                places[full] = None
                with suppress(OSError):
                    overlay.remove(full, folder=False)
            else:
                overlay.make_folders(os.path.dirname(full))
                places[full] = place = overlay.writable(full, keep=False)
                with open(place, "wb") as file:
                    file.write(content)
        if places:
            with open(os.path.join(self._folder, "supplied"), "w", encoding="utf-8") as listed:
                json.dump(places, listed)


def _executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)
