"""When the shipper may delete a spool file that the collector has received."""

import os
from pathlib import Path

import pytest
from support.recordings import Recording

from otel_agent_replay import open_store
from otel_agent_replay.shipper import spool_cleanup
from otel_agent_replay.wire.home import catalog_path


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


def remove_as_sent(home, run):
    return spool_cleanup.remove(str(home), run.path, sent_size=os.path.getsize(run.path))


def statuses(home):
    return {run["id"]: run["status"] for run in open_store(home).runs()}


def test_a_file_that_the_local_store_has_begun_to_read_stays_until_it_has_the_rest(home):
    begun = Recording(home).chat("Hello", "Hi")
    assert statuses(home) == {begun.id: "running"}
    begun.end()
    unread = Recording(home).end()

    assert not remove_as_sent(home, begun)
    assert remove_as_sent(home, unread)
    assert statuses(home) == {begun.id: "ok"}
    assert not os.path.exists(begun.path)


def test_a_file_stays_if_the_catalog_cannot_be_read(home):
    run = Recording(home).end()
    Path(catalog_path(str(home))).write_text("not a database")
    assert not remove_as_sent(home, run)


def test_a_file_stays_while_it_has_a_writer_or_an_unsent_end(home):
    run = Recording(home)
    sent_size = os.path.getsize(run.path)
    assert not remove_as_sent(home, run)
    run.end()
    assert not spool_cleanup.remove(str(home), run.path, sent_size=sent_size)
    assert remove_as_sent(home, run) and not os.path.exists(run.path)
