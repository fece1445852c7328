"""Native code changes nothing real in a replay: the kernel holds it, or the replay asks first."""

import ctypes
import os
import pty
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import support
from support.agents import ASK

from otel_agent_replay.attempts import seatbelt

LANDLOCK = ctypes.CDLL(None).syscall(444, None, 0, 1) if sys.platform == "linux" else 0
pytestmark = pytest.mark.skipif(LANDLOCK < 3, reason="it needs Landlock")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="it needs Node")
LIBC = "import ctypes; libc = ctypes.CDLL(None)\n"


def lacking(features):
    return sys.executable, str(Path(support.__file__).with_name("lacking.py")), features, "agent-replay"


def replay(project, features, *flags, code=0):
    return project.shell(*lacking(features), "replay", "last", *flags, code=code, keys=False)


def skip_without_namespaces():
    if subprocess.run("unshare -Urm mount -t tmpfs none /mnt", shell=True, capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")


TEMPORARY = """
    import multiprocessing, tempfile

    def native_write(path):
        libc.write(libc.creat(path.encode(), 0o600), b"replayed", 8)
        return os.path.getsize(path)

    with tempfile.TemporaryFile(), tempfile.NamedTemporaryFile() as file, multiprocessing.Lock():
        tell(file.name, native_write(file.name))
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("fork").Manager() as manager:
        home = os.getcwd()
        os.chdir(folder)
        tell(os.getcwd(), os.path.realpath("."), native_write(folder + "/a"), dict(manager.dict(a=1)))
        os.chdir(home)
        os.replace(folder + "/a", "moved")
    tell(open("moved").read())
    os.remove("moved")
    for path in tempfile.gettempdir() + "/export.csv", "keep.txt":
        libc.write(libc.creat(path.encode(), 0o600), b"old", 3)
    libc.unlink(tempfile.gettempdir().encode() + b"/other")
"""


@pytest.mark.parametrize("features", ["", "namespaces"])
def test_a_temporary_folder_keeps_its_path_and_its_real_files(project, tmp_path, features):
    project.env["TMPDIR"] = str(tmp_path)  # the project and the store lie in it too
    project.write("agent.py", ASK, LIBC, TEMPORARY)
    run = project.record("agent.py")
    files = [tmp_path / "export.csv", tmp_path / "other", project.dir / "keep.txt"]
    for file in files:
        file.write_text("newer work")
    names = set(os.listdir(tmp_path))
    assert replay(project, features).stdout == run["stdout"]
    assert {file.read_text() for file in files} == {"newer work"} and set(os.listdir(tmp_path)) == names


def test_native_code_can_write_any_name_in_the_attempts_own_folders(project, tmp_path):
    skip_without_namespaces()
    project.env["TMPDIR"] = str(tmp_path)
    files = [Path(folder, f"test-{os.getpid()}.csv") for folder in (tmp_path, "/var/tmp", "/dev/shm")]
    source = f"tell([libc.write(libc.creat(path, 0o600), b'old', 3) for path in {list(map(bytes, files))}])"
    project.write("agent.py", ASK, LIBC, source)
    try:
        run = project.record("agent.py")
        for file in files:
            file.write_text("newer work")
        project.reproduces(run)
        assert {file.read_text() for file in files} == {"newer work"}
    finally:
        for file in files:
            file.unlink(missing_ok=True)


SENDING = """
    import socket, struct
    unix = struct.pack("H108s", socket.AF_UNIX, b"service")
    port = struct.pack("H", socket.AF_INET) + struct.pack("!H4B8x", int(os.environ["PORT"]), 127, 0, 0, 1)
    libc.connect(libc.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0), unix, len(unix))
    udp = libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0)
    libc.connect(udp, port + bytes(112), 128), libc.write(udp, b"x", 1)
    name, data = ctypes.create_string_buffer(port), ctypes.create_string_buffer(b"x")
    vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), 1))
    message = struct.pack("PIPNPNi0P", ctypes.addressof(name), 16, ctypes.addressof(vector), 1, 0, 0, 0)
    libc.sendmsg(udp, message, 0), libc.sendmmsg(udp, message + bytes(8), 1, 0)
    libc.system(b"echo gone > keep.txt; rm keep.txt; kill $BYSTANDER")
    left, right = socket.socketpair()
    socket.send_fds(left, [b"fine"], [0]), os.kill(os.getppid(), 0)
    libc.sendto(udp, b"x", 1, 0, port, 16)
"""


def test_native_code_reaches_no_socket_and_nor_do_its_processes(project):
    project.write("keep.txt", "precious")
    project.write("agent.py", ASK, "tell('hello')")
    run = project.record("agent.py")
    project.write("agent.py", ASK, LIBC, SENDING)
    with (
        socket.socket(socket.AF_UNIX) as service,
        socket.socket(type=socket.SOCK_DGRAM) as metrics,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        service.bind(str(project.dir / "service"))
        service.listen()
        metrics.bind(("127.0.0.1", 0))
        variables = {"PORT": str(metrics.getsockname()[1]), "BYSTANDER": str(bystander.pid)}
        assert "native code" in project.offline("replay", run["id"], code=1, env=variables).stderr
        assert select.select([service, metrics], [], [], 0)[0] == []
        assert LANDLOCK < 6 or bystander.poll() is None
    assert project.read("keep.txt") == "precious"


def test_without_landlock_only_native_code_is_refused(project):
    project.write("agent.py", ASK, "import pydantic_core, sqlite3, ssl; tell('hello')\n# more")
    project.record("agent.py")
    replay(project, "landlock,namespaces")
    project.write("keep.txt", "precious")
    for more in f"{LIBC}libc.unlink(b'keep.txt')", "import duckdb":
        project.write("agent.py", ASK, "tell('hello')\n", more)
        stderr = replay(project, "landlock,namespaces", code=2).stderr
        assert "lacks Landlock" in stderr and "--unconfined" in stderr
    assert project.read("keep.txt") == "precious"


@pytest.mark.parametrize(
    ("flags", "answer", "code"), [([], b"y\n", 0), ([], b"\n", 2), (["--unconfined"], b"", 0)]
)
def test_the_user_decides_about_native_code_that_nothing_holds(project, flags, answer, code):
    project.write("agent.py", ASK, LIBC, "libc.getpid(), libc.getuid(), tell('hello')")
    project.record("agent.py")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = *lacking("landlock"), "replay", "last", *flags
    ended = subprocess.run(
        command, cwd=project.dir, env=project.env, stdin=terminal, stderr=terminal, timeout=100
    )
    assert (ended.returncode, os.read(keyboard, 9999).count(b"[y/N]")) == (code, len(answer[:1]))
    os.close(keyboard)
    os.close(terminal)


def test_allowing_a_tool_does_not_allow_other_native_code(project):
    project.write("keep.txt", "precious")
    project.write("agent.py", ASK, "tell('hello')\n1 / 0")
    project.record("agent.py", code=1)
    project.edit("agent.py", "1 / 0", f"{LIBC}libc.unlink(b'keep.txt')")
    stderr = project.offline("verify", "last", "--allow-tool", "mail", code=2).stderr
    assert "--allow-tool turns" in stderr and project.read("keep.txt") == "precious"


@needs_node
def test_node_has_a_temporary_folder_and_is_asked_about_addons(project, tmp_path):
    project.env["TMPDIR"] = str(tmp_path)
    source = """
        const fs = require("node:fs"), file = require("node:os").tmpdir() + "/note";
        fs.writeFileSync(file, "ebb");
        console.log(file, fs.readFileSync(file, "utf8"));
        fs.rmSync(file);
        try { process.dlopen({}, "missing.node"); } catch {}
    """
    project.write("agent.cjs", source)
    run = project.record("--", "node", "agent.cjs")
    names = set(os.listdir(tmp_path))
    assert replay(project, "").stdout == run["stdout"] and set(os.listdir(tmp_path)) == names
    assert "missing.node" in replay(project, "landlock", code=2).stderr


def test_a_sandbox_that_blocks_nothing_is_not_trusted(tmp_path, monkeypatch):
    program = tmp_path / "sandbox-exec"
    program.write_text('#!/bin/sh\nwhile [ "$1" != -p ]; do shift; done; shift 2; exec "$@"\n')
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert not seatbelt.is_working.__wrapped__()
