"""Nothing unrecorded leaves a replay, even where the agent swallows every exception."""

import ctypes
import socket
import struct
import sys
import threading
from contextlib import suppress

import pytest
from support.agents import ASK
from support.project import eventually


class Postgres:
    """Just enough of the protocol for psycopg to connect and run simple queries, which it keeps."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.connections, self.queries = self.listener.getsockname()[1], 0, []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            try:
                connection, _ = self.listener.accept()
            except OSError:
                return
            self.connections += 1
            threading.Thread(target=self._talk, args=(connection,), daemon=True).start()

    def _talk(self, connection):
        def send(*messages):
            connection.sendall(
                b"".join(kind + struct.pack("!I", len(body) + 4) + body for kind, body in messages)
            )

        with connection, suppress(ConnectionResetError):  # a client may leave without reading
            connection.recv(4096)
            send((b"R", bytes(4)), (b"S", b"client_encoding\0UTF8\0"), (b"Z", b"I"))
            while (message := connection.recv(4096)).startswith(b"Q"):
                self.queries.append(message[5:-1].decode())
                send((b"C", b"DELETE 3\0"), (b"Z", b"I"))


@pytest.fixture
def postgres(project):
    server = Postgres()
    project.env["DSN"] = f"host=127.0.0.1 port={server.port} user=shop sslmode=disable gssencmode=disable"
    project.env["PORT"] = str(server.port)
    yield server
    server.listener.close()


ADDRESS = "('127.0.0.1', int(os.environ['PORT']))"
NATIVE = (
    "import ctypes, socket, struct; libc = ctypes.CDLL(None); "
    "address = struct.pack('H', 2) + struct.pack('!H', int(os.environ['PORT'])) + socket.inet_aton('127.0.0.1'); "
    "libc.connect(libc.socket(2, 1, 0), address + bytes(8), 16)"
)
EFFECTS = {
    "socket": (f"import socket; socket.create_connection({ADDRESS})", "connect to 127.0.0.1"),
    "datagram": (
        f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {ADDRESS})",
        "connect to",
    ),
    "smtp": (f"import smtplib; smtplib.SMTP(*{ADDRESS})", "an exchange with"),
    "asyncio": (f"import asyncio; asyncio.run(asyncio.open_connection(*{ADDRESS}))", "connect to"),
    "uvloop": (f"import asyncio, uvloop; uvloop.run(asyncio.open_connection(*{ADDRESS}))", "connect to"),
    "psycopg": ("import psycopg; psycopg.connect(os.environ['DSN'])", "CONNECT"),
    "grpc": (
        "import grpc; grpc.insecure_channel('127.0.0.1:' + os.environ['PORT']).unary_unary('/a/b')(b'')",
        "the gRPC call /a/b",
    ),
    "native": (NATIVE, "native code"),
    "thread": (
        f"import socket, threading; threading.Thread(target=socket.create_connection, args=[{ADDRESS}]).start()",
        "connect to",
    ),
    "http": ("urllib.request.urlopen(os.environ['SERVICE_URL'] + '/outbox', b'mail')", "POST"),
    "system": ("os.system('rm keep.txt')", "rm keep.txt"),
    "subprocess": ("import subprocess; subprocess.run(['rm', 'keep.txt'])", "rm keep.txt"),
    "spawn": ("os.posix_spawnp('rm', ['rm', 'keep.txt'], os.environ)", "rm keep.txt"),
    "exec": ("os.execvp('rm', ['rm', 'keep.txt'])", "rm keep.txt"),
    "remove": ("os.remove('keep.txt')", "delete keep.txt"),
    "rename": ("import pathlib; pathlib.Path('keep.txt').rename('moved.txt')", "move keep.txt"),
    "tree": ("import shutil; shutil.rmtree('.')", "delete ."),
    "raw file": ("import io; io.FileIO('keep.txt', 'w')", "write to keep.txt"),
    "signal": ("os.kill(os.getppid(), 28)", "send signal 28"),
    "duckdb": ("import duckdb; duckdb.connect('new.duckdb')", "duckdb.connect"),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_an_unrecorded_effect_is_stopped_and_named(project, postgres, name):
    if name == "native" and sys.platform != "linux":
        pytest.skip("only Linux can stop a connection that native code opens")
    effect, named = EFFECTS[name]
    project.write("keep.txt", "precious")
    project.write("agent.py", ASK, "tell('hello')\n# more")
    project.cli("run", "agent.py")
    project.edit("agent.py", "# more", f"try: {effect}\nexcept: pass")
    divergence = project.diverges({"trace_id": "last"})
    assert named in divergence["summary"] and divergence["call_site"].startswith("agent.py:")
    assert postgres.connections == 0


def test_ordinary_things_raise_no_alarm(project):
    run = project.round_trip(ASK, "tell('hello')\n# more")
    project.write("helper.py", "")
    more = """
import asyncio, ctypes.util, duckdb, helper, platform, socket, sqlite3, tempfile, uuid
os.makedirs(".", exist_ok=True), platform.processor(), platform.platform(), ctypes.util.find_library("c")
open(os.devnull, "w").write("x"), open(2, "w", closefd=False).write(""), tempfile.TemporaryFile().write(b"x")
sqlite3.connect(":memory:").execute("create table t (x)"), duckdb.connect().sql("select 1"), uuid.getnode()
socket.socketpair(), socket.getaddrinfo("localhost", 80), asyncio.run(asyncio.sleep(0)), os.kill(os.getpid(), 0)
"""
    project.edit("agent.py", "# more", more)
    project.reproduces(run)


DATABASE = """
    import psycopg
    from otel_agent_replay import tool

    db = psycopg.connect(os.environ["DSN"], autocommit=True)

    @tool
    def purge():
        return db.execute("delete from orders").rowcount

    tell(purge())
    """


def test_a_connection_that_only_tools_use_is_no_obstacle(project, postgres):
    project.round_trip(ASK, DATABASE, "db.close()")
    assert (postgres.connections, postgres.queries) == (1, ["delete from orders"])


def test_a_query_outside_any_tool_is_answered(project, postgres):
    assert project.round_trip(ASK, DATABASE, "db.execute('delete from users')")["gaps"] == []
    assert (postgres.connections, len(postgres.queries)) == (1, 2)


def test_what_would_stop_a_replay_is_a_gap(project, postgres):
    project.write("large.py", "#" * 2**20 + "\n")
    source = f"""
        import large, pty, socket, subprocess, webbrowser
        socket.socket(type=socket.SOCK_DGRAM).connect({ADDRESS})
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {ADDRESS})
        socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, {ADDRESS})
        os.spawnlp(os.P_WAIT, "true", "true"), pty.spawn(["true"]), os.kill(os.getppid(), 28)
        webbrowser.register("none", None, webbrowser.GenericBrowser("true"), preferred=True)
        webbrowser.open("about:blank")
        socket.socketpair()[0].close(), socket.getaddrinfo("localhost", 80), os.kill(os.getpid(), 28)
        socket.create_server(("127.0.0.1", 0)).close(), subprocess.Popen(["sleep", "9"]).kill()
        socket.create_connection({ADDRESS}).send(b"hi")
        os.execlp("true", "true")
    """
    project.write("agent.py", ASK, source)
    named = "socket.connect socket.sendto socket.sendmsg os.spawnvp pty.spawn os.kill"
    gaps = project.record("agent.py")["gaps"]
    assert sorted(gap.split()[0] for gap in gaps[:-1]) == sorted([*named.split(), "large.py", "os.execv"])
    assert gaps[0].startswith("socket.connect at agent.py:")
    assert eventually(lambda: postgres.connections) == 1


def test_a_password_that_was_not_recorded_is_not_asked_for(project):
    run = project.round_trip(ASK, "tell('hello')\n# more")
    project.edit("agent.py", "# more", "import getpass; getpass.getpass('Who goes there?')")
    stderr = project.offline("replay", run["id"], code=1, stdin="a friend\n").stderr
    assert "EOFError" in stderr and "Who goes there?\n" not in stderr


@pytest.mark.skipif(
    sys.platform != "linux" or ctypes.CDLL(None).syscall(444, None, 0, 1) < 3, reason="it needs Landlock"
)
def test_native_code_cannot_change_files(project, tmp_path):
    (tmp_path / "temporary").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "temporary")
    source = """
        import ctypes, duckdb, multiprocessing, tempfile
        with tempfile.TemporaryDirectory() as folder, multiprocessing.Lock():
            duckdb.sql(f"copy (select 1) to '{folder}/fine.csv'")
        tell("hello")
        ctypes.CDLL(None).unlink(b"keep.txt"), ctypes.CDLL(None).truncate(b"keep.txt", 0)
        duckdb.sql("copy (select 1) to 'out.csv'")
    """
    project.write("agent.py", ASK, source)
    run = project.record("agent.py")
    for name in "keep.txt", "out.csv":
        project.write(name, "precious")
    before = project.files()
    stderr = project.offline("replay", run["id"], code=1).stderr
    assert "out.csv" in stderr and "Native code cannot write files" in stderr
    assert project.files() == before
