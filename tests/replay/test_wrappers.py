"""A command after `--` does nothing real around the agent, and native code leaves even a file's mode alone."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import support
from support.agents import ASK

from otel_agent_replay.attempts.processes import ProcessLaunch
from otel_agent_replay.attempts.supervisor import can_supervise
from otel_agent_replay.attempts.wrappers import is_wrapper

pytestmark = pytest.mark.skipif(not can_supervise(), reason="it needs Landlock and seccomp")
LACKING = sys.executable, str(Path(support.__file__).with_name("lacking.py"))
SCRIPT = """
    curl -s -X POST "$SERVICE_URL/deploy"
    curl -s --unix-socket service http://localhost/
    rm keep.txt
    chmod 777 mode.txt
    echo new > new.txt
"""


def replay(project, features, *words, code=0):
    before = len(project.world.requests), project.files()
    done = project.shell(*LACKING, features, "agent-replay", "replay", "last", *words, code=code, keys=False)
    assert (len(project.world.requests), project.files()) == before
    return done


@pytest.fixture
def project(project, tmp_path):
    (tmp_path / "temporary").mkdir()  # so that the project is not in the folder that a replay copies
    project.env["TMPDIR"] = str(tmp_path / "temporary")
    project.write("keep.txt", "precious")
    project.write("mode.txt", "precious")
    (project.dir / "mode.txt").chmod(0o600)
    return project


@pytest.mark.parametrize(
    ("features", "agent"),
    [("", "python agent.py"), ("namespaces", "python agent.py"), ("", "node agent.cjs")],
)
def test_a_wrapper_is_stopped_and_the_agent_is_replayed(project, features, agent):
    if not all(map(shutil.which, ["curl", agent.split()[0]])):
        pytest.skip("it needs curl and the agent's interpreter")
    project.write("agent.py", "import random; print(random.random())")
    project.write("agent.cjs", "console.log(Math.random())")
    project.write("start.sh", SCRIPT, f'echo fine > "$(mktemp)" && {agent}')
    run = project.record("--", *agent.split())
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(project.dir / "service"))
        service.listen()
        done = replay(project, features, "--", "sh", "start.sh")
    assert done.stdout == run["stdout"] and (project.dir / "mode.txt").stat().st_mode & 0o777 == 0o600
    said = " ".join(done.stderr.split())
    for stopped in "`curl` was not allowed to connect to 127.0.0.1:", "the socket service", "`rm` was not":
        assert stopped in said
    assert said.count("was not allowed") == 5


def test_launchers_work_and_a_wrapper_that_gives_up_is_explained(project):
    project.write("agent.py", "print('hello')")
    project.record("agent.py")
    if shutil.which("uv", path=project.env["PATH"]):
        assert "not allowed" not in replay(project, "", "--", "uv", "run", "python", "agent.py").stderr
    done = replay(project, "", "--", "sh", "-c", "rm keep.txt && python agent.py", code=2)
    assert "`rm` was not allowed to change" in done.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -u agent.py", False),
        ("env A=1 node agent.js", False),
        ("uvicorn service:app", False),
        ("env -i python agent.py", True),
        ("python -m poetry run agent", True),
        ("node /opt/npm/bin/npm-cli.js start", True),
        ("make run", True),
    ],
)
def test_which_commands_are_wrappers(command, expected):
    launch = ProcessLaunch(command.split(), {"PATH": os.path.dirname(sys.executable)}, os.getcwd())
    assert is_wrapper(launch) == expected


def test_a_wrapper_that_nothing_confines_needs_consent(project):
    project.write("agent.py", "print('hello')")
    project.record("agent.py")
    done = replay(project, "landlock", "--", "sh", "-c", "rm keep.txt; python agent.py", code=2)
    assert "for real" in done.stderr and "--unconfined" in done.stderr
    replay(project, "landlock", "--unconfined", "--", "sh", "-c", "python agent.py")
    replay(project, "landlock", "--", "env", "A=1", "python", "agent.py")


NATIVE = """
    import ctypes, multiprocessing
    libc, shared = ctypes.CDLL(None), os.environ["SHARED"].encode()
    libc.chmod(b"mode.txt", 0o777), libc.utime(b"mode.txt", None), libc.fchmod(libc.open(b"mode.txt", 0), 0)
    libc.write(libc.creat(shared, 0o600), b"old", 3), libc.unlink(shared)
    with multiprocessing.Lock():
        tell(libc.write(libc.creat(shared + b"-new", 0o600), b"old", 3))
"""


@pytest.mark.parametrize("features", ["", "namespaces"])
def test_native_code_changes_no_mode_no_time_and_no_shared_memory(project, features):
    shared, new = (Path(f"/dev/shm/test-{os.getpid()}{end}") for end in ("", "-new"))
    project.env["SHARED"], file = str(shared), project.dir / "mode.txt"
    project.write("agent.py", ASK, NATIVE)
    try:
        project.record("agent.py")
        new.unlink()
        shared.write_text("newer work")
        file.chmod(0o600)
        os.utime(file, (1, 1))
        assert "not allowed to change" in replay(project, features).stderr
        assert (file.stat().st_mode & 0o777, file.stat().st_mtime) == (0o600, 1)
        assert shared.read_text() == "newer work" and not new.exists()
    finally:
        shared.unlink(missing_ok=True)
        new.unlink(missing_ok=True)
