"""Connections that no other hook knows are recorded as turns, and replay with no server."""

import random
import socketserver
import ssl
import threading
import time
from contextlib import suppress

import pytest
import trustme
from support.project import free_port, http
from websockets.sync.server import serve

from otel_agent_replay import open_store

TOKEN = "Qw7e" * 6


class Lines(socketserver.StreamRequestHandler):
    """Greets, and answers each line with a number that a replay cannot guess."""

    def handle(self):
        self.server.connections.append(self.client_address)
        with suppress(OSError):
            if self.server.is_secure:
                self.start_tls()
            self.connection.sendall(b"hello\n")
            for line in iter(lambda: self.rfile.readline(), b""):
                self.answer(line.strip())
                if line == b"quit\n":
                    return
            if not isinstance(self.connection, ssl.SSLSocket):
                self.connection.sendall(b"that was all\n")

    def answer(self, line):
        if line == b"slow":
            time.sleep(0.6)
        if line.startswith(b"size"):
            self.connection.sendall(b"\xff" * int(line[4:]))
        self.connection.sendall(b"%b %d\n" % (line[:20], random.getrandbits(30)))
        if line == b"starttls":
            self.start_tls()

    def start_tls(self):
        self.request = self.server.context.wrap_socket(self.request.dup(), server_side=True)
        self.setup()

    def finish(self):
        super().finish()
        self.request.close()


def chat(connection):
    connection.send("welcome")
    for message in connection:
        if message == "bye":
            connection.close(4001, "as asked")
            return
        connection.ping()
        connection.send([message, message] if isinstance(message, bytes) else f"{message} {random.random()}")


def check_token(connection, request):
    return None if TOKEN in request.headers.get("Authorization", "") else connection.respond(403, "No.")


@pytest.fixture
def connections(project, tmp_path_factory):
    """Starts the servers that the project's variables name, and gives the list of their clients."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    folder, seen = tmp_path_factory.mktemp("sockets"), []
    authority.cert_pem.write_to_path(folder / "ca.pem")
    servers = {name: socketserver.ThreadingTCPServer(("127.0.0.1", 0), Lines) for name in ("PLAIN", "SECURE")}
    project.env |= {name: str(server.server_address[1]) for name, server in servers.items()}
    servers["UNIX"] = socketserver.ThreadingUnixStreamServer(str(folder / "s"), Lines)
    for name, server in servers.items():
        vars(server).update(
            connections=seen, context=context, is_secure=name == "SECURE", daemon_threads=True
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def note(connection, request):
        seen.append(request.path)
        return check_token(connection, request)

    for name, tls in ("WS", None), ("WSS", context):
        servers[name] = server = serve(chat, "127.0.0.1", 0, ssl=tls, process_request=note)
        project.env[name] = f"{name.lower()}://localhost:{server.socket.getsockname()[1]}/chat"
        threading.Thread(target=server.serve_forever, daemon=True).start()
    project.env |= {"UNIX": str(folder / "s"), "CA": str(folder / "ca.pem"), "CLOSED": str(free_port())}
    yield seen
    for server in servers.values():
        server.shutdown()
        server.socket.close()


def replays_offline(project, connections, *source):
    project.write("agent.py", PRELUDE, *source)
    run = project.record("agent.py")
    count = len(connections)
    assert run["gaps"] == []
    project.reproduces(run)
    assert len(connections) == count
    return run


def exported(project):
    project.offline("export", "last", "--format", "otlp", "-o", project.dir.parent / "run.json")
    return (project.dir.parent / "run.json").read_text()


PRELUDE = """
    import asyncio, os, select, socket, ssl, threading
    PLAIN, SECURE, CLOSED = (("localhost", int(os.environ[name])) for name in ("PLAIN", "SECURE", "CLOSED"))
    context = ssl.create_default_context(cafile=os.environ["CA"])
    secret = "Qw7e" * 6

    def attempt(work):
        try:
            print(work())
        except Exception as error:
            print(type(error), error)
"""

BLOCKING = r"""
    from otel_agent_replay import tool

    def talk(sock):
        file = sock.makefile("rwb")
        print(file.readline())
        file.write(b"one\ntwo\nsize 70000\n"), file.flush()
        print(file.readline(), file.readline(), len(file.readline()), sock.getpeername())
        sock.sendall(b"quit\n")
        print(file.readline(), file.read())
        file.close(), sock.close()

    talk(socket.create_connection(PLAIN))
    talk(context.wrap_socket(socket.create_connection(SECURE), server_hostname="localhost"))
    (early := context.wrap_socket(socket.socket(), server_hostname="localhost")).connect(SECURE)
    print(early.getpeercert()["subjectAltName"], early.version(), type(early))
    talk(early)
    (local := socket.socket(socket.AF_UNIX)).connect(os.environ["UNIX"])
    talk(local)
    attempt(lambda: socket.create_connection(CLOSED))
    (ended := socket.create_connection(PLAIN)).sendall(b"quit\n")
    if not os.fork():
        ended.close(), os._exit(0)
    os.wait()
    print(ended.makefile().read(), ended.recv(1))
    for bad in lambda: ended.recv(-1), lambda: ended.sendall("text"):
        attempt(bad)
    attempt(lambda: context.wrap_socket(socket.create_connection(SECURE), server_hostname="other.example"))
    print(socket.socket().connect_ex(CLOSED), socket.gethostbyname("localhost"), socket.getaddrinfo(*PLAIN))

    sock = socket.create_connection(PLAIN, timeout=0.1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(select.select([sock], [], [], 9)[0] == [sock], sock.recv(2, socket.MSG_PEEK), sock.recv(99))
    sock.send(b"slow\n")
    attempt(lambda: sock.recv(99))
    sock.settimeout(9)
    print(sock.recv(99))
    sock.sendmsg([b"sl", b"ow\n"])
    print(select.select([sock], [], [], 0.1)[0], len(select.select([sock], [], [], 9)[0]), sock.recv(99))
    sock.sendall(b"starttls\n"), sock.recv(99)
    sock = context.wrap_socket(sock, server_hostname="localhost")
    sock.sendall(f"PASS {secret}\n".encode())
    print(len(sock.recv(99)) > 0)

    @tool
    def ask(text):
        sock.sendall(text.encode() + b"\n")
        return sock.recv(99).decode()

    print(ask("in a tool"), sock.write(b"outside\n"), sock.read(99), ask("again"))

    duplex, lines = socket.create_connection(PLAIN), []
    (reader := threading.Thread(target=lambda: lines.extend(duplex.makefile()))).start()
    for number in range(20):
        duplex.sendall(b"%d\n" % number)
    duplex.shutdown(socket.SHUT_WR), reader.join()
    print(lines)
"""

LOOPS = r"""
    import uvloop

    async def talk(reader, writer):
        print(await reader.readline(), writer.get_extra_info("peername"), writer.get_extra_info("cipher"))
        writer.writelines([b"one\n", b"size 200000\n"])
        await writer.drain()
        print(await reader.readline(), len(await reader.readexactly(200000)), await reader.readline())
        writer.write(b"quit\n")
        print(await reader.read())
        writer.close()

    async def main():
        await asyncio.gather(talk(*await asyncio.open_connection(*PLAIN)))
        await talk(*await asyncio.open_connection(*SECURE, ssl=context))
        await talk(*await asyncio.open_unix_connection(os.environ["UNIX"]))
        loop, sock = asyncio.get_running_loop(), socket.socket()
        sock.setblocking(False)
        await loop.sock_connect(sock, PLAIN)
        await talk(*await asyncio.open_connection(sock=sock))
        with socket.socket() as sock:
            sock.setblocking(False)
            await loop.sock_connect(sock, PLAIN)
            print(await loop.sock_recv(sock, 99), await loop.sock_sendall(sock, b"a\n"), await loop.sock_recv(sock, 99))
        reader, writer = await asyncio.open_connection(*PLAIN)
        writer.write(b"starttls\n")
        print(await reader.readline(), await reader.readline())
        await writer.start_tls(context, server_hostname="localhost")
        writer.write(b"slow\n")
        with socket.socket() as refused:
            refused.setblocking(False)
            failing = asyncio.wait_for(reader.readline(), 0.1), asyncio.open_connection(*CLOSED)
            for each in *failing, loop.sock_connect(refused, CLOSED):
                try:
                    await each
                except OSError as error:
                    print(type(error), error)
        print(await reader.readline())
        writer.close()
        await writer.wait_closed()

    asyncio.run(main())
    uvloop.run(main())
"""

WEBSOCKETS = r"""
    import aiohttp, uvloop, websocket, websockets
    from websockets.sync.client import connect
    WS, WSS, headers = os.environ["WS"], os.environ["WSS"], {"Authorization": f"Bearer {secret}"}

    for url, tls in (WS, None), (WSS, context):
        with connect(url, ssl=tls, additional_headers=headers, proxy=None) as chat:
            print(chat.recv(), chat.send("hi there"), chat.recv(), chat.ping().wait(9))
            print(chat.send([b"\xff" * 70000, b"!"]), len(chat.recv()))
            attempt(lambda: chat.recv(0.05))
        print(chat.close_code)
    attempt(lambda: connect(WS, proxy=None).__enter__())

    chat = websocket.create_connection(WSS, header=headers, sslopt={"context": context})
    print(chat.recv(), chat.send("hi"), chat.recv(), chat.send("bye"), chat.recv_data())

    from otel_agent_replay import tool
    shared = []

    @tool
    async def announce():
        await shared[-1].send("from a tool")

    async def main():
        async with websockets.connect(WSS, ssl=context, additional_headers=headers, proxy=None) as chat:
            shared.append(chat)
            print(await chat.recv(), await announce(), await chat.recv())
            await chat.send("one"), await chat.send("two"), await chat.send("bye")
            try:
                async for message in chat:
                    print(message)
            except websockets.ConnectionClosed as closed:
                print(closed.rcvd)
        async with aiohttp.ClientSession() as session:
            async with session.ws_connect(WSS, ssl=context, headers=headers, compress=15) as chat:
                print(await chat.receive_str(), await chat.send_str("hi"), await chat.receive_str())
            async with session.ws_connect(WS, headers=headers) as chat:
                print(await chat.send_str("bye"), [message.data async for message in chat], chat.close_code)
            try:
                await session.ws_connect(WS)
            except aiohttp.WSServerHandshakeError as error:
                print(error.status)

    asyncio.run(main())
    uvloop.run(main())
"""


def test_blocking_sockets_replay_above_tls(project, connections):
    run = replays_offline(project, connections, BLOCKING)
    for expected in "ConnectionRefusedError", "SSLCertVerificationError", "timed out", "that was all":
        assert expected in run["stdout"]
    assert "<class 'ssl.SSLSocket'>" in run["stdout"] and TOKEN not in exported(project)
    project.reproduces(run, "--run-tool", "ask")


def test_the_transports_of_both_event_loops_replay(project, connections):
    run = replays_offline(project, connections, LOOPS)
    assert run["stdout"].count("TimeoutError") == 2


def test_websocket_clients_replay_as_messages(project, connections):
    run = replays_offline(project, connections, WEBSOCKETS)
    assert "4001" in run["stdout"] and "403" in run["stdout"]
    assert "hi there" in (stored := exported(project)) and TOKEN not in stored
    project.edit("agent.py", "hi there", "good day")
    divergence = project.diverges(run)
    assert (divergence["recorded"], divergence["actual"]) == ("hi there", "good day")


def test_only_a_change_of_bytes_diverges_and_a_replay_never_hangs(project, connections):
    source = r"""
        sock = socket.create_connection(PLAIN)
        file = sock.makefile("rb")
        print(file.readline())
        sock.sendall(b"first\n"), print(file.readline())
        sock.sendall(b"last\n")
    """
    run = replays_offline(project, connections, source)
    project.edit("agent.py", r'sock.sendall(b"first\n")', r'sock.send(b"fir"), sock.send(b"st\n")')
    project.reproduces(run)
    for old, new, shown in ("last", "lost", "last"), ('b"fir"', 'b"wor"', "first"):
        project.edit("agent.py", old, new)
        divergence = project.diverges(run)
        assert shown in divergence["recorded"] and shown not in divergence["actual"]
    project.edit("agent.py", r'sock.send(b"wor"), sock.send(b"st\n"), ', "")
    assert "wait for data from localhost" in project.diverges(run)["summary"]


def test_what_cannot_be_recorded_is_a_gap_and_does_no_harm(project, connections):
    source = r"""
        sock = socket.create_connection(PLAIN)
        sock.sendall(b"size 9000000\nquit\n")
        print(len(sock.makefile("rb").read()) > 9000000)
        outgoing = ssl.MemoryBIO()
        attempt(context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake)
        socket.create_connection(SECURE).sendall(outgoing.read())
    """
    project.write("agent.py", PRELUDE, source)
    run = project.record("agent.py")
    assert run["stdout"].startswith("True")
    assert [("8 MiB" in gap, "encrypted" in gap) for gap in run["gaps"]] == [(True, False), (False, True)]
    assert project.offline("replay", run["trace_id"], code=None).returncode in (1, 2)


def test_http_on_a_socket_of_the_agents_own_is_an_http_effect(project, connections):
    source = """
        import http.client
        address = "127.0.0.1", int(os.environ["SERVICE_URL"].rpartition(":")[2])

        class Own(http.client.HTTPConnection):
            def connect(self):
                self.sock = socket.create_connection(address)

        given = http.client.HTTPConnection("given")
        given.sock = socket.create_connection(address)
        for connection in Own("own"), given:
            connection.request("GET", "/")
            print(connection.getresponse().status)
    """
    run = replays_offline(project, connections, source)
    assert [step["kind"] for step in run["steps"]] == ["http", "http"]


def test_a_connection_that_an_earlier_request_opened_is_a_gap_and_may_still_replay(project, connections):
    source = r"""
        kept = []

        async def app(scope, receive, send):
            if scope["type"] == "http" and scope["path"] != "/":
                if not kept:
                    kept.append(socket.create_connection(PLAIN))
                kept[0].sendall(b"ask\n")
                while b"ask" not in (answer := kept[0].recv(99)):
                    pass
                assert scope["path"] != "/boom", answer
            if scope["type"] == "http":
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body"})
    """
    project.write("service.py", PRELUDE, source)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = "run", "--capture", "--", "uvicorn", "service:app", "--port", port
    with project.background(*command, until=lambda: http(url)[0]):
        assert [http(url + path)[0] for path in ("/fine", "/boom")] == [200, 500]
    [run] = [run for run in open_store(project.home).runs() if "ask" in str(run["error"])]
    assert "an earlier request" in project.json("show", run["trace_id"])["gaps"][0]
    project.offline("replay", run["trace_id"])
