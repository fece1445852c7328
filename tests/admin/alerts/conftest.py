import pytest

from otel_agent_replay.admin.alerts import management
from otel_agent_replay.store.store import Store


@pytest.fixture
def home(project, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(project.home))
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")
    return str(project.home)


@pytest.fixture
def store(home):
    with Store(home, create=True) as store:
        yield store


@pytest.fixture
def hook(home, world):
    """Adds a webhook at /FORMAT, or at another path of the world."""

    def add(format="json", path=None):
        key = "R0" * 16 if format == "pagerduty" else None
        return management.add(f"{world.url}/{path or format}", format, key)

    return add
