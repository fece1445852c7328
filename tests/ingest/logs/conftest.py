import json

import pytest

from otel_agent_replay.cli import main


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user's home of the test's own, so that discovery sees no real log."""
    for name in (
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "COPILOT_HOME",
        "AGENT_REPLAY_SERVER",
        "AGENT_REPLAY_PRICES",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "logs-store"))
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(capsys, caplog):
    """Runs a command in this process. Gives its stdout, parsed under --json, or its stderr if it must fail."""

    def run(*arguments, code=0):
        caplog.clear()
        returned = main(list(map(str, arguments)))
        out, error = capsys.readouterr()
        run.stderr = error + caplog.text
        assert returned == code, run.stderr
        return run.stderr if code else json.loads(out) if "--json" in arguments else out

    return run
