"""What earlier releases encrypted still opens. The samples are never rewritten, and their key guards nothing."""

import shutil
from pathlib import Path

import pytest

from otel_agent_replay import open_store
from otel_agent_replay.wire import store_key


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parent.glob("encrypted_v*")), ids=lambda path: path.name
)
def test_every_encrypted_format_opens(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", str(sample / "throwaway.txt"))
    store = open_store(home := shutil.copytree(sample / "store", tmp_path / "store"))
    asked = store.sql("select text from messages where role = 'user' order by 1")
    assert asked == [{"text": "In a segment"}, {"text": "In the spool"}]
    assert store.sql("select attributes->>'text' as text from spans where name = 'GET /'") == [
        {"text": "In the inbox"}
    ]
    assert store.run(sample / "run.bundle") == store.run("a" * 32)
    assert (
        store_key.decrypt_file(str(home), "proofs/sample", (home / "proofs" / "sample").read_bytes())
        == b"total"
    )
