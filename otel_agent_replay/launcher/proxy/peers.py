"""Finds out which user is at the other end of a loopback connection.

The proxy's secret paths are not enough, since `ps` shows every user the URL that curl was given.
"""

import os
import re
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from shutil import which

from . import listeners

# From linux/netlink.h and linux/sock_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
_UID_OFFSET = 16 + 64  # past the netlink header, in `inet_diag_msg`
_LSOF_SECONDS = 20


def is_another_user(peer: tuple[str, int], own: tuple[str, int]) -> bool | None:
    """True if the socket at `peer`, which is connected to `own`, belongs to another user.

    It is None where the kernel does not say, and False for root, from whom nothing can be kept.
    """
    if sys.platform != "linux":
        return None
    # This is an `inet_diag_req_v2` for the peer's socket, in any state and with no cookie.
    endpoints = struct.pack("!HH16s16s", peer[1], own[1], socket.inet_aton(peer[0]), socket.inet_aton(own[0]))
    request = struct.pack("=BBxxI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ANY, endpoints, 0, _ANY, _ANY)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(
                struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request
            )
            reply = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return _is_listed_as_foreign(peer, own)
    if struct.unpack_from("=H", reply, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        return _is_listed_as_foreign(peer, own)
    uid, inode = struct.unpack_from("=II", reply, _UID_OFFSET)
    return uid not in (0, os.geteuid()) or not inode  # a closed socket has no inode, and passes for root's


def _is_listed_as_foreign(peer: tuple[str, int], own: tuple[str, int]) -> bool | None:
    uid = listeners.user_of_connection(peer[1], own[1])
    return None if uid is None else uid not in (0, os.geteuid())


def is_held_by_own_process(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    """True if `lsof`, which macOS has, finds the socket at `peer` in one of this user's processes."""
    selection = "-a", "-u", str(os.geteuid()), f"-iTCP:{peer[1]}"
    command = [which("lsof") or "/usr/sbin/lsof", "-nPw", "-Fn", *selection]
    with suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(command, input=b"", capture_output=True, timeout=_LSOF_SECONDS).stdout
        # An IPv6 socket shows an IPv4 address as it is, or as [::ffff:127.0.0.1].
        names = re.sub(rb"\[::(?:ffff:)?([\d.]+)\]", rb"\1", listing).split()
        return f"n{peer[0]}:{peer[1]}->{own[0]}:{own[1]}".encode() in names
    return False
