"""The `agent_replay` fixture, which exported tests use. Every pytest run loads this, so it imports little."""

from __future__ import annotations  # older releases of pytest lack these types

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

_ADVICE = {  # by the exit code of `verify`
    2: '\nIn a test, give a flag of `verify` as options=["--FLAG"].',
    3: "\nTo let `cleared` pass, add accept_cleared=True.",
}
# The flags of `verify` that pytest takes for every test, as `--agent-replay-FLAG`.
_SHARED_FLAGS = {
    "accept-cleared": "let a `cleared` verdict pass",
    "unconfined": "go on where this machine cannot confine the agent",
}
_STORE_VARIABLES = tuple(f"AGENT_REPLAY_{name}" for name in ("SERVER", "TOKEN", "STORE", "CATALOG"))


class ReplayVerifier:
    """The value of the `agent_replay` fixture. It runs `agent-replay verify` with a temporary store."""

    def __init__(self, test_folder: Path, store: Path, flags: Sequence[str]) -> None:
        self._test_folder, self._store, self._flags = test_folder, store, flags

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
        verify_command = [
            sys.executable,
            "-P",
            "-m",
            "otel_agent_replay",
            "verify",
            str(self._test_folder / bundle),
        ]
        # Keep the test away from the user's real store. An empty variable also overrides the config file.
        environment = os.environ | dict.fromkeys(_STORE_VARIABLES, "")
        environment["AGENT_REPLAY_HOME"] = str(self._store)
        environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        process = subprocess.run(
            [*verify_command, *flags, *options, "--", *agent_command],
            cwd=self._test_folder / folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
        )
        print(process.stdout, end="")
        if process.returncode:
            pytest.fail(process.stderr.strip() + _ADVICE.get(process.returncode, ""), pytrace=False)
        print(process.stderr, end="", file=sys.stderr)


def pytest_addoption(parser: pytest.Parser) -> None:
    for flag, purpose in _SHARED_FLAGS.items():
        parser.getgroup("agent-replay").addoption(f"--agent-replay-{flag}", action="store_true", help=purpose)


@pytest.fixture
def agent_replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> ReplayVerifier:
    """Verify today's code against a recorded run, with no need for a store or an API key."""
    flags = [f"--{flag}" for flag in _SHARED_FLAGS if request.config.getoption(f"--agent-replay-{flag}")]
    return ReplayVerifier(request.path.resolve().parent, tmp_path_factory.mktemp("agent-replay"), flags)
