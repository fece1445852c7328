"""Every HTTP client against every kind of response. A bare run, a recording and a replay print the same."""

import itertools
import ssl
import time

import pytest
import trustme
from support.project import free_port
from support.world import World

CLIENTS = r"""
    import asyncio, contextlib, hashlib, http.client, io, os, sys, time, traceback, urllib.request
    import aiohttp, httpx, httpx2, requests, urllib3

    URL = os.environ["SERVICE_URL"]
    loop = asyncio.new_event_loop()

    def pieces():
        yield b"one,"
        yield b"two"

    async def async_pieces():
        for piece in pieces():
            yield piece

    def with_httpx(module):
        client = module.Client(follow_redirects=True)
        def fetch(method, url, body, timeout, most):
            content = pieces() if body is pieces else body
            with client.stream(method, url, content=content, timeout=timeout) as response:
                return response.status_code, next(response.iter_lines()) if most else response.read()
        return fetch

    def with_async_httpx(module):
        client = module.AsyncClient(follow_redirects=True)
        async def fetch(method, url, body, timeout, most):
            content = async_pieces() if body is pieces else body
            async with client.stream(method, url, content=content, timeout=timeout) as response:
                if most:
                    async for line in response.aiter_lines():
                        return response.status_code, line
                return response.status_code, await response.aread()
        return lambda *args: loop.run_until_complete(fetch(*args))

    session, pool = requests.Session(), urllib3.PoolManager(retries=urllib3.Retry(0, redirect=3).new(total=3, connect=0, read=0))
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())

    def with_requests(method, url, body, timeout, most):
        data = pieces() if body is pieces else body
        with session.request(method, url, data=data, timeout=timeout, stream=True) as response:
            return response.status_code, next(response.iter_lines()) if most else response.content

    def with_urllib3(method, url, body, timeout, most):
        data = pieces() if body is pieces else body
        with pool.request(method, url, body=data, timeout=timeout, preload_content=False) as response:
            return response.status, next(response.stream(decode_content=True)) if most else response.read()

    def plain(response, most):
        if response.headers["content-encoding"] == "gzip":
            import zlib
            return zlib.decompressobj(31).decompress(response.read1() if most else response.read())
        return response.readline() if most else response.read()

    def with_urllib(method, url, body, timeout, most):
        request = urllib.request.Request(url, pieces() if body is pieces else body, method=method)
        with opener.open(request, timeout=timeout) as response:
            return response.status, plain(response, most)

    def with_http_client(method, url, body, timeout, most):
        scheme, _, host, path = url.split("/", 3)
        kind = http.client.HTTPSConnection if scheme == "https:" else http.client.HTTPConnection
        connection = kind(host, timeout=timeout)
        connection.request(method, "/" + path, pieces() if body is pieces else body)
        with contextlib.suppress(TypeError):
            connection.getresponse(buffering=True)  # as urllib3 1 tries first
        with connection.getresponse() as response:
            return response.status, plain(response, most)

    async def open_session():
        return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), trust_env=True)

    shared = loop.run_until_complete(open_session())

    async def with_aiohttp(method, url, body, timeout, most):
        data, limit = async_pieces() if body is pieces else body, aiohttp.ClientTimeout(sock_read=timeout)
        async with shared.request(method, url, data=data, timeout=limit) as response:
            return response.status, await (response.content.readline() if most else response.read())

    CLIENTS = {
        "httpx2": with_httpx(httpx2),
        "httpx": with_httpx(httpx),
        "async httpx2": with_async_httpx(httpx2),
        "async httpx": with_async_httpx(httpx),
        "requests": with_requests,
        "urllib3": with_urllib3,
        "urllib": with_urllib,
        "http.client": with_http_client,
        "aiohttp": lambda *args: loop.run_until_complete(with_aiohttp(*args)),
    }

    def each(method, path, body=None, timeout=30, most=False):
        for name, fetch in CLIENTS.items():
            try:
                status, content = fetch(method, URL + path if path[0] == "/" else path, body, timeout, most)
                print(name, path, status, content if len(content) < 99 else hashlib.md5(content).hexdigest())
            except Exception as error:
                frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
                import re
                text = re.sub("0x[0-9a-f]+", "", str(error))
                print(name, path, type(error), text, type(error.__cause__), frames)
"""
CLOSE = "loop.run_until_complete(shared.close())\n"
NAMES = 9


def endless():
    for number in itertools.count():
        yield b"tick %d\n" % number
        time.sleep(0.05)


def raw(data, *, then_wait=0):
    def route(handler):
        handler.wfile.write(data)
        time.sleep(then_wait)
        handler.close_connection = True

    return route


def add_routes(world):
    ok, chunked = b"HTTP/1.1 200 OK\r\n", b"transfer-encoding: chunked\r\n\r\n"
    world.routes |= {
        "/binary": lambda h: h.send(200, bytes(range(256)) * 999, "application/octet-stream"),
        "/chunks": lambda h: h.stream([b"caf\xc3", b"\xa9\n", b"x" * 70_000]),
        "/echo": lambda h: h.send(200, h.received.raw),
        "/login": lambda h: h.send(302, b"", headers={"location": "/home", "set-cookie": "theme=dark"}),
        "/home": lambda h: h.send_json(200, "cookie" in h.received.headers),
        "/endless": lambda h: h.stream(endless()),
        "/none": lambda h: h.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n"),
        "/same": lambda h: h.wfile.write(b"HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n"),
        "/broken": lambda h: h.send_json(503, {"error": "later"}),
        "/old": raw(b"HTTP/1.0 200 OK\r\n\r\nuntil the end"),
        "/cut": raw(ok + b"content-length: 50\r\n\r\nonly this"),
        "/cut-chunks": raw(ok + chunked + b"4\r\nonly\r\n"),
        "/hangs-up": raw(b""),
        "/nonsense": raw(b"this is not HTTP\r\n\r\n"),
        "/silent": raw(b"", then_wait=5),
        "/stalls": raw(ok + chunked + b"4\r\nonly\r\n", then_wait=5),
    }


@pytest.fixture
def secure_world(project, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := tmp_path / "authority.pem")
    project.world = world = World(context)
    project.env |= {"SERVICE_URL": world.url, "SSL_CERT_FILE": str(bundle), "REQUESTS_CA_BUNDLE": str(bundle)}
    yield world
    world.close()


def is_invisible(project, *source):
    project.write("agent.py", *source)
    bare = project.shell("python", "agent.py")
    sent = [(request.method, request.path, len(request.raw)) for request in project.world.requests]
    project.world.requests.clear()
    run = project.record("agent.py")
    assert run["stdout"].splitlines() == bare.stdout.splitlines()
    assert [(request.method, request.path, len(request.raw)) for request in project.world.requests] == sent
    assert run["gaps"] == []
    assert project.offline("replay", run["trace_id"]).stdout.splitlines() == run["stdout"].splitlines()
    return run


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls and gzip"])
def test_every_client_meets_every_kind_of_response(project, request, secure):
    world = request.getfixturevalue("secure_world" if secure else "world")
    world.gzip, world.data["tides"] = secure, ["ebb"]
    add_routes(world)
    project.env["CLOSED_URL"] = f"{world.url.rpartition(':')[0]}:{free_port()}/"
    cases = """
        for path in "data/tides binary chunks login none same broken old cut cut-chunks hangs-up nonsense".split():
            each("GET", "/" + path)
        each("HEAD", "/binary")
        each("POST", "/echo", bytes(range(256)))
        each("PUT", "/echo", pieces)
        each("GET", "/endless", most=True)
        each("GET", os.environ["CLOSED_URL"])
        each("POST", os.environ["CLOSED_URL"], pieces)
        each("GET", "/data/tides")
    """
    is_invisible(project, CLIENTS, cases, CLOSE)


def test_timeouts_come_back(project, world):
    add_routes(world)
    cases = """
        each("GET", "/silent", timeout=0.1)
        each("GET", "/stalls", timeout=0.4)
    """
    run = project.round_trip(CLIENTS, cases, CLOSE)
    assert run["stdout"].count("Timeout") >= 2 * NAMES - 1


def test_a_proxy_is_not_needed_on_replay(project, world):
    target = f"http://127.0.0.1:{free_port()}/page"
    world.routes[target] = lambda handler: handler.send_json(200, "by proxy")
    project.env["http_proxy"] = world.url
    cases = f"""
        pool = urllib3.ProxyManager(URL)
        del CLIENTS["http.client"]
        each("GET", "{target}")
    """
    run = project.round_trip(CLIENTS, cases, CLOSE)
    assert run["stdout"].count("by proxy") == NAMES - 1
    del project.env["http_proxy"]
    project.reproduces(run)


UPLOADS = """
    import asyncio, io, os, time
    import aiohttp, httpx2, requests

    URL = os.environ["SERVICE_URL"] + "/upload"

    def stamped(label):
        yield f"{label} {time.time()}".encode()

    async def async_stamped(label):
        yield f"{label} {time.time()}".encode()

    print(requests.post(URL, files={"f": ("a.bin", b"\\xff\\0")}, data={"by": "requests form"}).json())
    print(httpx2.post(URL, files={"f": open("data.txt", "rb")}).json())
    print(requests.put(URL, data=open("data.txt", "rb")).json())
    print(httpx2.post(URL, content=stamped("httpx stream")).json())

    async def main():
        form = aiohttp.FormData({"by": "aiohttp form", "f": io.BytesIO(b"\\xff")})
        async with aiohttp.ClientSession() as session:
            for data in form, open("data.txt", "rb"), async_stamped("aiohttp stream"), "text", {"a": "b"}:
                print(await (await session.post(URL, data=data)).json())

    asyncio.run(main())
"""


def test_uploads_are_matched_on_their_content(project):
    project.write("data.txt", "high water")
    run = project.round_trip(UPLOADS)
    assert run["gaps"] == []
    for step, label in (1, "requests form"), (4, "httpx stream"), (5, "aiohttp form"), (7, "aiohttp stream"):
        project.write("agent.py", UPLOADS.replace(label, "changed"))
        assert project.diverges(run)["step"] == step


def test_streams_stay_incremental_and_may_be_abandoned(project, world):
    add_routes(world)
    is_invisible(
        project,
        """
        import os, httpx2, requests, urllib.request
        URL = os.environ["SERVICE_URL"]
        print([len(chunk) for chunk in requests.get(URL + "/chunks", stream=True).iter_content(None)])
        print(urllib.request.urlopen(URL + "/endless").readline())
        kept = requests.get(URL + "/endless", stream=True).iter_lines()
        print(next(kept), next(kept))
        client = httpx2.Client()
        lines = client.send(client.build_request("GET", URL + "/endless"), stream=True).iter_lines()
        print(next(lines), next(kept))
        print(requests.get(URL + "/binary", stream=True).status_code)
        """,
    )


def test_reading_past_where_the_recording_stopped_diverges(project, world):
    add_routes(world)
    run = project.round_trip("""
        import os, urllib.request
        with urllib.request.urlopen(os.environ["SERVICE_URL"] + "/endless") as response:
            print(response.readline())
    """)
    project.edit("agent.py", "readline", "read")
    assert "closed early" in project.diverges(run)["summary"]


def test_botocore(project, secure_world):
    secure_world.routes["/bucket/key"] = lambda handler: handler.send(
        200, b"" if handler.received.raw else b"kept"
    )
    secure_world.failures = [503]
    run = project.round_trip("""
        import os, botocore.session
        def client(service):
            return botocore.session.get_session().create_client(
                service, "us-east-1", endpoint_url=os.environ["SERVICE_URL"],
                aws_access_key_id="test", aws_secret_access_key="test")
        bedrock, s3 = client("bedrock-runtime"), client("s3")
        ask = {"modelId": "nova", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
        print(bedrock.converse(**ask)["output"], list(bedrock.converse_stream(**ask)["stream"]))
        s3.put_object(Bucket="bucket", Key="key", Body=b"kept")
        print(s3.get_object(Bucket="bucket", Key="key")["Body"].read())
    """)
    assert [step["kind"] for step in run["steps"]] == ["model", "model", "http", "http"]
