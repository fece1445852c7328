"""Each worker, each task of a pool and each greenlet gets its own draws and answers back, in order."""

import random
import socketserver
import ssl
import threading
import time

import pytest
import trustme
from support.agents import ASK
from support.project import free_port, http

WORKERS = """
    import multiprocessing, os, random, time, uuid
    from concurrent.futures import ProcessPoolExecutor
    try:
        from numpy.random import random as native_draw
    except ImportError:
        native_draw = float

    AT_IMPORT = uuid.uuid4()

    def draw(_=None):
        time.sleep(0.002 * (os.getpid() % 5))
        return random.random(), uuid.uuid4().hex, native_draw()

    def show():
        print(AT_IMPORT, draw(), flush=True)

    if __name__ == "__main__":
        context = multiprocessing.get_context(os.environ["METHOD"])
        for _ in range(2):
            worker = context.Process(target=show)
            worker.start()
            worker.join()
        with context.Pool(2) as pool:
            print(pool.map(draw, range(9)), list(pool.imap(draw, range(3))), pool.apply(draw))
        with ProcessPoolExecutor(2, context) as executor:
            print(list(executor.map(draw, range(5))), executor.submit(draw).result())
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", pytest.param("spawn", marks=pytest.mark.thorough)])
def test_tasks_get_their_draws_whichever_worker_takes_them(project, method):
    project.env["METHOD"] = method
    run = project.round_trip(WORKERS)
    project.edit("agent.py", "Pool(2)", "Pool(1)")
    project.edit("agent.py", "Executor(2", "Executor(1")
    project.reproduces(run)


GREENLETS = """
    import gevent, os, psycopg, random, redis, socket, ssl
    from otel_agent_replay import tool

    @tool
    def nap(seconds):
        gevent.sleep(seconds)
        return random.random()

    def work(number):
        print("start", number)
        print("napped", number, nap(0.15 - number * 0.05))
        print("end", number, ask("the same"), random.random())

    def talk(name):
        sock = socket.create_connection(("localhost", int(os.environ[name])), timeout=9)
        if name == "SECURE":
            sock = ssl.create_default_context(cafile=os.environ["CA"]).wrap_socket(sock, server_hostname="localhost")
        with sock, sock.makefile("rb") as file:
            for line in b"slow\\n" if name == "PLAIN" else b"quick\\n", b"quit\\n":
                print(name, file.readline())
                sock.sendall(line)
            print(name, file.readline())

    def query(seconds):
        with psycopg.connect(os.environ["DATABASE_URL"]) as database:
            number = database.execute("select random(), pg_sleep(%s)", [seconds]).fetchone()
        print(seconds, number, redis.Redis.from_url(os.environ["REDIS_URL"]).incr("n"))

    gevent.joinall([gevent.spawn(query, seconds) for seconds in (0.3, 0.01)], raise_error=True)
    gevent.joinall([gevent.spawn(work, number) for number in range(3)], raise_error=True)
    gevent.joinall([gevent.spawn(talk, name) for name in ("PLAIN", "SECURE")], raise_error=True)
"""


class Lines(socketserver.StreamRequestHandler):
    """Greets, and answers each line with a number that a replay cannot guess."""

    def handle(self):
        self.server.connections.append(self.client_address)
        self.wfile.write(b"hello\n")
        for line in self.rfile:
            time.sleep(0.2 if line == b"slow\n" else 0)
            self.wfile.write(b"%d\n" % random.getrandbits(30))


@pytest.fixture
def connections(project, tmp_path):
    """Starts the servers whose ports are in PLAIN and SECURE, and gives the list of their clients."""
    authority, context, seen = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    project.env["CA"] = str(tmp_path / "ca.pem")
    servers = {name: socketserver.ThreadingTCPServer(("127.0.0.1", 0), Lines) for name in ("PLAIN", "SECURE")}
    servers["SECURE"].socket = context.wrap_socket(servers["SECURE"].socket, server_side=True)
    for name, server in servers.items():
        project.env[name] = str(server.server_address[1])
        vars(server).update(connections=seen, daemon_threads=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield seen
    for server in servers.values():
        server.shutdown()
        server.socket.close()


PATCH = "from gevent import monkey; monkey.patch_all()\n"


def test_greenlets_finish_in_the_recorded_order_and_their_sockets_replay(
    project, connections, postgres, redis
):
    project.write("agent.py", PATCH, ASK, GREENLETS)
    run = project.record("agent.py")
    count = len(connections)
    assert run["gaps"] == []
    project.reproduces(run)
    assert len(connections) == count == 2


SERVICE = """
    import os, socket, psycopg, redis
    cache = redis.Redis.from_url(os.environ["REDIS_URL"])

    def app(environ, start_response):
        if environ["PATH_INFO"] == "/work":
            with psycopg.connect(os.environ["DATABASE_URL"]) as database:
                number = database.execute("select random()").fetchone()
            with socket.create_connection(("localhost", int(os.environ["PLAIN"]))) as sock:
                sock.recv(99), sock.sendall(b"ping\\n")
                answer = ask(repr((number, cache.incr("n"), sock.recv(99))))
        start_response("200 OK", [])
        return [answer.encode()] if environ["PATH_INFO"] == "/work" else []
"""


def test_a_gunicorn_service_on_gevent_replays(project, connections, postgres, redis):
    project.write("service.py", ASK, SERVICE)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = "run", "--", "gunicorn", "-k", "gevent", "-b", f"127.0.0.1:{port}", "service:app"
    with project.background(*command, until=lambda: http(url)[0]):
        assert [http(f"{url}/work")[0] for _ in range(2)] == [200, 200]
    runs = [run for run in project.json("ls") if run["model_calls"]]
    assert len(runs) == 2
    for run in runs:
        assert project.json("replay", run["trace_id"])["verdict"] == "reproduced"
