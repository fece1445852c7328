"""A process that hosts many runs notices when its store is changed under it."""

import os
import shutil

import pytest

from otel_agent_replay.wire import spool, store_key
from otel_agent_replay.wire.spool.shared_writer import SharedWriter


def write_run(home, name):
    writer = SharedWriter(spool.path_for(str(home), name), "host")
    writer.write({"trace": name, "resource": {}})
    writer.close()


@pytest.fixture
def settled(tmp_path):
    write_run(tmp_path, "a")
    os.utime(tmp_path, (1, 1))
    write_run(tmp_path, "b")
    write_run(tmp_path, "c")
    return tmp_path


def test_a_deleted_spool_is_made_again(settled):
    shutil.rmtree(settled / "spool")
    write_run(settled, "d")
    assert os.listdir(settled / "spool") == ["d.jsonl"]


def test_nothing_plain_is_written_to_a_store_that_has_become_encrypted(settled):
    (settled / store_key.MARKER).write_text('{"version": 1, "check": "00"}')
    with pytest.raises(OSError, match="is encrypted"):
        write_run(settled, "d")
