"""Renders a pytest file that checks a run's MCP servers. The trace supplies its data, and never code."""

import json
import re
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from ...model.kinds import Kind
from ...model.run import Fidelity, Run, RunSource
from ...view.text import count
from ...wire.lossy_json import json_text
from .mcp_servers import McpServerFacts, servers_of

_WIDTH = 108
_NO_SERVER_FILE = '''\
"""Written by `agent-replay export --format mcp`.

{about}

No check applies: {why}
"""

import pytest


def test_an_mcp_server():
    pytest.skip("{id} shows no MCP server to check")
'''


def render(run: Run, name: str) -> str:
    servers = servers_of(run)
    run_id = re.sub(r"\W", "_", run.id, flags=re.ASCII)
    about = f"From {run_id}, of {run.started_at:%Y-%m-%d}."
    if not servers:
        return _NO_SERVER_FILE.format(about=about, id=run_id, why=_why_no_server(run))
    ids = _variable_suffixes(servers)
    data = [
        {"id": key, "name": server.name, "address": server.address}
        | ({"optional": True} if server.optional else {})
        | {"calls": server.calls, "tools": server.tools}
        for key, server in zip(ids, servers, strict=True)
    ]
    examples = " ".join(f'MCP_SERVER_{key}="COMMAND or URL"' for key in ids)
    usage = [f"    {examples} pytest -rs THIS_FILE", "", about, *_summary(ids, servers)]
    recorded = _json_literal(json.loads(json_text(data)), 0)
    template = files(__package__).joinpath("mcp_template.py").read_text("utf-8")
    return template.replace("@USAGE@", "\n".join(usage)).replace('r"""[]"""', f'r"""{recorded}"""')


def why_inapplicable(run: Run) -> str | None:
    """Return why the run has no MCP server to check, or None if it has one."""
    return None if servers_of(run) else "No check applies: " + _why_no_server(run).replace("\n", " ")


def _why_no_server(run: Run) -> str:
    if run.source == RunSource.RECORDER:
        why = "the run neither listed nor called the tools of an MCP server."
    elif any(step.kind == Kind.TOOL for step in run.steps):
        why = "none of the run's tools has a name like mcp__SERVER__TOOL."
    else:
        why = "the trace shows no tool call."
    instead = (
        "Record the agent with `agent-replay run`, which keeps each server's schemas and calls."
        if run.fidelity == Fidelity.VIEW_ONLY
        else "For a test of the agent itself, use `--format pytest`."
    )
    return f"{why}\n{instead}"


def _variable_suffixes(servers: list[McpServerFacts]) -> list[str]:
    """Return a unique upper-case id for each server, for use in the names of environment variables."""
    ids: dict[str, None] = {}
    for number, server in enumerate(servers, 1):
        key = re.sub(r"[^A-Z0-9]+", "_", server.name[:40].upper()).strip("_") or "SERVER"
        while key in ids:
            key += f"_{number}"
        ids[key] = None
    return list(ids)


def _summary(ids: list[str], servers: list[McpServerFacts]) -> Iterator[str]:
    for key, server in zip(ids, servers, strict=True):
        counted = f"{key}: {count(len(server.tools), 'tool')}, {count(len(server.calls), 'recorded call')}."
        yield textwrap.fill(" ".join([counted, *server.notes()]), _WIDTH, subsequent_indent="    ")


def _json_literal(value: Any, depth: int) -> str:
    """Format JSON to go inside a raw triple-quoted string.

    It cannot end that string, because JSON never has three unescaped quotes in a row.
    """
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or len(flat) + 2 * depth < _WIDTH - 20 or depth > 8:
        return flat if flat.isprintable() else re.sub(r"[^ -~]", _escaped, flat)
    if isinstance(value, dict):
        brackets, items = (
            "{}",
            [f"{_json_literal(key, 0)}: {_json_literal(item, depth + 1)}" for key, item in value.items()],
        )
    else:
        brackets, items = "[]", [_json_literal(item, depth + 1) for item in value]
    margin = "\n" + "  " * depth
    return f"{brackets[0]}{margin}  " + f",{margin}  ".join(items) + margin + brackets[1]


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]
