"""One run per request that takes a step, replayable alone or after those before it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import ASK
from support.project import eventually, free_port, http

TOKEN = "tok-" + "9fQ2" * 6
LOGIC = """
    import random, time
    STARTED, seen = time.time(), []

    def answer(question, authorization):
        assert authorization == "Bearer " + os.environ["SERVICE_TOKEN"]
        if question == "remember":
            seen.append(ask("a fact"))
        reply = ask([STARTED, random.random(), question, seen if question == "recall" else None])
        return json.dumps({"reply": reply, "share": 1 / (question != "crash")})

    """
ASGI = """
    from contextlib import asynccontextmanager
    from fastapi import FastAPI, Header, Request, Response

    @asynccontextmanager
    async def lifespan(app):
        yield {"greeting": ask("warm up")}

    app = FastAPI(lifespan=lifespan)

    @app.post("/ask")
    def handle(body: dict, request: Request, authorization: str = Header()):
        return Response(answer(body["question"], authorization) + request.state.greeting)
    """
FLASK = """
    import flask
    app = flask.Flask(__name__)

    @app.post("/ask")
    def handle():
        request = flask.request
        if "gunicorn" in sys.modules:  # whose stream takes its arguments by name too
            body = json.loads(request.environ["wsgi.input"].read(size=request.content_length))
        else:
            body = request.json
        return answer(body["question"], request.headers["authorization"])
    """
WSGIREF = """
    from wsgiref.simple_server import make_server

    def app(environ, start_response):
        start_response("200 OK" if environ["PATH_INFO"] == "/ask" else "404 Not Found", [])
        if environ["PATH_INFO"] == "/ask":
            body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
            yield answer(body["question"], environ["HTTP_AUTHORIZATION"]).encode()

    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
    """
SERVERS = {
    "uvicorn": (ASGI, "uvicorn service:app --port {port}"),
    "uvicorn workers": (ASGI, "uvicorn service:app --port {port} --workers 2"),
    "flask": (FLASK, "flask --app service run --port {port}"),
    "gunicorn": (FLASK, "gunicorn service:app --bind 127.0.0.1:{port} --workers 2"),
    "waitress": (FLASK, "waitress-serve --listen 127.0.0.1:{port} service:app"),
    "wsgiref": (WSGIREF, "python service.py {port}"),
}


def ended(stored):
    return stored.count(b'\\"result\\":{'), stored.count(b'"name":"discarded"')


def serve(project, server, questions, *flags, at_once=1, discarded=0):
    """Gives the body of the response to each question."""
    source, command = SERVERS[server]
    project.write("service.py", ASK, LOGIC, source)
    url = f"http://127.0.0.1:{(port := free_port())}"
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}

    def post(question):
        return http(f"{url}/ask", json.dumps({"question": question}).encode(), headers)[1].decode()

    words = command.format(port=port).split()
    with project.background(
        "run", *flags, "--", *words, until=lambda: http(url)[0], env={"SERVICE_TOKEN": TOKEN}
    ):
        with ThreadPoolExecutor(at_once) as pool:
            bodies = list(pool.map(post, questions))
        # A run ends, and is then kept or discarded, a moment after its response. One that is killed before is kept.
        eventually(lambda: ended(project.stored_bytes()) == (len(questions) - discarded, discarded))
        assert TOKEN.encode() not in project.stored_bytes()
    return bodies


def requests_of(project):
    return [run for run in reversed(project.json("ls")) if run["host"]]


@pytest.mark.parametrize("server", SERVERS)
def test_each_request_is_a_run_that_replays_alone(project, server):
    bodies = serve(project, server, ["one", "crash"])
    good, failed = requests_of(project)
    assert (good["status"], good["model_calls"], good["gaps"]) == ("ok", 1, [])
    assert (failed["status"], failed["error"]["type"]) == ("failed", "ZeroDivisionError")
    assert project.offline("replay", good["id"]).stdout.splitlines()[-1] == bodies[0]
    assert "ZeroDivisionError" in project.offline("replay", failed["id"]).stderr

    project.edit("service.py", '"share": 1 /', '"share": 2 /')
    assert project.diverges(good)["path"] == "response.body"


def test_a_crash_before_the_first_step_is_kept(project, monkeypatch):
    source = FLASK.replace("= flask.request", "= {}['early']")
    monkeypatch.setitem(SERVERS, "early", (source, SERVERS["flask"][1]))
    serve(project, "early", ["one"])
    [failed] = requests_of(project)
    assert (failed["error"]["type"], failed["model_calls"]) == ("KeyError", 0)
    assert "KeyError: 'early'" in project.offline("replay", failed["id"]).stderr


CATCHES = """
    async def app(connection, receive, send):
        if connection["type"] != "http":
            return

        async def respond(status):
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body", "body": b"sorry"})

        if connection["path"] != "/ask":
            return await respond(404)
        ask("hello")
        try:
            {}["missing"]
        except KeyError:
            return await respond(500)  # as Litestar does
        await respond(200)
    """
ANSWERS_LATER = CATCHES.replace("return await respond(500)", "pass").replace("(200)", "(500)")
QUART = """
    from quart.app import Quart

    async def app(connection, receive, send):
        if connection["type"] == "http":
            status = 404
            try:
                connection["path"] == "/ask" and {}["missing"]
            except KeyError as error:
                status = await Quart().handle_exception(error)
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body"})
    """


@pytest.mark.parametrize("source", [CATCHES, QUART], ids=["while it answers", "quart"])
def test_an_exception_that_an_asgi_framework_turns_into_a_500_is_kept(project, monkeypatch, source):
    project.write("quart/__init__.py", "")  # so that it also shadows an installed Quart
    project.write(
        "quart/app.py",
        "class Quart:\n    run = print\n    async def handle_exception(self, error): return 500",
    )
    monkeypatch.setitem(SERVERS, "catches", (source, SERVERS["uvicorn"][1]))
    serve(project, "catches", ["one"])
    [failed] = requests_of(project)
    assert failed["error"]["type"] == "KeyError"
    assert "It still fails: KeyError: 'missing'" in project.offline("verify", failed["id"], code=1).stderr


def test_a_500_that_was_recorded_without_its_exception_still_replays(project, monkeypatch):
    monkeypatch.setitem(SERVERS, "later", (ANSWERS_LATER, SERVERS["uvicorn"][1]))
    serve(project, "later", ["one"])
    [failed] = requests_of(project)
    assert failed["error"]["type"] == "HTTP 500"
    project.write("service.py", ASK, LOGIC, CATCHES)
    assert "reproduced" in project.offline("replay", failed["id"]).stderr


def test_another_server_is_announced_keeps_off_its_port_and_does_not_hang(project):
    source = """
        from http.server import BaseHTTPRequestHandler, HTTPServer
        from otel_agent_replay import capture

        job = capture()(lambda path: tell(path))

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                job(self.path) if self.path == "/job" else ask("plain")
                self.send_response(200), self.end_headers()

        server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
        print(server.server_port, flush=True)
        server.serve_forever()
    """
    project.write("service.py", ASK, source)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "service.py", port, until=lambda: http(url)[0]):
        http(f"{url}/job")
    [job] = requests_of(project)
    with socket.create_server(("127.0.0.1", port)):
        host = project.offline("replay", job["host"], code=1)
        alone = project.offline("replay", job["id"])
    assert "('/job',)" in alone.stdout and "Decorate" not in alone.stderr
    assert "the function that its handler calls" in host.stderr
    assert host.stdout == f"{port}\n"
    assert "requests are not recorded" in host.stderr and "wait for a connection" in host.stderr


def test_concurrent_requests_do_not_mix(project, world):
    world.jitter = 0.1
    bodies = serve(project, "uvicorn", [f"question {number}" for number in range(8)], at_once=8)
    runs = requests_of(project)
    assert [run["model_calls"] for run in runs] == [1] * 8
    everything = project.offline("replay", runs[0]["host"]).stdout
    assert sorted(everything.splitlines()) == sorted(bodies)


def test_a_request_that_depends_on_earlier_ones_replays_after_them(project, tmp_path):
    bodies = serve(project, "uvicorn", ["remember", "recall"])
    _, recall = requests_of(project)
    assert "--with-earlier" in project.offline("replay", recall["id"], code=1).stderr
    assert project.offline("replay", recall["id"], "--with-earlier").stdout.splitlines() == bodies

    project.cli("export", recall["id"], "--with-earlier", "-o", "recall.bundle")
    replay = ["replay", "recall.bundle", "--with-earlier", "--", "uvicorn", "service:app"]
    elsewhere = {"AGENT_REPLAY_HOME": str(tmp_path / "elsewhere")}
    assert project.offline(*replay, env=elsewhere).stdout.splitlines() == bodies


def test_capture_keeps_only_the_failed_request_and_counts_the_rest(project):
    questions = ["a private question", "crash", "another private question"]
    serve(project, "flask", questions, "--capture", discarded=2)
    assert b"private question" not in project.stored_bytes()
    [failed] = project.json("ls", "--failed")
    assert project.json("replay", failed["id"])["verdict"] == "reproduced"
    assert project.json("sql", "select count(*) as n from spans where name = 'discarded'") == [{"n": 2}]
