"""`agent-replay mcp`: serves the tools for coding agents on stdin and stdout."""

import argparse
import math
import sys

from ...config import limits
from ...errors import AgentReplayError
from . import replay_flags

_EPILOG = """\
A coding agent starts this command. It can then list, read, query, replay and verify runs, but cannot accept
an outcome or go live. To replay runs from a collector or a file, it needs your COMMAND.

Examples:
  claude mcp add agent-replay -- agent-replay mcp
  codex mcp add agent-replay -- agent-replay mcp -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay mcp [options] [-- COMMAND...]", _EPILOG
    parser.add_argument(
        "--timeout",
        type=float,
        default=limits.MCP_CALL_SECONDS,
        metavar="SECONDS",
        help="stop a tool call that takes longer (default: %(default)s)",
    )
    replay_flags.add_arguments(parser, with_earlier=False)


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.timeout < math.inf:
        raise AgentReplayError("--timeout must be a number of seconds, above 0.")
    _require_sdk()
    from ...mcp.server import serve
    from ...mcp.tools import ServerOptions

    if sys.stdin.isatty():
        print("agent-replay: waiting for an MCP client on stdin. --help shows the set-up.", file=sys.stderr)
    serve(ServerOptions(arguments.after_dashes, arguments.timeout, arguments.unconfined))
    return 0


def _require_sdk() -> None:
    """Refuse version 1 of the SDK, which our dependencies allow so as not to upgrade an agent's own copy."""
    from importlib.metadata import version

    if (installed := version("mcp")).startswith("1."):
        raise AgentReplayError(
            f"`agent-replay mcp` needs version 2 of the `mcp` package, and this environment has {installed}. "
            "Upgrade it, or if your agent needs that version, install otel-agent-replay apart from the "
            "agent, with `pipx install` or `uv tool install`."
        )
