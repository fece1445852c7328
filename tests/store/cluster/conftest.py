import os
from pathlib import Path

import pytest
from store.conftest import cli, home, record, store  # noqa: F401
from support.servers import Servers, missing


def pytest_collection_modifyitems(items):
    """The first tests all go to one worker, so the servers start once. Another would start its own."""
    items.sort(key=lambda item: not item.path.is_relative_to(Path(__file__).parent))


@pytest.fixture(scope="session")
def servers():
    if reason := missing():
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(reason)
    with Servers() as started:
        yield started


@pytest.fixture
def shared(servers):
    """A new store on the servers, which nothing uses until it is given `shared.env`."""
    made = servers.new_store()
    yield made
    made.drop()


@pytest.fixture
def cluster(shared, home, monkeypatch, request):  # noqa: F811
    """The same, as the store of this process, and of the `project` fixture's commands."""
    for name, value in shared.env.items():
        monkeypatch.setenv(name, value)
    if "project" in request.fixturenames:
        request.getfixturevalue("project").env |= shared.env
    return shared
