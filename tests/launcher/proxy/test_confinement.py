"""What the replay of a proxied command can reach and change, with each way to confine it."""

import json
import os
import pty
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.project import Project
from support.world import World

from otel_agent_replay.launcher.proxy import can_confine

pytestmark = pytest.mark.skipif(not (shutil.which("curl") and can_confine()), reason="needs curl, and Linux")

WITHOUT = [sys.executable, "-S", str(Path(__file__).with_name("without.py"))]
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
ASK = """
    curl -sS "$OPENAI_BASE_URL/chat/completions" -d '{"model": "m", "messages": []}' > answer.json
    curl -sS "$SERVICE_URL/payments" -d 5
    sh ./more.sh
"""
OWN_SERVERS = """
    import os, socket, tempfile
    for family, address in (socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, tempfile.mktemp()):
        with socket.create_server(address, family=family) as server, socket.socket(family) as client:
            client.connect(server.getsockname())
    if not (child := os.fork()):
        os.read(os.pipe()[0], 1)
    os.kill(child, 9)
    print("served")
"""


class Machine:
    """A recorded shell script, which each test gives more to do in its replay."""

    def __init__(self, root, prefix):
        self.project, self.prefix, self.root = Project(root, World()), prefix, root
        self.project.write("agent.sh", ASK)
        self.project.write("more.sh", "")
        (root / "diary").write_text("mine")
        if prefix == AS_NOBODY:
            subprocess.run(["chown", "-R", "65534:65534", root], check=True)
        self.cli("run", "--proxy", "sh", "agent.sh")

    def cli(self, *arguments, **options):
        return self.project.shell(*self.prefix, "agent-replay", *arguments, **options)

    def replay(self, script, code):
        self.project.write("more.sh", script)
        before = self.project.files()
        result = self.cli("replay", "last", "--json", code=code)
        assert self.project.files() == before and len(self.project.world.requests) == 2
        return json.loads(result.stdout) | {"printed": result.stderr}

    def blocked(self, python):
        script = f'python -S -c "from socket import *; import os; {python}" || true'
        divergence = self.replay(script, 1)["divergence"]
        assert divergence["reason"] == "blocked"
        return divergence["actual"]


@pytest.fixture(scope="module", params=["namespaces", "unprivileged", "landlock"])
def machine(request):
    prefix = {"namespaces": [], "unprivileged": AS_NOBODY, "landlock": [*WITHOUT, "unshare"]}[request.param]
    probe = [*prefix, sys.executable, "-m", "otel_agent_replay.launcher.proxy.confinement.sandbox"]
    if not shutil.which(probe[0]) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this machine or user cannot confine a command that way")
    with tempfile.TemporaryDirectory() as root:  # another user cannot enter pytest's folders
        machine = Machine(Path(root), prefix)
        yield machine
        machine.project.world.close()


def test_it_reads_back_its_own_files_and_reaches_its_own_servers(machine):
    machine.project.write("servers.py", OWN_SERVERS)
    machine.project.shell(*machine.prefix, "mkdir", ".git")
    script = """
        set -e
        mkdir -p out/deep "${XDG_CACHE_HOME:-$HOME/.cache}/build"
        echo written > out/deep/file; mv out/deep/file .; chmod 600 file; cat file ../diary; rm agent.sh
        python -S servers.py; touch .git/index
    """
    assert "written\nmineserved" in machine.replay(script, 0)["printed"]
    assert not (machine.root / ".cache/build").exists()


def test_it_changes_no_file_outside_the_project(machine):
    diary = machine.root / "diary"
    before = diary.stat()
    verdict = machine.replay(f"echo no >> {diary}; chmod 0 {diary}; touch {diary}; rm -f {diary}; true", None)
    assert diary.read_text() == "mine"
    assert (diary.stat().st_mode, diary.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    if "denied" in verdict["printed"]:  # there is no overlay
        assert verdict["divergence"]["actual"] == f"change {diary}"


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix"])
def test_a_server_of_this_machine_is_out_of_reach_and_the_replay_says_so(machine, kind):
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as server:
        server.bind(str(machine.root / "db.sock") if kind == "unix" else ("127.0.0.1", 0))
        address = server.getsockname()
        if kind != "udp":
            server.listen()
        use = f"sendmsg([b'x'], [], 0, {address!r})" if kind == "udp" else f"connect({address!r})"
        action = machine.blocked(f"socket({family}, {server.type}).{use}")
        assert action.endswith(address if kind == "unix" else f"127.0.0.1:{address[1]}")
        assert not select.select([server], [], [], 0)[0]


def test_it_signals_no_other_process(machine):
    with subprocess.Popen([*machine.prefix, "cat"], stdin=subprocess.PIPE) as other:
        verdict = machine.replay(f"kill {other.pid}", 1)
        assert verdict["divergence"]["actual"] == f"signal the process {other.pid}"
        assert other.poll() is None


def test_where_nothing_can_confine_it_the_user_decides(project):
    project.write("agent.sh", ASK)
    project.write("more.sh", "echo ran >> log")
    project.record("--proxy", "sh", "agent.sh")
    project.cli("export", "last", "--format", "pytest", "-o", "test_agent.py")
    bare = [*WITHOUT, "unshare,landlock"]
    for arguments in ["verify"], ["fork", "--at", 1]:
        assert "--unconfined" in project.shell(*bare, "agent-replay", *arguments, "last", code=2).stderr
    assert project.read("log") == "ran\n"

    user, terminal = pty.openpty()
    for answer, code in (b"n\n", 2), (b"y\n", 0):
        os.write(user, answer)
        at_terminal = {"stdin": terminal, "stderr": terminal, "cwd": project.dir, "env": project.env}
        assert subprocess.run([*bare, "agent-replay", "replay", "last"], **at_terminal).returncode == code
    os.close(user)
    os.close(terminal)
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "otel_agent_replay.pytest_plugin"}
    project.shell(*bare, "pytest", "--agent-replay-unconfined", env=only_ours)
    assert project.read("log") == "ran\n" * 3 and len(project.world.received("/payments")) == 1
