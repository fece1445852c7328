"""Hooks for the functions of `os` that reach a followed socket by its descriptor."""

import os
import socket
from collections.abc import Callable
from functools import wraps
from types import BuiltinFunctionType
from typing import Any

from .. import callers, patches
from ..builtin_hooks import BuiltinHook
from . import blocking
from .wires import LiveWire

# Bytes can pass through these, or through what they return, unseen. Each takes the descriptor first.
_BYPASSES = ("dup", "dup2", "fdopen", "readv", "writev", "sendfile")


def _read(sock: Any, wire: Any, real: Callable[[], Any], fd: int, size: int) -> Any:
    return blocking.read(sock, wire, real, size, 0 if os.get_blocking(fd) else socket.MSG_DONTWAIT)


def _write(sock: Any, wire: Any, real: Callable[[], Any], fd: int, data: Any) -> Any:
    return blocking.write(sock, wire, real, data)


def _hook(name: str, follow: Callable[..., Any] | None = None) -> None:
    original = getattr(os, name)

    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            if not (args and type(args[0]) is int and (found := blocking.find(args[0]))):
                return original(*args, **kwargs)
            sock, wire = found
            if follow and len(args) == 2 and getattr(sock, "_sslobj", None) is None:
                return follow(sock, wire, lambda: original(*args, **kwargs), *args)
            if callers.module_of(callers.caller()).startswith("gevent."):
                pass  # this is its sockets' `dup`, which is followed
            elif isinstance(wire, LiveWire):
                wire.connected(sock)
                wire.connection.lose(f"was used through os.{name}")
            else:
                wire.connection.bypass()
            return original(*args, **kwargs)
        except BaseException as error:
            patches.hide_our_frames(error)
            raise

    is_builtin = isinstance(original, BuiltinFunctionType)
    replacement = BuiltinHook.of(original, hook) if is_builtin else wraps(original)(hook)
    patches.replaced[id(original)] = replacement
    setattr(os, name, replacement)


def install() -> None:
    _hook("read", _read)
    _hook("write", _write)
    for name in _BYPASSES:
        _hook(name)
