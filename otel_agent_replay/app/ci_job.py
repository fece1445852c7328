"""The job that the GitHub action and the GitLab template run.

Their inputs arrive as plain arguments and are split into words here, so no shell ever interprets them.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile

from ..errors import AgentReplayError
from ..launcher.child import run_child

_AGENT_REPLAY = [sys.executable, "-P", "-m", "otel_agent_replay"]


def verify(runs: list[str], command: list[str], options: list[str], output_folder: str) -> int:
    """Verify the runs, write the reports to `output_folder`, and return the exit code."""
    reports = [
        "--junit",
        os.path.join(output_folder, "junit.xml"),
        "--summary",
        os.path.join(output_folder, "summary.md"),
    ]
    return run_child(
        [*_AGENT_REPLAY, "verify", *runs, *reports, *options, "--", *command], dict(os.environ)
    ).code


def capture(command: list[str], options: list[str], output_folder: str) -> int:
    """Run the command, export each failed run as a bundle, and return the command's exit code.

    If the command succeeded but a listing or an export failed, it returns that exit code instead.
    """
    # A temporary store holds the runs of this job and no others.
    with tempfile.TemporaryDirectory(prefix="agent-replay-", ignore_cleanup_errors=True) as home:
        remote_settings = {f"AGENT_REPLAY_{name}" for name in ("SERVER", "STORE", "CATALOG")}
        # They are set to empty and not removed, so that they also override the config file.
        environment = os.environ | dict.fromkeys(remote_settings, "")
        environment["AGENT_REPLAY_HOME"] = home
        code = run_child([*_AGENT_REPLAY, "run", "--capture", *options, "--", *command], environment).code
        listing = [*_AGENT_REPLAY, "ls", "--failed", "--json"]
        listed = subprocess.run(listing, env=environment, stdout=subprocess.PIPE)
        lines, export_code = [], listed.returncode
        failed_runs = [] if listed.returncode else json.loads(listed.stdout)
        for run in failed_runs:
            name = f"{run['id']}.bundle"
            export = [*_AGENT_REPLAY, "export", run["trace_id"], "-o", os.path.join(output_folder, name)]
            export_code = run_child(export, environment).code or export_code
            lines.append(f"- `{name}`\n")
    if lines:
        with open(os.path.join(output_folder, "summary.md"), "w") as file:
            file.write("## agent-replay: failed runs were captured\n\n" + "".join(lines))
            file.write("\nDownload the artifact, and run `agent-replay replay FILE -- COMMAND`.\n")
    return code or export_code


def _split_words(text: str, name: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise AgentReplayError(
            f"The {name} cannot be split into words ({error}). Check the quotes."
        ) from None


def main() -> int:
    """Verify the runs that `--verify` lists, one on each line. Without any, capture failed runs."""
    parser = argparse.ArgumentParser(prog="agent-replay's CI job")
    for name in ("--command", "--verify", "--options", "--into"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    try:
        command, options = (
            _split_words(arguments.command, "command"),
            _split_words(arguments.options or "", "options"),
        )
        if not command:
            raise AgentReplayError("Give the command that starts the agent, such as: python agent.py")
        command[0] = sys.executable if command[0] == "python" else command[0]
        output_folder = os.path.abspath(arguments.into)
        os.makedirs(output_folder, exist_ok=True)
        runs = [line.strip() for line in (arguments.verify or "").splitlines() if line.strip()]
        return (
            verify(runs, command, options, output_folder)
            if runs
            else capture(command, options, output_folder)
        )
    except (AgentReplayError, OSError) as error:
        print(f"agent-replay: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
