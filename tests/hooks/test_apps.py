"""Gradio's handlers, Streamlit's scripts and a notebook's cells are runs, though each hides its crashes."""

import pytest
from support.agents import ASK
from support.project import eventually, free_port, http

pytestmark = pytest.mark.thorough

GRADIO = """
    import asyncio, gradio as gr

    def plain(text, seen, request: gr.Request, progress=gr.Progress()):
        progress(0.5)
        reply = ask([text, seen, request.headers["host"], request.session_hash])
        return reply + str(1 / (text != "crash")), [*seen, text]

    async def waiting(text):
        return await asyncio.to_thread(ask, text)

    def streaming(text):
        yield ask(text)
        yield ask("more") + str(1 / (text != "crash"))

    async def chat(message, history):
        for part in "one", "two":
            yield ask([part, message, history])

    def direct(text):
        raise KeyError(ask(text))

    with gr.Blocks() as demo:
        box, seen = gr.Textbox(), gr.State([])
        box.submit(plain, [box, seen], [box, seen])
        for handler in waiting, streaming:
            box.submit(handler, box, box)
        box.submit(direct, box, box, queue=False)
        gr.ChatInterface(chat, api_name="chat")
    """
STARTS = {
    "launched": "demo.launch(server_name='127.0.0.1', server_port=int(sys.argv[1]))",
    "mounted": "import fastapi, uvicorn\n"
    "uvicorn.run(gr.mount_gradio_app(fastapi.FastAPI(), demo, '/'), port=int(sys.argv[1]))",
}
OFFLINE = {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.mark.parametrize("start", STARTS)
def test_gradio_handlers_replay(project, start):
    clients = pytest.importorskip("gradio_client")
    project.write("app.py", ASK, GRADIO, STARTS[start])
    project.env |= OFFLINE
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "app.py", port, until=lambda: http(f"{url}/config")[0] == 200):
        client = clients.Client(url, verbose=False, analytics_enabled=False)
        for name, text in [
            *(("plain", "hi"), ("waiting", "hi"), ("chat", "hi"), ("chat", "again")),
            *(("streaming", "crash"), ("plain", "crash")),
        ]:
            client.submit(text, api_name=f"/{name}").exception()
        client.close()
        http(f"{url}/gradio_api/run/direct", b'{"data": ["hi"]}', {"content-type": "application/json"})
    *handlers, host = runs = project.json("ls")
    errors = [run["error"] and run["error"]["type"] for run in runs]
    assert errors == ["KeyError", "ZeroDivisionError", "ZeroDivisionError", None, None, None, None, None]
    assert not any(run["gaps"] for run in runs)
    assert handlers[1]["session_id"] == client.session_hash
    project.offline("replay", host["id"])
    if start == "launched":
        project.edit("app.py", '1 / (text != "crash")', '1 / max(1, text != "crash")')
        project.offline("expect", handlers[1]["id"], "--output", r"1\.0")
        project.offline("verify", handlers[1]["id"])


ENDLESS = """
    import time, gradio as gr

    def endless(text):
        reply = ask(text)
        while True:
            time.sleep(0.05)
            yield reply

    gr.Interface(endless, "text", "text", api_name="endless").launch(server_port=int(sys.argv[1]))
    """


def test_a_gradio_generator_that_was_stopped_is_stopped_in_its_replay(project):
    clients = pytest.importorskip("gradio_client")
    project.write("app.py", ASK, ENDLESS)
    project.env |= OFFLINE
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "app.py", port, until=lambda: http(f"{url}/config")[0] == 200):
        client = clients.Client(url, verbose=False, analytics_enabled=False)
        job = client.submit("hi", api_name="/endless")
        eventually(job.outputs)
        job.cancel()
        eventually(lambda: project.json("ls")[0]["status"] == "ok", seconds=30)
        client.close()
    project.timeout = 60
    project.offline("replay", "last")


def test_a_crash_in_a_streamlit_script_is_a_failed_run_that_says_why_it_cannot_be_replayed(project):
    pytest.importorskip("streamlit")
    from streamlit.proto.BackMsg_pb2 import BackMsg
    from websockets.sync.client import connect

    project.write("app.py", ASK, "import streamlit as st\nst.write({}[ask('hi')])")
    port = free_port()
    command = f"streamlit run app.py --server.port {port} --server.address 127.0.0.1 --server.headless true"
    command += " --browser.gatherUsageStats false"
    health = f"http://127.0.0.1:{port}/_stcore/health"
    with (
        project.background("run", "--", *command.split(), until=lambda: http(health)[0] == 200),
        connect(f"ws://127.0.0.1:{port}/_stcore/stream") as page,
    ):
        page.send(BackMsg(rerun_script={}).SerializeToString())
        eventually(lambda: "KeyError" in project.cli("ls", "--failed", "--json").stdout)
    script, host = project.json("ls")
    assert (script["error"]["type"], script["model_calls"]) == ("KeyError", 1)
    for run in script, host:
        assert "Streamlit" in project.refuses("replay", run["id"])


KERNEL = """
    from jupyter_client.manager import run_kernel
    with run_kernel() as kernel:
        for cell in "from brain import ask", "reply = ask('hi')", "{}[reply]":
            kernel.execute_interactive(cell, timeout=60)
    """


@pytest.mark.parametrize("front", ["prompt", "kernel"])
def test_a_crash_in_a_cell_is_a_failed_run_that_says_why_it_cannot_be_replayed(project, tmp_path, front):
    pytest.importorskip("ipykernel")
    project.write("brain.py", ASK)
    project.write("notebook.py", KERNEL)
    project.env["IPYTHONDIR"] = str(tmp_path / "ipython")
    command = ["notebook.py"] if front == "kernel" else ["--", "ipython", "--simple-prompt"]
    project.cli("run", *command, stdin="from brain import ask\nreply = ask('hi')\n{}[reply]\n")
    crashed, asked, host = project.json("ls")
    assert (crashed["error"]["type"], asked["status"], asked["model_calls"]) == ("KeyError", "ok", 1)
    for run in crashed, host:
        assert "earlier cells" in project.refuses("replay", run["id"])
