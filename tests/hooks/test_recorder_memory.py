"""The recorder holds one descriptor and little memory, however many runs are open and however large."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import eventually, free_port, http

from otel_agent_replay import open_store
from otel_agent_replay.record.stream_redaction import StreamRedactor
from otel_agent_replay.redact import Redactor
from otel_agent_replay.wire import spool
from otel_agent_replay.wire.spool import liveness, outbox, reader

SECRET = "ghp_" + "Kq8vN2" * 6
SAMPLE = Path(__file__).parents[1] / "wire" / "spool-format-3.jsonl"


def is_live(path):
    with spool.claim(path) as file:
        return file.live


def test_jobs_are_recorded_whole_while_the_app_has_no_descriptor_left(project):
    project.write(
        "app.py",
        """
        import asyncio, os, resource, time
        from otel_agent_replay import capture, tool
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

        @tool
        def double(number):
            return 2 * number

        @capture()
        async def job(number):
            await asyncio.sleep(0)
            double(number)
            await asyncio.sleep(0)
            return double(number)

        async def main():
            try:
                while True:
                    os.open(os.devnull, os.O_RDONLY)
            except OSError:
                print(sum(await asyncio.gather(*map(job, range(100)))))

        asyncio.run(main())
        """,
    )
    assert project.cli("run", "app.py").stdout == "9900\n"
    traces = [reader.read(path) for path in spool.list_files(project.home)]
    assert [sum(span.name == "execute_tool double" for span in spans) for spans in traces].count(2) == 100
    spans = [span for spans in traces for span in spans]
    assert all(span.end_ns for span in spans)
    assert [span.attributes for span in spans if "agent_replay.gap" in span.attributes] == []


def test_a_job_is_live_until_it_ends_or_all_its_processes_are_gone(project, monkeypatch):
    project.write(
        "app.py",
        """
        import os, sys
        from otel_agent_replay import capture
        with capture("ended"):
            pass
        with capture("forked"):
            if not os.fork():
                sys.stdin.read()
                os._exit(0)
        with capture("open"):
            with capture("other"):
                pass
            print("ready", flush=True)
            sys.stdin.read()
        """,
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "app.py"], cwd=project.dir, env=project.env, **pipes) as app:
        assert app.stdout.readline() == b"ready\n"
        paths = {reader.first_span(path).name.split()[1]: path for path in spool.list_files(project.home)}
        assert [is_live(paths[name]) for name in ("ended", "forked", "open")] == [False, True, True]
        with monkeypatch.context() as patch:
            patch.setattr(liveness, "_pid_namespace", lambda: "another container")
            assert [is_live(paths[name]) for name in ("ended", "open")] == [False, True]
        os.kill(app.pid, signal.SIGKILL)
        app.wait()
        assert [is_live(paths[name]) for name in ("forked", "open")] == [True, False]
    eventually(lambda: not is_live(paths["forked"]))
    monkeypatch.setattr(liveness, "_pid_namespace", lambda: "another container")
    eventually(lambda: not is_live(paths["open"]))


@pytest.mark.parametrize(
    "text",
    [
        "Some wörds. " * 3000 + f"\n{SECRET} and password=Tr0ub4dor-and-3\n" + "More. " * 6000,
        json.dumps([{"a": 'x, "y"\\'}] * 2000 + [{"note": 'password="Tr0ub4dor-and-3"', "b": SECRET}] * 2),
        json.dumps({"log": 'a, "b" ' * 5000 + f'password="Tr0ub4dor-and-3" {SECRET}' + " c" * 9000}),
    ],
    ids=["text", "json", "one long string"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_secret_on_the_border_of_two_windows_is_removed_as_from_the_whole(text, encoding):
    data = text.encode(encoding)
    start = min(data.index(word.encode(encoding)[-8:]) for word in ("password", "ghp_Kq8v"))
    for border in range(start - 10, start + 160, 7):
        stream, clean = StreamRedactor(Redactor()), b""
        for first, last in (0, 20_001), (20_001, border), (border, len(data)):
            clean += stream.redact(data[first:last], data[last : last + 16384])
            stream.advance(data[first:last])
        assert re.sub(r"\d", "", clean.decode(encoding)) == re.sub(
            r"\d", "", Redactor().data(data).decode(encoding)
        )


def test_large_content_is_written_ahead_and_still_replays_and_ships(project, world):
    body = (b"a" * 1000 + b" " + SECRET.encode() + b"\n") * 2200
    world.routes["/text"] = lambda handler: handler.send(200, body)
    world.routes["/binary"] = lambda handler: handler.send(200, bytes(range(256)) * 9000)
    world.routes["/up"] = lambda handler: handler.send(200, b"ok")
    run = project.round_trip(
        """
        import io, os, pathlib, subprocess, zlib, httpx2
        from otel_agent_replay import tool
        URL = os.environ["SERVICE_URL"]
        print(httpx2.get(URL + "/text").text.count("a" * 1000), zlib.crc32(httpx2.get(URL + "/binary").content))
        print(httpx2.post(URL + "/up", files={"file": io.BytesIO(b"\\xff words" * 200_000)}).text)
        print(zlib.crc32(subprocess.run(["seq", "300000"], capture_output=True).stdout))

        @tool
        def pages():
            for number in range(30):
                yield f"päge {number} " * 10_000

        print(zlib.crc32("".join(pages()).encode()))
        """
    )
    assert run["gaps"] == []
    assert SECRET[8:].encode() not in project.stored_bytes()
    project.cli("run", "agent.py")
    (path,) = (each for each in spool.list_files(project.home) if not each.endswith(spool.REPLAY_SUFFIX))
    content = Path(path).read_bytes()
    assert SECRET[8:].encode() not in content and max(map(len, content.split(b"\n"))) < 2_500_000
    # As the shipper would find it while it grows.
    shipped, progress = {}, outbox.ShipmentProgress("name")
    for size in *range(0, len(content), 3_000_000), len(content):
        while progress.offset < size:
            shipment = outbox.next_shipment(path, progress, size, live=True, one_trace=True)
            shipped |= {span.span_id: span.attributes for span in shipment.spans}
            progress = shipment.progress
    assert shipped == {span.span_id: span.attributes for span in reader.read(path)}
    assert len(progress.kept) == 2, "only the resource and the root are read again"


def test_files_leave_memory_largest_first_so_a_key_that_is_used_later_is_still_removed(project, world):
    world.routes["/use"] = lambda handler: handler.send(200, b"ok")
    project.write("key.txt", "q7Zp2Lx9Vb4Nc8Rt")
    for number in range(120):
        project.write(f"documents/{number}.txt", f"Document {number} says so. " * 8000)
    project.write(
        "agent.py",
        """
        import os, pathlib, tracemalloc, httpx2
        key = pathlib.Path("key.txt").read_text()
        tracemalloc.start()
        print(sum(len(path.read_text()) for path in pathlib.Path("documents").iterdir()))
        assert tracemalloc.get_traced_memory()[0] < 10_000_000
        tracemalloc.stop()
        httpx2.get(os.environ["SERVICE_URL"] + "/use", headers={"authorization": f"Bearer {key}"})
        """,
    )
    project.cli("run", "agent.py")
    assert b"q7Zp2Lx9Vb4Nc8Rt" not in project.stored_bytes()


def test_a_growing_file_is_stored_once(project):
    project.write(
        "agent.py",
        """
        import json, pathlib, zlib
        from otel_agent_replay import tool

        @tool
        def grow(count):
            lines = [f"Line {number} says so. " * 50 for number in range(count)]
            pathlib.Path("log.txt").write_text("".join(line + "\\n" for line in lines))
            pathlib.Path("history.json").write_text(json.dumps({"lines": lines}, indent=1))

        for count in range(60):
            grow(count)
            print([zlib.crc32(pathlib.Path(name).read_bytes()) for name in ("log.txt", "history.json")])
        """,
    )
    printed = project.cli("run", "agent.py").stdout
    assert sum(map(os.path.getsize, spool.list_files(project.home))) < 400_000
    project.write("log.txt", "")
    project.write("history.json", "")
    assert project.offline("replay", "last").stdout == printed


def test_a_spool_file_of_format_3_is_still_read(tmp_path):
    (tmp_path / "spool").mkdir()
    (path := tmp_path / "spool" / "sample.jsonl").write_bytes(SAMPLE.read_bytes())
    (span,) = reader.read(str(path))
    assert json.loads(span.attributes["agent_replay.outcome"]) == {
        "body": {"text": "hello world"},
        "items": [1, "two"],
    }


def test_a_large_web_request_is_a_run_only_if_it_takes_a_step(project):
    project.write(
        "app.py",
        """
        import sys, zlib, uvicorn
        from otel_agent_replay import tool

        @tool
        def note(size):
            return size

        async def app(scope, receive, send):
            size = checksum = 0
            while (message := await receive()) and (body := message["body"]):
                if scope["path"] == "/step" and size < 1_500_000 <= size + len(body):
                    note(0)
                size, checksum = size + len(body), zlib.crc32(body, checksum)
                if not message.get("more_body"):
                    break
            if scope["path"] == "/step":
                note(checksum)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b"%d" % size})

        uvicorn.run(app, port=int(sys.argv[1]), lifespan="off")
        """,
    )
    port = free_port()
    with project.background("run", "app.py", str(port), until=lambda: http(f"http://127.0.0.1:{port}")[0]):
        for path in "/plain", "/step":
            assert http(f"http://127.0.0.1:{port}{path}", b"Some words. " * 250_000)[1] == b"3000000"
        eventually(lambda: len(os.listdir(project.home / "spool")) == 2)
    (run,) = (run for run in open_store(project.home).runs() if run["tool_calls"])
    assert "3000000" in project.offline("replay", run["trace_id"]).stdout
