"""Hooks for uvloop, which opens connections and starts processes in C, where they cannot be recorded.

Its tasks are hooked in `lanes`, and its servers in `servers.others`, beside those of asyncio's own loop.
"""

from typing import Any

from ..unrecorded_calls import refuse_in_replay

_LOOP_METHODS = (
    *("create_connection", "create_unix_connection", "create_datagram_endpoint", "sock_connect"),
    *("subprocess_exec", "subprocess_shell"),
)


def install(uvloop: Any) -> None:
    for method in _LOOP_METHODS:
        refuse_in_replay(getattr(uvloop, "Loop", None), method, f"uvloop.Loop.{method}")
