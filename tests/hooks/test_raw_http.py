"""HTTP on a raw socket is an HTTP or model effect, and a socket's other uses are recorded or give a gap."""

import ssl

import trustme
from support.world import World, say

CLIENT = r"""
    import asyncio, json, os, socket, ssl, urllib.parse

    def place(name="OPENAI_BASE_URL"):
        return "localhost", urllib.parse.urlsplit(os.environ[name]).port

    def request(text, *headers, **more):
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}], **more}).encode()
        lines = ["POST /v1/chat/completions HTTP/1.1", "Host: model", f"Content-Length: {len(body)}"]
        lines += [f"Authorization: Bearer {os.environ['OPENAI_API_KEY']}", *headers, "", ""]
        return "\r\n".join(lines).encode() + body

    def response(file):
        head = b"".join(iter(file.readline, b"\r\n")).lower()
        if b"chunked" not in head:
            return file.read(int(head.split(b"content-length: ")[1].split()[0]))
        chunks = [file.read(size + 2) for size in iter(lambda: int(file.readline(), 16), 0)]
        file.readline()
        return b"".join(chunks)
"""

CASES = r"""
    context = ssl.create_default_context(cafile=os.environ["CA"])
    plain = socket.create_connection(place())
    secure = context.wrap_socket(socket.create_connection(place("SECURE_URL")), server_hostname="localhost")
    for sock in plain, secure:
        file = sock.makefile("rb")
        for byte in request("bit by bit"):
            sock.send(bytes([byte]))
        print(response(file))
        sock.sendall(request("streamed", stream=True) + request("pipelined"))
        print(response(file), response(file))
        sock.sendall(request("last", "Connection: close"))
        print(file.read().partition(b"\r\n\r\n")[2])

    async def ask(text):
        reader, writer = await asyncio.open_connection(*place("SECURE_URL"), ssl=context)
        writer.write(request(text, "Connection: close"))
        print((await reader.read()).partition(b"\r\n\r\n")[2])
        writer.close()

    async def main():
        await asyncio.gather(ask("one"), ask("two"))
    asyncio.run(main())
"""


def test_requests_are_model_calls_whole_streamed_and_over_tls(project, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = World(tls=context)
    project.env |= {"CA": str(tmp_path / "ca.pem"), "SECURE_URL": secure.url}
    project.write("agent.py", CLIENT, CASES)
    try:
        run = project.record("agent.py")
    finally:
        secure.close()
    assert [step["kind"] for step in run["steps"]] == ["model"] * 10
    assert run["gaps"] == []
    project.reproduces(run)


def test_a_replay_may_use_more_connections_or_fewer(project, world):
    world.turns = [say("{nonce}")]
    work = """
        sock = None
        for number in range(3):
            if sock is None or number == 1:
                sock = socket.create_connection(place())
            sock.sendall(request(str(number)))
            print(response(sock.makefile("rb")))
    """
    run = project.round_trip(CLIENT, work)
    project.edit("agent.py", "number == 1", "number > 0")
    project.reproduces(run)
    project.edit("agent.py", "number > 0", "False")
    project.reproduces(run)


def test_a_descriptor_is_followed_through_os_read_and_os_write(project):
    work = """
        sock = socket.create_connection(place())
        os.write(sock.fileno(), request("by descriptor", "Connection: close"))
        print(b"".join(iter(lambda: os.read(sock.fileno(), 100), b""))[-300:])
    """
    assert project.round_trip(CLIENT, work)["gaps"] == []


def test_what_bypasses_the_tap_gives_a_gap(project):
    project.write(
        "agent.py", CLIENT, 'sock = socket.create_connection(place())\nos.writev(sock.fileno(), [b"x"])'
    )
    run = project.record("agent.py")
    assert "os.writev" in run["gaps"][0]
    project.diverges(run)


def test_a_connection_from_outside_capture_gives_a_gap(project):
    work = """
        import http.client, otel_agent_replay
        pooled = http.client.HTTPConnection(*place())
        pooled.connect()
        before = socket.create_connection(place())
        with otel_agent_replay.capture("first"):
            pass
        between = socket.create_connection(place())
        with otel_agent_replay.capture("second"):
            before.sendall(request("a"))
            between.sendall(request("b"))
            pooled.request("GET", "/")
            pooled.getresponse().read()
    """
    project.write("agent.py", CLIENT, work)
    project.shell("python", "agent.py")
    gaps = project.json("show", "last")["gaps"]
    assert len(gaps) == 2 and all("opened outside capture()" in gap for gap in gaps)
