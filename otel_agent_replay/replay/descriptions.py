"""Names effects in the sentences of a divergence."""

import shlex

from ..model.effect import Effect


def tool_advice(name: str) -> str:
    return f"Give its result with --stub-tool {name}=JSON, or let it run for real with --allow-tool {name}."


def described(effect: Effect) -> str:
    match effect.kind:
        case "model":
            return f"a call to {effect.name}"
        case "tool":
            return f"the tool {effect.name}"
        case "http":
            return f"the request {effect.name}"
        case "process":
            command = effect.request.get("command", [])
            return f"the command `{(' '.join if effect.request.get('shell') else shlex.join)(command)[:200]}`"
        case "connection":
            return f"a connection through {effect.name}"
        case "mcp":
            return f"the MCP request {effect.name}"
    return f"the {effect.kind} {effect.name}".strip()
