"""Limits the rights of a confined command. Each function raises `OSError` if it fails."""

from collections.abc import Iterable
from contextlib import suppress

from ....replay.landlock import Scope, restrict_writes
from ....replay.linux import call, forbid_new_privileges

# From linux/prctl.h and linux/capability.h.
_PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER = 24, 36
_KEPT_CAPABILITIES = (*range(8), 10)  # over files and user ids, and for low ports

# What any program expects to write to.
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")]


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that a daemon stays under this process."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def drop_privileges() -> None:
    """Keep this thread's children from gaining rights, and from root's over mounts, networks and devices."""
    forbid_new_privileges()
    for capability in range(64):
        if capability not in _KEPT_CAPABILITIES:
            with suppress(OSError):  # it does not exist, or this user never had it
                call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def landlock(folders: Iterable[str]) -> None:
    """Let this thread and its children write only under `folders`, and signal only each other."""
    restrict_writes([*folders, *_DEVICES], Scope.ABSTRACT_SOCKETS | Scope.SIGNALS)
