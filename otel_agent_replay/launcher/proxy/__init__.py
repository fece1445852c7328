"""`run --proxy`: records and replays the model calls and plain HTTP of a program that has no hooks.

The launcher starts a host process. That holds the session, serves HTTP on loopback, and runs the command
with its base URL and proxy variables pointed at that server. In a replay, it also confines the command.
"""

import json
import os
import sys
from functools import cache

from ...wire.handover import Handover
from ..child import cannot_run

LANGUAGE = "proxy"  # the name of the interpreter span in such a recording
_CODE = "bash c cc cjs cpp cs dart ex exs go h jar java js kt lua mjs php pl py rb rs scala sh swift ts zig"
CODE_SUFFIXES = tuple(f".{suffix}" for suffix in _CODE.split())
PROXIED_GAP = (
    "Only this agent's model calls and plain HTTP were recorded, through the proxy. A replay runs its tools "
    "again on today's files. On Linux their changes are thrown away, and any other connection stops it."
)
# What older recordings hold in its place, which is not true of a confined replay.
OUTDATED_GAP = (
    "Only this agent's model calls were recorded, through the proxy. In a replay its tools and all its "
    "other effects run for real: files, child processes, and requests to any other address."
)
NO_CALL_GAP = (
    "The command made no call through the proxy, so there is nothing to replay. It has to take its model's "
    "address from a variable such as OPENAI_BASE_URL. AGENT_REPLAY_PROXY_VARIABLES can name another."
)


def name_of(command: list[str]) -> str:
    """Return the agent's name: `OTEL_SERVICE_NAME`, or else the script or program that it runs."""
    script = next((word for word in command[:3] if word.endswith(CODE_SUFFIXES)), command[0])
    return os.environ.get("OTEL_SERVICE_NAME") or os.path.splitext(os.path.basename(script))[0]


@cache
def can_confine() -> bool:
    """True if a replay's command can be confined on this machine. A process of its own tries that."""
    import subprocess

    probe = [sys.executable, "-P", "-m", f"{__name__}.confinement.sandbox"]
    return sys.platform == "linux" and not subprocess.run(probe, input=b"", capture_output=True).returncode


def host_command(command: list[str], handover: Handover, *, confined: bool = False) -> list[str]:
    """Return the command that runs `command` under the host process.

    The handover is passed as an argument, since the agent inherits the environment.
    """
    from shutil import which

    if which(command[0]) is None:
        raise cannot_run(command[0], "no such program")
    settings = json.dumps({"handover": handover._asdict(), "confined": confined})
    return [sys.executable, "-P", "-m", f"{__name__}.host", settings, *command]
