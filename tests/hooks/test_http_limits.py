"""What a recording leaves out on purpose: secrets, other telemetry, and what is too large."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.project import outline

SECRET = "ghp_" + "Kq8vN2" * 6
ISSUED = "xoxb-2048163264-" + "Wm4Rt7" * 4


def test_secrets_are_never_stored_and_still_replay(project, world):
    world.gzip = True
    world.routes["/issue"] = lambda h: h.stream(
        [b'{"key": "' + ISSUED[:9].encode(), ISSUED[9:].encode() + b'"}']
    )
    world.routes["/echo"] = lambda h: h.send(200, SECRET.encode(), headers={"x-api-key": SECRET})
    project.write(
        "agent.py",
        """
        import asyncio, gzip, os, aiohttp, httpx2, requests
        URL, secret = os.environ["SERVICE_URL"], os.environ["SERVICE_TOKEN"]
        for client in requests, httpx2:
            key = client.get(f"{URL}/issue?token={secret}", headers={"authorization": f"Bearer {secret}"}).json()["key"]
            print(client.get(URL + "/echo").text == secret)
            print(client.post(URL.replace("//", "//me:hunter2hunter2@") + "/use", json={"note": key}).json())
        packed = gzip.compress(secret.encode())
        print(requests.post(URL + "/use", data=packed, headers={"content-encoding": "gzip"}).json())
        print(requests.post(URL + "/use", data=iter([secret[:7].encode(), secret[7:].encode()])).json())

        async def main():
            async with aiohttp.ClientSession() as session:
                key = (await (await session.get(URL + "/issue", params={"token": secret})).json(content_type=None))["key"]
                print(await (await session.post(URL + "/use", data={"note": key})).json())
        asyncio.run(main())
        """.replace("hunter2hunter2", '" + os.environ["SERVICE_PASSWORD"] + "'),
    )
    secrets = {"SERVICE_TOKEN": SECRET, "SERVICE_PASSWORD": "Tr0ub4dor-and-3"}
    printed = project.cli("run", "agent.py", env=secrets).stdout
    stored = (
        project.stored_bytes().decode("latin-1") + project.cli("sql", "--json", "select * from spans").stdout
    )
    assert [secret for secret in (*secrets.values(), ISSUED, ISSUED[9:]) if secret in stored] == []
    run = project.json("show", "last") | {"stdout": printed}
    project.reproduces(run)
    project.reproduces(run, env=secrets)


@pytest.fixture
def grpc_collector():
    received = []
    export = grpc.unary_unary_rpc_method_handler(lambda request, _: received.append(request) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, {"Export": export})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port, received
    server.stop(0)


def test_telemetry_is_no_step_and_is_dropped_on_replay(project, world, grpc_collector):
    port, received = grpc_collector
    run = project.round_trip(f"""
        import os, requests
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as Grpc
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Http
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
        URL, provider = os.environ["SERVICE_URL"], TracerProvider()
        for processor in SimpleSpanProcessor, BatchSpanProcessor:
            provider.add_span_processor(processor(Http(URL + "/v1/traces")))
            provider.add_span_processor(processor(Grpc("127.0.0.1:{port}", insecure=True)))
        with provider.get_tracer("app").start_as_current_span("work"):
            print(requests.post(URL + "/runs/batch").json())
    """)
    assert [name.partition("/")[2] for _, name in outline(run)] == ["runs/batch"]
    assert (len(world.received("/v1/traces")), len(received), run["gaps"]) == (2, 2, [])


def test_what_cannot_be_recorded_passes_through_and_refuses_replay(project, world):
    world.routes["/large"] = lambda handler: handler.send(200, bytes(65 << 20))
    world.routes["/socket"] = lambda handler: handler.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
    project.write(
        "agent.py",
        """
        import os, requests
        URL = os.environ["SERVICE_URL"]
        content = requests.get(URL + "/large").content
        print(len(content), requests.post(URL + "/upload", data=content).ok, requests.get(URL + "/socket").status_code)
        """,
    )
    run = project.record("agent.py")
    assert run["stdout"] == f"{65 << 20} True 101\n"
    assert [("64 MiB" in gap, "WebSocket" in gap) for gap in run["gaps"]] == [(True, False)] * 2 + [
        (False, True)
    ]
    assert "64 MiB" in project.refuses("replay", run["trace_id"])
