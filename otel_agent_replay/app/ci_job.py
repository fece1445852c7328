"""What the GitHub action and the GitLab template run. Their inputs arrive as text, which no shell reads."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile

from ..errors import AgentReplayError
from ..launcher.child import run_child

_OURS = [sys.executable, "-P", "-m", "otel_agent_replay"]


def verify(runs: list[str], command: list[str], options: list[str], into: str) -> int:
    reports = ["--junit", os.path.join(into, "junit.xml"), "--summary", os.path.join(into, "summary.md")]
    return run_child([*_OURS, "verify", *runs, *reports, *options, "--", *command], dict(os.environ)).code


def capture(command: list[str], options: list[str], into: str) -> int:
    """A store of its own holds this job's runs and no others."""
    with tempfile.TemporaryDirectory(prefix="agent-replay-", ignore_cleanup_errors=True) as home:
        shared = {f"AGENT_REPLAY_{name}" for name in ("SERVER", "STORE", "CATALOG")}
        environment = os.environ | dict.fromkeys(shared, "")  # empty, so the config file gives none
        environment["AGENT_REPLAY_HOME"] = home
        code = run_child([*_OURS, "run", "--capture", *options, "--", *command], environment).code
        listing = [*_OURS, "ls", "--failed", "--json"]
        listed = subprocess.run(listing, env=environment, stdout=subprocess.PIPE)
        lines, lost = [], listed.returncode
        for run in [] if lost else json.loads(listed.stdout):
            name = f"{run['id']}.bundle"
            export = [*_OURS, "export", run["trace_id"], "-o", os.path.join(into, name)]
            lost = run_child(export, environment).code or lost
            lines.append(f"- `{name}`\n")
    if lines:
        with open(os.path.join(into, "summary.md"), "w") as file:
            file.write("## agent-replay: failed runs were captured\n\n" + "".join(lines))
            file.write("\nDownload the artifact, and run `agent-replay replay FILE -- COMMAND`.\n")
    return code or lost


def _words(text: str, name: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise AgentReplayError(
            f"The {name} cannot be split into words ({error}). Check the quotes."
        ) from None


def main() -> int:
    parser = argparse.ArgumentParser(prog="agent-replay's CI job")
    for name in ("--command", "--verify", "--options", "--into"):
        parser.add_argument(name)
    given = parser.parse_args()
    try:
        command, options = _words(given.command, "command"), _words(given.options or "", "options")
        if not command:
            raise AgentReplayError("Give the command that starts the agent, such as: python agent.py")
        command[0] = sys.executable if command[0] == "python" else command[0]
        os.makedirs(into := os.path.abspath(given.into), exist_ok=True)
        runs = [line.strip() for line in (given.verify or "").splitlines() if line.strip()]
        return verify(runs, command, options, into) if runs else capture(command, options, into)
    except (AgentReplayError, OSError) as error:
        print(f"agent-replay: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
