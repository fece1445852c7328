"""The fallbacks for macOS, tried on a Python that has been made to look like one there."""

import fcntl
import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import support
from support.agents import ASK

from otel_agent_replay import open_store
from otel_agent_replay.launcher.proxy import process_tree
from otel_agent_replay.wire import files

AGENT = """
    import shutil, signal, subprocess, tempfile

    child = subprocess.Popen(["sleep", "60"])
    os.kill(child.pid, signal.SIGTERM)
    with tempfile.TemporaryDirectory() as folder:
        open(folder + "/note", "w").write("ebb")
        os.chflags(shutil.copy(folder + "/note", "copy"), 0)  # as `shutil.copy2` does there
    tell(child.wait(), open("copy").read())
    os.remove("copy")
    rate = 0
    tell(1 / rate)
"""


@pytest.fixture
def agent_replay(project, tmp_path):
    """The command, with the store and the temporary folder behind a link, as /var is."""
    venv.create(tmp_path / "python", symlinks=True)
    [packages] = tmp_path.glob("python/lib/*/site-packages")
    (packages / "like_macos.py").symlink_to(Path(support.__file__).with_name("like_macos.py"))
    (packages / "start.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r}); import like_macos\n"
    )
    (tmp_path / "private").mkdir()
    (tmp_path / "var").symlink_to("private")
    project.env |= {"TMPDIR": str(tmp_path / "var"), "AGENT_REPLAY_HOME": str(tmp_path / "var/store")}
    command = tmp_path / "python/bin/python", "-m", "otel_agent_replay"
    return lambda *args, **options: project.shell(*command, *args, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, every test uses the fallbacks")
def test_a_run_is_recorded_and_a_suite_is_verified_live(project, world, agent_replay):
    project.write("agent.py", ASK, AGENT)
    agent_replay("run", "agent.py", code=1)
    run = open_store(project.env["AGENT_REPLAY_HOME"]).run("last")
    assert run["gaps"] == []
    project.edit("agent.py", "rate = 0", "rate = 2")
    done = agent_replay("verify", "--since", "1h", "--live", "--accept", "--max-cost", 1, "--json")
    assert [each["verdict"] for each in json.loads(done.stdout)] == ["passed"]
    assert "leaked" not in done.stderr and "0.5" in str(world.requests[-1].body)


def test_descendants_are_found_without_proc(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        monkeypatch.setattr(process_tree.os.path, "exists", lambda _: False)
        assert child.pid in process_tree.descendants(os.getpid())


@pytest.mark.parametrize(("command", "synced"), [(fcntl.F_GETFD, []), (-1, [1])])
def test_fsync_serves_only_where_a_full_one_is_refused(monkeypatch, command, synced):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", command, raising=False)
    monkeypatch.setattr(os, "fsync", (calls := []).append)
    files.sync(1)
    assert calls == synced
