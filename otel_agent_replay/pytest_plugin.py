"""The `agent_replay` fixture, which exported tests use. Every pytest run loads this, so it imports little."""

from __future__ import annotations  # older releases of pytest lack these types

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

_EXIT_CLEARED = 3
_STORE_VARIABLES = tuple(f"AGENT_REPLAY_{name}" for name in ("SERVER", "TOKEN", "STORE", "CATALOG"))


class ReplayVerifier:
    """The value of the `agent_replay` fixture. It runs `agent-replay verify` with a temporary store."""

    def __init__(self, test_folder: Path, store: Path, accept_cleared: bool) -> None:
        self._test_folder, self._store, self._accept_cleared = test_folder, store, accept_cleared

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
        flags = ["--accept-cleared"] if accept_cleared or self._accept_cleared else []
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
            advice = (
                "\nTo let `cleared` pass, add accept_cleared=True."
                if process.returncode == _EXIT_CLEARED
                else ""
            )
            pytest.fail(process.stderr.strip() + advice, pytrace=False)
        print(process.stderr, end="", file=sys.stderr)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("agent-replay").addoption(
        "--agent-replay-accept-cleared", action="store_true", help="let a `cleared` verdict pass"
    )


@pytest.fixture
def agent_replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> ReplayVerifier:
    """Verify today's code against a recorded run, with no need for a store or an API key."""
    accept_cleared = bool(request.config.getoption("--agent-replay-accept-cleared"))
    return ReplayVerifier(
        request.path.resolve().parent, tmp_path_factory.mktemp("agent-replay"), accept_cleared
    )
