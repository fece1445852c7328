"""Who is at the other end of a loopback connection. `ps` shows anyone the URL that curl was given."""

import os
import socket
import struct
import sys

_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
_UID_AT = 16 + 64  # past the netlink header, in `inet_diag_msg`


def is_stranger(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    """False where the system cannot say, and for root, from whom nothing can be kept."""
    if sys.platform != "linux":
        return False
    ends = struct.pack("!HH16s16s", peer[1], own[1], socket.inet_aton(peer[0]), socket.inet_aton(own[0]))
    question = struct.pack("=BBxxI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
            kernel.send(struct.pack("=IHHII", 16 + len(question), _BY_FAMILY, _REQUEST, 0, 0) + question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return False
    if struct.unpack_from("=H", answer, 4)[0] != _BY_FAMILY:
        return False
    uid, inode = struct.unpack_from("=II", answer, _UID_AT)
    return uid not in (0, os.geteuid()) or not inode  # a closed socket has no inode, and passes for root's
