"""Chooses how to confine a command on this machine, and starts it so.

As a program, it exits 0 if a command could be confined here.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ....hooks.containment import FaultHandler, contained
from ...child import cannot_run
from ...signals import Child
from . import file_changes, kernel, namespaces, shared_memory, supervisor
from .project_copy import copy_project
from .supervisor import BlockReport, Supervisor
from .syscalls import SyscallFilter

_SHARED_FOLDERS = ("/tmp", "/var/tmp")
# Where build tools keep what they must write. With the first, Go and most others need no variable of theirs.
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "GOCACHE", "GOTMPDIR", "npm_config_cache", "CCACHE_DIR", "DENO_DIR")


class Sandbox:
    """Confines a command with Landlock and seccomp, which need no privilege. It works in a copy."""

    _held_calls: tuple[str, ...] = (*supervisor.CALLS, *file_changes.CALLS)

    def __init__(self, project: str, scratch: str) -> None:
        self.project = os.path.realpath(project)  # as the command sees it
        self._scratch = os.path.realpath(scratch)
        self._own_folder = os.path.join(self._scratch, "sandbox")
        self._folder = os.getcwd()
        self._variables: dict[str, str] = {}
        self._writable = [self._own_folder]
        os.makedirs(self._own_folder, exist_ok=True)

    def _enter(self) -> None:
        """Do what applies to this whole process, while it has only one thread."""

    def _prepare_files(self) -> None:
        mirror = os.path.join(self._own_folder, "files")
        if Path(self._folder).is_relative_to(self.project):
            self._variables["PWD"] = self._folder = mirror + self._folder
        self.project = copy_project(self.project, mirror)
        redirected = [name for name in _CACHE_VARIABLES if name in os.environ]
        if Path(temporary := os.path.realpath(os.environ.get("TMPDIR", "/"))).is_relative_to(self._scratch):
            self._writable.append(temporary)
        else:
            redirected.append("TMPDIR")
        for name in {_CACHE_VARIABLES[0], *redirected}:
            self._variables[name] = os.path.join(self._own_folder, name.lower())
            os.mkdir(self._variables[name])

    def _restrict_files(self) -> None:
        kernel.drop_privileges()
        kernel.landlock([*self._writable, shared_memory.FOLDER])

    def _restrict_thread(self) -> SyscallFilter:
        """Restrict this thread for good. The processes that it starts inherit that."""
        self._restrict_files()
        return SyscallFilter(self._held_calls)

    def works(self) -> bool:
        """Try it in a child process, since a kernel can allow the first step and deny a later one."""
        hold, release = os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(release)
                os.read(hold, 1)
                self._enter()
                self._restrict_thread()
                os._exit(0)
            finally:
                os._exit(1)
        can_read_memory = False
        with suppress(OSError), open(f"/proc/{pid}/mem", "rb"):  # as the supervisor will
            can_read_memory = True
        os.close(hold)
        os.close(release)
        return not os.waitpid(pid, 0)[1] and can_read_memory

    def set_up(self) -> None:
        """Prepare this process, which must have only one thread so far."""
        self._enter()
        self._prepare_files()
        kernel.adopt_orphans()

    def supervise(self, report: BlockReport, faults: FaultHandler, proxy_port: int) -> None:
        """Start a restricted thread for `spawn`, and a free one that answers the calls that are held."""

        def answer_calls() -> None:
            with contained(faults, "confining the agent"):
                self._supervisor.run()

        # Both threads inherit this mask, which leaves every signal to the main thread.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._restricted = ThreadPoolExecutor(1)
            calls = self._restricted.submit(self._restrict_thread).result()
            self._supervisor = Supervisor(calls, report, proxy_port, self._writable, self._scratch)
            threading.Thread(target=answer_calls, daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def spawn(self, command: list[str], environment: dict[str, str], mask: Iterable[int]) -> Child:
        """Start the command with a signal mask. The caller waits for it."""

        def start() -> int:
            blocked = signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            try:
                variables = environment | self._variables
                process = subprocess.Popen(command, env=variables, cwd=self._folder, close_fds=False)
            except (OSError, ValueError) as error:
                raise cannot_run(command[0], getattr(error, "strerror", None) or str(error)) from None
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            process.returncode = 0  # or `Popen` would try to reap it too
            return process.pid

        self._supervisor.agent_pid = self._restricted.submit(start).result()
        return Child(self._supervisor.agent_pid, command)


class NamespaceSandbox(Sandbox):
    """Adds namespaces, in which the command can write to its files where they are, with no lasting effect.

    The proxy shares the private network, so the command's own servers are in its reach.
    """

    _held_calls = supervisor.CALLS

    def _enter(self) -> None:
        self._is_unprivileged = namespaces.enter_private_network()

    def _prepare_files(self) -> None:
        """Do nothing, since the overlays belong to the restricted thread."""

    def _restrict_files(self) -> None:
        # Variables name the home folder, and the caches of build tools.
        named = [value for value in os.environ.values() if value.startswith("/")]
        wanted = [self.project, self._folder, *_SHARED_FOLDERS, *named]
        overlaid = namespaces.overlay_files(wanted, self._own_folder, is_unprivileged=self._is_unprivileged)
        if os.statvfs(self.project).f_flag & os.ST_RDONLY:
            raise OSError(f"No overlay can be mounted on {self.project}")
        kernel.drop_privileges()
        with suppress(OSError):  # it only adds devices and named pipes, which a read-only mount leaves open
            kernel.landlock(overlaid)


def choose_sandbox(project: str, scratch: str) -> Sandbox | None:
    """Return the best sandbox that works here, if any. This process must have only one thread."""
    sandboxes = NamespaceSandbox(project, scratch), Sandbox(project, scratch)
    return next((each for each in sandboxes if each.works()), None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not any(kind(folder, folder).works() for kind in (Sandbox, NamespaceSandbox)))
