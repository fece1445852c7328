"""Requests under Hypercorn, Daphne, Granian, Tornado and gunicorn's own ASGI worker, and to Falcon."""

import socket
from importlib.util import find_spec

import pytest
from hooks.test_servers import ASGI, CATCHES, FLASK, SERVERS, requests_of, serve
from hooks.test_servers import test_each_request_is_a_run_that_replays_alone as check_requests
from support.agents import ASK
from support.project import eventually, free_port, http

pytestmark = pytest.mark.thorough

QUART = """
    import quart
    app = quart.Quart(__name__)

    @app.before_serving
    async def warm_up():
        app.greeting = ask("warm up")

    @app.post("/ask")
    async def handle():
        return answer((await quart.request.json)["question"], quart.request.headers["authorization"]) + app.greeting

    if __name__ == "__main__":
        app.run(port=int(sys.argv[1]))
    """
NO_LIFESPAN = ASGI.replace(" + request.state.greeting", "").replace("lifespan=lifespan", "")
TORNADO = """
    import asyncio, tornado.httpserver, tornado.web, tornado.websocket

    class Ask(tornado.web.RequestHandler):
        async def post(self):
            question, token = json.loads(self.request.body)["question"], self.request.headers["authorization"]
            self.write(await asyncio.to_thread(answer, question, token))
            await self.flush()
            self.finish(self.settings["greeting"] + self.request.remote_ip)

    @tornado.web.stream_request_body
    class Upload(tornado.web.RequestHandler):
        body = b""

        async def data_received(self, chunk):
            self.body += chunk

        def post(self):
            self.finish(ask(self.body))

    class Refuse(tornado.web.RequestHandler):
        def get(self):
            raise tornado.web.HTTPError(418, reason=ask("why").split()[0])

    class Early(tornado.web.RequestHandler):
        def initialize(self):
            {}["early"]

    class Talk(tornado.websocket.WebSocketHandler): ...

    routes = [("/ask", Ask), ("/upload", Upload), ("/refuse", Refuse), ("/early", Early), ("/talk", Talk)]
    app = tornado.web.Application(routes, greeting="", compress_response=True, serve_traceback=True)
    """
TORNADO_MAIN = """
    async def main():
        tornado.web.Application().listen(0, "127.0.0.1")
        app.listen(int(sys.argv[1]), "127.0.0.1")
        await asyncio.sleep(0)
        app.settings["greeting"] = ask("warm up")
        await asyncio.Event().wait()

    asyncio.run(main())
    """
TORNADO_FORKS = """
    server = tornado.httpserver.HTTPServer(app)
    server.bind(int(sys.argv[1]), "127.0.0.1")
    server.start(2)
    tornado.ioloop.IOLoop.current().start()
    """
FALCON = """
    import falcon, falcon.asgi

    class Ask:
        def on_post(self, request, response):
            response.text = answer(request.get_media()["question"], request.auth)

    class AsyncAsk:
        async def on_post(self, request, response):
            response.text = answer((await request.get_media())["question"], request.auth)

    app, async_app = falcon.App(), falcon.asgi.App()
    app.add_route("/ask", Ask()), async_app.add_route("/ask", AsyncAsk())
    """
CUSTOM_WORKER = """
    from uvicorn.workers import UvicornWorker

    class Tuned(UvicornWorker): ...

    class AsgiTuned(UvicornWorker): ...
    """
UNRECORDED = """
    import asyncio, otel_agent_replay

    job = otel_agent_replay.capture()(lambda path: tell(path))

    async def app(scope, receive, send):
        if scope["type"] == "http":
            if scope["path"] == "/job":
                job("/job")
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": ask("plain").encode()})
        else:
            for _ in "startup", "shutdown":
                await send({"type": (await receive())["type"] + ".complete"})

    async def rsgi(scope, protocol):
        if scope.path == "/job":
            job("/job")
        protocol.response_str(200, [], ask("plain"))

    if __name__ == "__main__":
        from granian.server.embed import Server
        asyncio.run(Server(app, port=int(sys.argv[1]), interface="asginl").serve())
    """
BIND = "service:app --bind 127.0.0.1:{port}"
OTHERS = {  # each name starts with the package that it needs
    "hypercorn": (ASGI, f"hypercorn {BIND}"),
    "hypercorn wsgi": (FLASK, f"hypercorn {BIND} --workers 2"),
    "quart": (QUART, "python service.py {port}"),
    "daphne": (NO_LIFESPAN, "daphne -p {port} service:app"),
    "granian": (ASGI, "granian --interface asgi --port {port} service:app"),
    "granian wsgi": (FLASK, "granian --interface wsgi --port {port} service:app"),
    "gunicorn asgi": (ASGI, f"gunicorn {BIND} --worker-class asgi"),
    "falcon": (FALCON, f"gunicorn {BIND}"),
    "falcon asgi": (FALCON, "uvicorn service:async_app --port {port}"),
    "tornado": (TORNADO + TORNADO_MAIN, "python service.py {port}"),
    "tornado forks": (TORNADO + TORNADO_FORKS, "python service.py {port}"),
}
UNRECORDED_SERVERS = {
    "granian embedded": "python service.py {port}",
    "granian rsgi": "granian --interface rsgi --port {port} service:rsgi",
    "hypercorn trio": f"hypercorn {BIND} --worker-class trio",
}


def require(package):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")


@pytest.mark.parametrize("server", OTHERS)
def test_each_request_is_a_run_that_replays_alone(project, monkeypatch, server):
    require(server.split()[0])
    monkeypatch.setitem(SERVERS, server, OTHERS[server])
    check_requests(project, server)


@pytest.mark.parametrize("server", ["hypercorn", "tornado"])
def test_concurrent_requests_stay_apart_and_replay_with_their_host(project, monkeypatch, server):
    require(server)
    monkeypatch.setitem(SERVERS, server, OTHERS[server])
    bodies = serve(project, server, [f"question {number}" for number in range(4)], at_once=4)
    runs = requests_of(project)
    assert [run["model_calls"] for run in runs] == [1] * 4
    assert project.json("show", runs[0]["host"])["gaps"] == []
    assert sorted(project.offline("replay", runs[0]["host"]).stdout.splitlines()) == sorted(bodies)


@pytest.mark.parametrize(("status", "error"), [(500, "KeyError"), (200, None)])
def test_a_logged_exception_is_the_cause_of_a_later_500(project, monkeypatch, status, error):
    source = CATCHES.replace("return await respond(500)", "import logging; logging.exception('Oops')")
    monkeypatch.setitem(SERVERS, "logs", (source.replace("(200)", f"({status})"), SERVERS["uvicorn"][1]))
    serve(project, "logs", ["one"])
    [run] = requests_of(project)
    assert (run["error"] or {}).get("type") == error
    assert "reproduced" in project.offline("replay", run["id"]).stderr


def test_tornado_uploads_refusals_early_crashes_and_websockets(project):
    require("tornado")
    project.write("service.py", ASK, TORNADO + TORNADO_MAIN)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "service.py", port, until=lambda: http(url)[0]):
        uploaded = http(f"{url}/upload", b"x" * 100_000)[1].decode()
        assert http(f"{url}/refuse")[0] == 418
        assert http(f"{url}/talk")[0] == 400
        assert http(f"{url}/early")[0] == 0
        eventually(lambda: len(requests_of(project)) == 3)
    upload, refusal, crash = requests_of(project)
    assert (upload["status"], refusal["status"], crash["error"]["type"]) == ("ok", "ok", "KeyError")
    assert project.offline("replay", upload["id"]).stdout == f"{uploaded}\n"
    assert "HTTP 418" in project.offline("replay", refusal["id"]).stderr
    assert "KeyError: 'early'" in project.offline("replay", crash["id"]).stderr
    [gap] = project.json("show", upload["host"])["gaps"]
    assert "requests are not recorded" in gap


@pytest.mark.parametrize("worker", ["Tuned", "AsgiTuned"])
def test_a_subclass_of_the_uvicorn_worker_gives_one_run_for_each_request(project, monkeypatch, worker):
    project.write("workers.py", CUSTOM_WORKER)
    monkeypatch.setitem(SERVERS, "custom", (ASGI, f"gunicorn {BIND} --worker-class workers.{worker}"))
    [body] = serve(project, "custom", ["one"])
    [run] = requests_of(project)
    assert project.offline("replay", run["id"]).stdout == f"{body}\n"


@pytest.mark.parametrize("server", UNRECORDED_SERVERS)
def test_a_server_that_is_not_recorded_is_announced_keeps_off_its_port_and_does_not_hang(project, server):
    require(server.split()[0])
    if "trio" in server:
        require("trio")
    project.write("service.py", ASK, UNRECORDED)
    url = f"http://127.0.0.1:{(port := free_port())}"
    words = UNRECORDED_SERVERS[server].format(port=port).split()
    with project.background("run", "--", *words, until=lambda: http(url)[0] == 200):
        http(f"{url}/job")
    [job] = requests_of(project)
    assert any("requests are not recorded" in gap for gap in project.json("show", job["host"])["gaps"])
    with socket.create_server(("127.0.0.1", port)):
        assert "wait for a connection" in project.offline("replay", job["host"], code=1).stderr
        assert "('/job',)" in project.offline("replay", job["id"]).stdout
