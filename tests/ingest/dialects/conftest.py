import pytest

from otel_agent_replay import open_store
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")


@pytest.fixture
def stored(tmp_path_factory):
    """Takes each batch of spans into one new store, and gives its reader."""

    def store_batches(*batches):
        home = str(tmp_path_factory.mktemp("store"))
        with Store(home, create=True) as store:
            for batch in batches:
                store_spans(store, list(batch))
        return open_store(home)

    return store_batches
