"""Datadog's tracer sends from native code. A recording lets it, and a replay sends nothing.

No extra installs it, since its pytest plug-in would start the tracer in every test run.
"""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest
from support.agents import ASK

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(not find_spec("ddtrace"), reason="needs ddtrace")]

AGENT = """
    import time
    from ddtrace.llmobs import LLMObs
    from ddtrace.trace import tracer
    LLMObs.enable(ml_app="agent", agentless_enabled=False)
    with tracer.trace("work"), LLMObs.workflow("work"):
        tell("hello")
    tracer.flush()
    time.sleep(1.5)  # for its threads to send
"""


class DatadogAgent(BaseHTTPRequestHandler):
    def log_message(self, *_): ...

    def answer(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST = do_PUT = answer


@pytest.mark.parametrize("command", [["python"], ["ddtrace-run", "python"]], ids=" ".join)
def test_uploads_are_no_steps(project, command):
    server = ThreadingHTTPServer(("127.0.0.1", 0), DatadogAgent)
    server.paths, url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    project.env |= {"DD_TRACE_AGENT_URL": url, "DD_DOGSTATSD_URL": url.replace("http", "udp")}
    project.write("agent.py", ASK, AGENT)
    try:
        run = project.record("--", *command, "agent.py")
        assert any("traces" in path for path in server.paths)
        assert [step["kind"] for step in run["steps"]] == ["model"]
        assert run["gaps"] == []
        server.paths.clear()
        project.reproduces(run)
        assert server.paths == []
    finally:
        server.shutdown()
        server.server_close()
