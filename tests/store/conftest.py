from functools import partial

import pytest
from support.recordings import Recording

from otel_agent_replay import open_store
from otel_agent_replay.cli import main


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The store of this process, and of the `project` fixture's commands."""
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("AGENT_REPLAY_PRICES", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


@pytest.fixture
def record(home):
    return partial(Recording, home)


@pytest.fixture
def store(home):
    return open_store(home)


@pytest.fixture
def cli(home, capsys):
    """Runs a command in this process. Gives its stdout, or its stderr if it must fail."""

    def run(*arguments, code=0):
        returned = main(list(map(str, arguments)))
        out, run.stderr = capsys.readouterr()
        assert returned == code, run.stderr
        return run.stderr if code else out

    return run
