"""`run --proxy`: records and replays the model calls of a program that has no hooks.

The launcher starts a host process, which holds the session, serves loopback and starts the command.
"""

import json
import os
import sys

from ...wire.handover import Handover
from ..child import cannot_run

LANGUAGE = "proxy"
_CODE = "bash c cc cjs cpp cs dart ex exs go h jar java js kt lua mjs php pl py rb rs scala sh swift ts zig"
ENDINGS = tuple(f".{ending}" for ending in _CODE.split())
FOR_REAL = (
    "Only this agent's model calls were recorded, through the proxy. In a replay its tools and all its "
    "other effects run for real: files, child processes, and requests to any other address."
)
NO_CALL = (
    "The command made no call through the proxy, so there is nothing to replay. It has to take its model's "
    "address from a variable such as OPENAI_BASE_URL. AGENT_REPLAY_PROXY_VARIABLES can name another."
)


def name_of(command: list[str]) -> str:
    """`OTEL_SERVICE_NAME`, or else the script or program that a command runs."""
    script = next((word for word in command[:3] if word.endswith(ENDINGS)), command[0])
    return os.environ.get("OTEL_SERVICE_NAME") or os.path.splitext(os.path.basename(script))[0]


def hosting(command: list[str], handover: Handover) -> list[str]:
    """The command that starts the host. The handover stays out of the environment, which is the agent's."""
    from shutil import which

    if which(command[0]) is None:
        raise cannot_run(command[0], "no such program")
    return [sys.executable, "-P", "-m", f"{__name__}.host", json.dumps(handover._asdict()), *command]
