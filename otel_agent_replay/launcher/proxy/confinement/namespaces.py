"""A network with only loopback in it, and a view of the files in which every change is thrown away."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ....replay import linux

# From linux/mount.h, linux/fcntl.h, linux/sockios.h and linux/if.h.
_MOUNT_SETATTR, _READ_ONLY, _PRIVATE = 442, 1, 1 << 18
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def enter_private_network() -> bool:
    """Move this process into a new network, and return True if that took a user namespace."""
    is_unprivileged = linux.enter_namespaces(linux.NEW_NETWORK | linux.NEW_IPC)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return is_unprivileged


def overlay_files(wanted: Iterable[str], layers: str, *, is_unprivileged: bool) -> list[str]:
    """Make every file read-only for this thread, and then put an overlay on each folder that can take one.

    Return those folders. `wanted` are the ones that matter most. The changes are kept in memory, in a file
    system that is mounted at the empty folder `layers`.
    """
    folders = _folders_to_overlay(wanted, is_unprivileged=is_unprivileged)
    linux.call("unshare", linux.NEW_MOUNTS)
    attributes = struct.pack("QQQQ", _READ_ONLY, 0, _PRIVATE, 0)
    linux.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, b"/", _AT_RECURSIVE, attributes, len(attributes))
    linux.mount("tmpfs", layers, "tmpfs", options="mode=700")
    # An overlay hides the folders below it, so all are opened before the first is mounted.
    opened = {path: os.open(path, os.O_PATH) for path in (layers, *folders)}
    overlaid, option = [], "userxattr" if is_unprivileged else "redirect_dir=on"
    for number, folder in enumerate(folders):
        lower, layer = f"/proc/self/fd/{opened[folder]}", f"/proc/self/fd/{opened[layers]}/{number}"
        with suppress(OSError):  # its file system cannot be a layer, so it stays read-only
            os.makedirs(f"{layer}/work")
            os.mkdir(f"{layer}/upper")
            status = os.stat(lower)
            os.chmod(f"{layer}/upper", status.st_mode)
            if not is_unprivileged:
                os.chown(f"{layer}/upper", status.st_uid, status.st_gid)
            options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,{option}"
            linux.mount("overlay", folder, "overlay", options=options)
            overlaid.append(folder)
    for fd in opened.values():
        os.close(fd)
    return overlaid


def _folders_to_overlay(wanted: Iterable[str], *, is_unprivileged: bool) -> list[str]:
    """Return the folders that get an overlay, with parents first."""
    # A layer cannot have a mount below it, so a folder with one gives way to its subfolders.
    above_mounts = {str(parent) for mount in linux.mount_points() for parent in Path(mount).parents}
    whole, pending = {"/dev/shm"}, ["/"]
    for folder in pending:
        if folder not in above_mounts:
            whole.add(folder)
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            subfolders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
            pending += [path for path in subfolders if path not in _KERNEL_FOLDERS]
    chosen = set(filter(os.path.isdir, whole))
    if is_unprivileged:
        for path in sorted(set(map(os.path.realpath, wanted)) - above_mounts):
            is_ours = os.path.isdir(path) and os.access(path, os.W_OK)
            if is_ours and not path.startswith(_KERNEL_FOLDERS) and _needs_own_overlay(Path(path), chosen):
                chosen.add(path)
    return sorted(chosen)


def _needs_own_overlay(folder: Path, chosen: set[str]) -> bool:
    """True if no overlay above `folder` could take a write to it.

    A write copies every folder on its way into the upper layer. In a user namespace, that fails for a
    folder of another user or group.
    """
    for each in folder, *folder.parents:
        if str(each) in chosen:
            return False
        status = each.stat()
        if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
            return True
    return True
