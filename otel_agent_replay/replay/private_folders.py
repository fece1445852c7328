"""Gives an attempt temporary folders of its own, under their usual names.

On Linux, each is mounted copy-on-write in a mount namespace: all code sees the paths that were recorded, and
its changes land in the scratch folder. Where that is not allowed, the real folders are read-only, and
`Overlay.adopt` links each new temporary name into the scratch folder.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from . import linux

# These are saved before the hooks and the redirects patch them.
_stat, _access = os.stat, os.access

SHARED_FOLDERS = ("/var/tmp", "/dev/shm")
"""The temporary folders that a program may use, besides the one that `TMPDIR` names."""

# From linux/mount.h.
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000


def substitute(scratch: str) -> str:
    """Return the folder for `TMPDIR` to name where the real one cannot be made private."""
    return os.path.join(scratch, "tmp")


def tsx_cache(temporary_folder: str) -> str:
    """Return the folder in which tsx keeps compiled TypeScript. A confined replay may write there."""
    return os.path.join(temporary_folder, f"tsx-{os.geteuid()}")


def is_private(scratch: str, folder: str) -> bool:
    """True if this process sees the attempt's own copy of a temporary folder."""
    try:
        return _access(_marker(scratch, folder), os.F_OK)
    except OSError:
        return False


def make_private(
    scratch: str, temporary_folder: str, kept_real: Iterable[str], copies: Mapping[str, str]
) -> None:
    """Mount the copies for this process, which must have only one thread, and for all that it starts.

    The scratch folder and `kept_real` stay the real ones. After an `OSError`, the process is fit for nothing.
    `copies` maps other folders to the places in the scratch folder where a copy of each is wanted.
    """
    working_folder, has_own_users = os.getcwd(), linux.enter_namespaces(linux.NEW_MOUNTS)
    linux.mount("", os.sep, flags=_RECURSIVE | _SLAVE)  # so that no other process sees our mounts
    folders = _mountable({os.path.realpath(each) for each in (temporary_folder, *SHARED_FOLDERS)})
    kept = [os.path.realpath(each) for each in (scratch, *kept_real) if os.path.isdir(each)]
    handles = {path: _handle(path) for path in kept}

    def mount_copy(folder: str, target: str) -> None:
        # Each command of an attempt sees what the earlier ones wrote, but needs a work folder of its own.
        layers = f"{handles[kept[0]]}/private/{folder.encode(errors='replace').hex()[-200:]}"
        os.makedirs(upper := f"{layers}/upper", exist_ok=True)
        os.mkdir(work := f"{layers}/{os.getpid()}")
        os.chmod(upper, os.stat(folder).st_mode & 0o7777 | 0o700)
        options = f"lowerdir={_handle(folder)},upperdir={upper},workdir={work},volatile"
        linux.mount("overlay", target, "overlay", 0, options + (",userxattr" if has_own_users else ""))

    for folder in folders:
        mount_copy(folder, folder)
    for path, handle in handles.items():
        if any(_is_inside(path, folder) for folder in folders):
            linux.mount(handle, path, flags=_BIND)
    for folder, target in copies.items():
        with suppress(OSError):  # it is missing, or cannot be a layer
            os.makedirs(target, exist_ok=True)
            mount_copy(folder, target)
    os.chdir(working_folder)  # which may now be in a copy
    for folder in folders:
        os.close(os.open(_marker(scratch, folder), os.O_WRONLY | os.O_CREAT, 0o600))


def _marker(scratch: str, folder: str) -> str:
    return f"{scratch}/private/device-{_stat(folder).st_dev}"


def _mountable(folders: set[str]) -> list[str]:
    """Leave out each folder that lies in another, or that has a mount inside it, which a copy would hide."""
    mounts = linux.mount_points()
    usable = [
        folder
        for folder in folders
        if os.path.isdir(folder) and not any(_is_inside(mount, folder) for mount in mounts)
    ]
    return [folder for folder in usable if not any(_is_inside(folder, other) for other in usable)]


def _is_inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _handle(folder: str) -> str:
    """Return a name for a folder that no later mount hides, and that has no comma to confuse the options."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"
