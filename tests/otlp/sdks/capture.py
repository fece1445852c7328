"""Captures what a tracing SDK exports for the support agent: `capture.py SDK PYTHON [CASE...]`.

PYTHON is an interpreter that has the SDK and the packages that the cases' agents import.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from support.sdk_traces import AGENTS, CAPTURES, CASES, serve_model, tracing_variables
from support.world import World

from otel_agent_replay.wire.otlp import protobuf


def without_local_paths(span, python):
    """Replace this machine's folders in the stack traces of a span."""
    folders = {str(AGENTS): "/app", str(Path(python).parents[1]): "/usr", sys.base_prefix: "/usr"}
    for attributes in span.attributes, *(event.attributes for event in span.events):
        for name, value in attributes.items():
            for folder, replacement in folders.items() if isinstance(value, str) else ():
                attributes[name] = attributes[name].replace(folder, replacement)
    return span


def capture(sdk, python, case):
    world, bodies = World(), []

    def receive(handler):
        body = handler.received.raw
        bodies.append(gzip.decompress(body) if "content-encoding" in handler.received.headers else body)
        handler.send(200, b"", "application/x-protobuf")

    serve_model(world)
    for prefix in "", "/otel", "/api/public/otel":
        world.routes[f"{prefix}/v1/traces"] = receive
    variables = {
        "PATH": os.environ["PATH"],
        "PYTHONPYCACHEPREFIX": str(Path(tempfile.gettempdir(), "capture-bytecode")),
        "OPENAI_BASE_URL": f"{world.url}/v1",
        "ANTHROPIC_BASE_URL": world.url,
        "GOOGLE_GEMINI_BASE_URL": world.url,
        "AWS_ENDPOINT_URL": world.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    } | tracing_variables(sdk, world.url, "unused")
    with tempfile.TemporaryDirectory() as folder:
        command = [python, AGENTS / "traced.py", sdk, *CASES[case]]
        subprocess.run(command, cwd=folder, env=variables, capture_output=case == "model-error")
    world.close()
    spans = [without_local_paths(span, python) for span in protobuf.decode_leniently(b"".join(bodies))[0]]
    (CAPTURES / f"{sdk}-{case}.pb").write_bytes(protobuf.encode(spans))
    print(sdk, case, len(spans), "spans, posted to", {request.path for request in world.requests})


if __name__ == "__main__":
    sdk, python, *cases = sys.argv[1:]
    for case in cases or CASES:
        capture(sdk, python, case)
