"""The MCP servers of a recording, whose handshakes and lists of tools are no steps."""

import shlex
from contextlib import suppress
from typing import Any

from ..wire.effects import RecordedEffect
from ..wire.values import plain

_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def servers_in(effects: list[RecordedEffect], numbers: dict[str, int]) -> list[dict[str, Any]]:
    """One for each connection, as `Run.mcp_servers` has them."""
    servers: dict[str, dict[str, Any]] = {}
    latest = ""
    for recorded in effects:
        effect = recorded.effect
        if recorded.damaged or not (effect.kind == "mcp" or "mcp" in effect.request):
            continue
        if effect.kind == "mcp" and effect.name == "connect":
            latest = recorded.span.span_id  # all there is to go by, where a recording names no connection
        server = servers.setdefault(
            str(effect.details.get("connection", latest)),
            {"name": None, "address": None, "tools": [], "calls": []},
        )
        with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):  # a forged trace
            _add(server, recorded, numbers.get(recorded.span.span_id))
    return [server for server in servers.values() if server["tools"] or server["calls"]]


def _add(server: dict[str, Any], recorded: RecordedEffect, step: int | None) -> None:
    effect, outcome = recorded.effect, recorded.outcome
    result = outcome.value.get("result") if outcome and outcome.value else None
    if effect.kind == "tool":
        call: dict[str, Any] = {"step": step}
        if effect.background:  # the step is the tool that wraps it, whose arguments and result may differ
            span = recorded.span
            call |= {
                "name": effect.name,
                "input": plain(effect.request["arguments"]),
                "output": plain(result),
                "error": span.status_message or "Error" if span.status == "error" else None,
            }
        server["calls"].append(call)
    elif effect.name == "connect":
        address = plain(effect.request["params"])["server"]
        # Joined, so that redaction sees `--token` beside its value.
        server["address"] = shlex.join(address) if isinstance(address, list) else address
    elif effect.name == "tools/list":
        server["tools"] += list(plain(result)["tools"])
    elif effect.name in ("initialize", "server/discover"):
        greeting = plain(result)
        server["name"] = (greeting.get("serverInfo") or greeting["_meta"][_SERVER_INFO])["name"]
