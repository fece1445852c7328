"""The `agent_replay` fixture, which exported tests use. Every pytest run loads this, so it imports little."""

from __future__ import annotations  # older releases of pytest lack these types

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

# The flags of `verify` that pytest takes for every test, as `--agent-replay-FLAG`.
_SHARED_FLAGS = {
    "accept": "keep what the code does as each test's accepted outcome, in its bundle",
    "accept-cleared": "let a `cleared` verdict pass, and accept nothing",
    "live": "call the real model where a bundle has no answer",
    "allow-reads": "make a GET or a read-only query for real where a bundle has no answer",
    "unconfined": "go on where this machine cannot confine the agent",
}
_STORE_VARIABLES = tuple(f"AGENT_REPLAY_{name}" for name in ("SERVER", "TOKEN", "STORE", "CATALOG"))


class ReplayVerifier:
    """The value of the `agent_replay` fixture. It runs `agent-replay verify` with a temporary store."""

    def __init__(self, test_folder: Path, store: Path, flags: Sequence[str], test_name: str) -> None:
        """`test_name` selects the test on pytest's command line."""
        self._test_folder, self._store, self._flags = test_folder, store, flags
        self._test_name = test_name

    def verify(
        self,
        bundle: str | os.PathLike[str],
        *,
        command: Sequence[str],
        folder: str | os.PathLike[str] = ".",
        accept_cleared: bool = False,
        options: Sequence[str] = (),
    ) -> None:
        """Fail the test unless `agent-replay verify` passes. Paths are relative to the test's file."""
        import subprocess

        __tracebackhide__ = True
        if isinstance(command, str) or isinstance(options, str) or not command:
            pytest.fail(
                'Give `command` and `options` as lists, such as ["python", "agent.py"].', pytrace=False
            )
        if not (self._test_folder / folder).is_dir():
            pytest.fail(
                f"There is no folder {self._test_folder / folder}. Correct `folder` in this test.",
                pytrace=False,
            )
        flags = [*self._flags, *(["--accept-cleared"] if accept_cleared else [])]
        agent_command = [sys.executable if command[0] == "python" else command[0], *command[1:]]
        path = str(self._test_folder / bundle)
        verify_command = [sys.executable, "-P", "-m", "otel_agent_replay", "verify", path]
        # Keep the test away from the user's real store. An empty variable also overrides the config file.
        environment = os.environ | dict.fromkeys(_STORE_VARIABLES, "")
        environment["AGENT_REPLAY_HOME"] = str(self._store)
        environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        process = subprocess.run(
            [*verify_command, "--json", *flags, *options, "--", *agent_command],
            cwd=self._test_folder / folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
        )
        if process.returncode:
            said = process.stderr.strip()
            # pytest's summary shows only the first line, which would be whatever the agent logged first.
            verdicts = [line for line in said.splitlines()[1:] if line.startswith(f"agent-replay: {path} ")]
            headline = [line.removeprefix(f"agent-replay: {path} ") for line in verdicts[-1:]]
            pytest.fail("\n\n".join([*headline, said, self._advice(process.stdout)]), pytrace=False)
        print(process.stderr, end="", file=sys.stderr)

    def _advice(self, output: str) -> str:
        """Return the next step for a test that failed, given what `verify --json` printed."""
        import json
        import shlex

        try:
            verdict = json.loads(output)[0]
        except (ValueError, LookupError):
            return 'In a test, give a flag of `verify` as options=["--FLAG"].'
        if verdict["may_accept"]:
            flags = dict.fromkeys(f"--agent-replay-{flag[2:]}" for flag in [*self._flags, "--accept"])
            return f"To accept it from pytest:\n  {shlex.join(['pytest', self._test_name, *flags])}"
        if verdict["verdict"] == "failed":
            hides_change = any("With --same-answers" in note for note in verdict["notes"])
            return 'If the changed prompt is the fix, take "--same-answers" out of this test.' * hides_change
        refresh = ["pytest", self._test_name, "--agent-replay-live", "--agent-replay-accept"]
        return (
            'In a test, give a flag of `verify` as options=["--FLAG"]. '
            f"To ask the real model and accept the outcome:\n  {shlex.join(refresh)}"
        )


def pytest_addoption(parser: pytest.Parser) -> None:
    for flag, purpose in _SHARED_FLAGS.items():
        parser.getgroup("agent-replay").addoption(f"--agent-replay-{flag}", action="store_true", help=purpose)


@pytest.fixture
def agent_replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> ReplayVerifier:
    """Verify today's code against a recorded run, with no need for a store or an API key."""
    flags = [f"--{flag}" for flag in _SHARED_FLAGS if request.config.getoption(f"--agent-replay-{flag}")]
    path = os.path.relpath(request.path, request.config.invocation_params.dir)
    test_name = f"{path}::{request.node.nodeid.partition('::')[2]}"
    store = tmp_path_factory.mktemp("agent-replay")
    return ReplayVerifier(request.path.resolve().parent, store, flags, test_name)
