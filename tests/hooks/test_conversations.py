"""A WebSocket conversation, and a request to Django's `runserver`, are runs that replay alone."""

import socket
from contextlib import suppress
from importlib.util import find_spec

import pytest
from support.agents import ASK
from support.project import eventually, free_port, http

CHAT = """
    import asyncio
    from fastapi import FastAPI, WebSocket
    from otel_agent_replay import capture

    app = FastAPI()

    @app.websocket("/chat")
    @capture
    async def chat(socket: WebSocket, user: str):
        await socket.accept()
        history = [user, await socket.receive_bytes()]
        while True:
            history.append(await socket.receive_text())
            reply = await asyncio.to_thread(ask, history)
            await socket.send_json({"reply": reply, "share": 1 / (history[-1] != "crash")})

    @app.websocket("/endless")
    async def endless(socket: WebSocket):
        await socket.accept()
        reply = ask("endless")
        while True:  # until a message cannot be sent
            await socket.send_text(reply)
            await asyncio.sleep(0.02)

    @app.websocket("/listening")
    async def listening(socket: WebSocket):
        await socket.accept()
        try:
            await asyncio.wait_for(socket.receive_text(), 0.1)
        except TimeoutError:
            await socket.send_text("Anyone there?")
        text = await socket.receive_text()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(socket.receive())
            await socket.send_text(await asyncio.to_thread(ask, text) + str(1 / (text != "crash")))
    """
DJANGO = """
    from django.conf import settings
    from django.core.management import execute_from_command_line
    from django.http import HttpResponse
    from django.urls import path

    def answer(request):
        text = request.body.decode()
        return HttpResponse(ask(text) + str(1 / (text != "crash")))

    urlpatterns = [path("ask", answer)]
    settings.configure(DEBUG=True, ROOT_URLCONF=__name__, SECRET_KEY="k", ALLOWED_HOSTS=["*"])
    execute_from_command_line()
    """


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


OTHER_SERVERS = "hypercorn --bind 127.0.0.1:{}", "daphne -p {}", "granian --interface asgi --port {}"


@pytest.mark.parametrize(
    "server",
    ["uvicorn --port {}", *(pytest.param(each, marks=pytest.mark.thorough) for each in OTHER_SERVERS)],
    ids=lambda server: server.split()[0],
)
def test_websocket_conversations_replay_and_their_fixes_are_verified(project, server):
    if not find_spec(package := server.split()[0]):
        pytest.skip(f"{package} is not installed")
    client = pytest.importorskip("websockets.sync.client")
    from websockets import ConnectionClosed

    project.write("service.py", ASK, CHAT)
    port = free_port()
    with project.background(
        "run", "--", *server.format(port).split(), "service:app", until=lambda: is_listening(port)
    ):
        if package == "uvicorn":  # the others let an app go on sending once its client has left
            with client.connect(f"ws://127.0.0.1:{port}/endless") as chat:
                chat.recv()
        for last in "bye", "crash":
            with client.connect(f"ws://127.0.0.1:{port}/chat?user=ann") as chat, suppress(ConnectionClosed):
                chat.send(b"\xff\x00")
                for text in "hi", last:
                    chat.send(text)
                    chat.recv()
        with client.connect(f"ws://127.0.0.1:{port}/listening") as chat, suppress(ConnectionClosed):
            assert chat.recv() == "Anyone there?"
            chat.send("crash")
            chat.recv()
    listening, crashed, good, *_, host = runs = project.json("ls")
    assert [run["status"] for run in runs] == ["failed", "failed", "ok", "ok"] + ["ok"] * (
        package == "uvicorn"
    )
    assert not any(run["gaps"] for run in runs)
    assert project.offline("replay", good["id"]).stdout.count('"reply"') == 2
    project.offline("replay", host["id"])

    for run, text in (crashed, "history[-1]"), (listening, "text"):
        project.edit("service.py", f'1 / ({text} != "crash")', f'1 / max(1, {text} != "crash")')
        project.offline("expect", run["id"], "--output", r"1\.0")
        project.offline("verify", run["id"], "--accept")
    project.edit("service.py", '"share"', '"part"')
    assert project.json("replay", good["id"], code=1)["divergence"]["path"] == "response.body"


@pytest.mark.parametrize("flags", [[], pytest.param(["--noreload"], marks=pytest.mark.thorough)], ids=str)
def test_a_request_to_runserver_replays(project, flags):
    pytest.importorskip("django")
    project.write("manage.py", ASK, DJANGO)
    port = free_port()
    with project.background("run", "manage.py", "runserver", port, *flags, until=lambda: is_listening(port)):
        assert [http(f"http://127.0.0.1:{port}/ask", text)[0] for text in (b"hi", b"crash")] == [200, 500]
        eventually(lambda: project.json("ls", "--failed"))
    crashed, _, host = runs = project.json("ls")
    assert [(run["status"], run["gaps"]) for run in runs] == [("failed", []), ("ok", []), ("ok", [])]
    for run in crashed, host:
        project.offline("replay", run["id"])
    project.edit("manage.py", '1 / (text != "crash")', "1.0")
    project.offline("expect", crashed["id"], "--output", r"1\.0")
    project.offline("verify", crashed["id"])
