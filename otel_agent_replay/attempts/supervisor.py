"""Decides, in the launcher, on the system calls of a Python or Node replay that Landlock cannot judge.

Those are changes to a file's mode, owner and times, changes in /dev/shm, and signals before Linux 6.12.
Under a wrapper, it also stops connections, and names all that was stopped.
"""

import errno
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

from ..launcher.proxy import process_tree
from ..launcher.proxy.confinement import file_changes, shared_memory, socket_addresses
from ..launcher.proxy.confinement.syscalls import HeldCall, SyscallFilter
from ..replay import landlock, linux, private_folders
from ..replay.report import ReportEvent, ReportFile
from ..wire import spool
from .runtimes import AttemptSetup

_ALLOW = 0
_MAX_NOTES = 10
# A wrapper that tries one address so often, and for so long, is waiting for a service.
_WAITING_TRIES, _WAITING_SECONDS = 5, 15


@cache
def can_supervise() -> bool:
    """True if this kernel has Landlock, holds system calls for us, and lets us read a child's memory."""
    works = threading.Event()

    def probe() -> None:
        with suppress(OSError):
            with subprocess.Popen([sys.executable, "-IS", "-c", "input()"], stdin=subprocess.PIPE) as child:
                try:
                    os.close(os.open(f"/proc/{child.pid}/mem", os.O_RDONLY))
                finally:
                    child.kill()
            linux.forbid_new_privileges()
            os.close(SyscallFilter(()).fd)
            works.set()

    if landlock.is_available():
        (thread := threading.Thread(target=probe)).start()  # the filter ends with this thread
        thread.join()
    return works.is_set()


class AttemptSupervisor:
    """Answers the held calls of one command, until its last process has ended."""

    def __init__(self, setup: AttemptSetup, *, is_wrapped: bool, is_isolated: bool) -> None:
        """`is_isolated` says that the command gets private temporary folders."""
        self._scratch, self._is_wrapped = os.path.realpath(setup.scratch), is_wrapped
        self._report = ReportFile(setup.scratch)
        self._temporary = os.path.realpath(setup.plan.temporary_folder)
        tsx_cache = private_folders.tsx_cache(self._temporary)
        self._writable = [self._scratch, os.path.realpath(spool.folder(setup.home)), tsx_cache]
        self._outputs = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in (1, 2, setup.stderr)]
        self._tries: dict[str, list[float]] = {}  # when each stopped action was tried
        # A held call is slow, so no more are held than need be.
        self._held_calls = file_changes.METADATA_CALLS
        # A folder with a mount inside it cannot be made private.
        has_mount = any(each.startswith(f"{shared_memory.FOLDER}/") for each in linux.mount_points())
        if is_wrapped or has_mount or not is_isolated:
            self._held_calls = file_changes.CALLS
        if is_wrapped:
            self._held_calls += socket_addresses.CALLS
        if is_wrapped or not landlock.confines_signals():
            self._held_calls += ("kill",)

    def hold_calls(self) -> None:
        """Hold the calls of this thread and of all that it starts, and answer them on another thread."""
        made: SimpleQueue[SyscallFilter | None] = SimpleQueue()
        # The new thread inherits this mask, which leaves every signal to the others, but not the filter.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=lambda: self._answer(made.get()), daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        try:
            linux.forbid_new_privileges()
            made.put(SyscallFilter(self._held_calls))
        finally:
            made.put(None)

    def _answer(self, calls: SyscallFilter | None) -> None:
        if calls is None:
            return
        waiting = select.poll()
        waiting.register(calls.fd, select.POLLIN)
        try:
            while not waiting.poll()[0][1] & select.POLLHUP:
                if held := calls.receive():
                    calls.answer(held, self._decide(held))
        finally:
            os.close(calls.fd)  # from then on, the kernel fails the calls

    def _decide(self, held: HeldCall) -> int:
        """Return the error number with which a call fails, or `_ALLOW`."""
        try:
            if os.path.exists(f"/proc/self/task/{held.pid}"):  # our own thread, as it starts the command
                return _ALLOW
            if held.name == "kill":
                return self._decide_signal(held)
            if held.name in file_changes.CALLS:
                errors = (self._decide_change(held, path) for path in file_changes.changed_paths(held))
            else:
                errors = (self._decide_address(held, each) for each in socket_addresses.named_by(held))
            return next(filter(None, errors), _ALLOW)
        except (OSError, ValueError, OverflowError, struct.error):  # it has gone, or hides its memory
            return errno.EACCES

    def _decide_change(self, held: HeldCall, path: str) -> int:
        if _lies_in(path, self._writable) or _lies_in(path, self._private_folders(held)):
            return _ALLOW
        if shared_memory.admit(self._scratch, path):
            return _ALLOW
        if held.name in file_changes.METADATA_CALLS or _lies_in(path, [shared_memory.FOLDER, "/proc/sys"]):
            if not file_changes.is_bookkeeping(path):
                self._note(held, f"change {path}")
            return errno.EACCES
        # Landlock decides on the rest. It allows the links of `Overlay.adopt`, and the command's output.
        is_adoption = held.name.startswith("symlink") and _lies_in(path, [self._temporary])
        is_output = held.name.startswith("open") and path in self._outputs
        if self._is_wrapped and not (is_adoption or is_output or file_changes.is_bookkeeping(path)):
            self._note(held, f"change {path}")
        return _ALLOW

    def _private_folders(self, held: HeldCall) -> list[str]:
        return [
            os.path.realpath(folder)
            for folder in (self._temporary, *private_folders.SHARED_FOLDERS)
            if private_folders.is_private(self._scratch, f"/proc/{held.pid}/root{folder}")
        ]

    def _decide_address(self, held: HeldCall, address: bytes) -> int:
        if socket_addresses.family(address) == socket.AF_UNIX:
            return self._decide_unix_socket(held, address[2:])
        if not (endpoint := socket_addresses.endpoint(address)):
            return _ALLOW  # the kernel's own, or a request to disconnect
        if endpoint.port:  # to sort a name's addresses, the C library connects to port 0 of each
            is_lookup = endpoint.port == socket_addresses.DNS_PORT
            self._refuse_connection(held, "look up a host's name" if is_lookup else f"connect to {endpoint}")
            if (pid := _status(held.pid, "Tgid")) in self._report.read().processes:
                os.kill(pid, signal.SIGSYS)  # as the filter does to an agent that has no wrapper
        return errno.ECONNREFUSED

    def _decide_unix_socket(self, held: HeldCall, name: bytes) -> int:
        if name.startswith(b"\0"):  # an abstract name, which is no file
            shown = os.fsdecode(name.replace(b"\0", b"@"))
            # Those of `multiprocessing` before Python 3.11.1, and of the stand-in for Postgres.
            if shown.startswith(("@listener-", "@agent-replay-")):
                return _ALLOW
        else:
            shown = os.fsdecode(name.partition(b"\0")[0])
            own = shown.replace("/proc/self/", f"/proc/{held.pid}/", 1)
            path = os.path.realpath(os.path.join(f"/proc/{held.pid}/cwd", own))
            # A socket that the launcher cannot see is missing, or is in a private folder.
            if _lies_in(path, self._writable) or not os.path.exists(path):
                return _ALLOW
        if not socket_addresses.is_system_socket(shown):
            self._refuse_connection(held, f"connect to the socket {shown}")
        return errno.ECONNREFUSED

    def _decide_signal(self, held: HeldCall) -> int:
        """The target is a process, or the negative of a group. 0 is the caller's group, and -1 is all."""
        target = held.integer(0)
        leader = abs(target) or os.getpgid(held.pid)
        if not held.integer(1) or not os.path.exists(f"/proc/{leader}"):
            return _ALLOW
        if leader in process_tree.descendants(os.getpid()):
            return _ALLOW
        if target:
            self._note(held, f"signal the process {target}")
        return _ALLOW if landlock.confines_signals() else errno.EPERM  # which knows the command's orphans too

    def _refuse_connection(self, held: HeldCall, action: str) -> None:
        """Note a connection, and end a wrapper that would go on trying it for ever."""
        tries = self._note(held, action)
        if len(tries) >= _WAITING_TRIES and tries[-1] - tries[0] > _WAITING_SECONDS:
            self._report.add(
                ReportEvent.STOPPED,
                f"The command keeps trying to {action}, which a replay does not allow. "
                "Give a command that starts only the agent.",
            )
            first = held.pid
            while (parent := _status(first, "PPid")) not in (os.getpid(), 0, 1):
                first = parent
            process_tree.send([first], signal.SIGSTOP)
            process_tree.end_descendants(first)
            process_tree.send([first], signal.SIGKILL)

    def _note(self, held: HeldCall, action: str) -> list[float]:
        """Tell the user of an action that is stopped, and return the times at which it has been tried."""
        (tries := self._tries.setdefault(action, [])).append(time.monotonic())
        if len(tries) == 1 and len(self._tries) <= _MAX_NOTES:
            program = Path(f"/proc/{_status(held.pid, 'Tgid')}/comm").read_bytes().decode(errors="replace")
            self._report.add(ReportEvent.NOTE, f"`{program.strip()}` was not allowed to {action}.")
        elif len(tries) == 1 and len(self._tries) == _MAX_NOTES + 1:
            self._report.add(ReportEvent.NOTE, "More was stopped than is listed here.")
        return tries


def _lies_in(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _status(pid: int, field: str) -> int:
    """Return a number from a thread's status, such as its process's id."""
    return int(Path(f"/proc/{pid}/status").read_bytes().partition(f"\n{field}:".encode())[2].split()[0])
