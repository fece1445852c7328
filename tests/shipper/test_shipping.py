"""Recordings on their way to a collector."""

import gzip
import json
import os
import random
import shlex
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.agents import ASK
from support.project import PATIENT, eventually, free_port, http

from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.shipper import spool_cleanup
from otel_agent_replay.store.writes.writer import merge_untrusted_spans
from otel_agent_replay.wire import spool
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

PROTOBUF = "application/x-protobuf"
SERVICE = """
    from wsgiref.simple_server import make_server
    seen = [ask("warm up")]

    def app(environ, start_response):
        start_response("200 OK", [])
        if environ["PATH_INFO"] != "/":
            seen.append(ask(seen))
        return [b"done"]

    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
    """


@contextmanager
def relay(forward=lambda spans: None):
    """Stands between recorder and collector. It keeps each request, and answers with its `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
            server.requests.append((self.headers, body))
            forward(otlp_protobuf.decode(body))
            status, content_type, content = server.answer
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", free_port()), Handler) as server:  # a shipper may outlive it
        server.requests, server.answer = [], (200, PROTOBUF, b"")
        server.env = {"AGENT_REPLAY_SERVER": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def deliver(collector, spans):
    assert (
        http(f"{collector.url}/v1/traces", otlp_protobuf.encode(spans), {"content-type": PROTOBUF})[0] == 200
    )


def runs(collector, agent):
    return json.loads(http(f"{collector.url}/api/v1/runs?agent={agent}")[1])["runs"]


def test_a_failure_is_replayed_from_the_collector_by_its_hint(remote, collector):
    remote.write("agent.py", ASK, "tell('hello')\n1 / 0")
    remote.cli("run", "--name", "private", "agent.py", code=1, env={"AGENT_REPLAY_SERVER": ""})
    private = spool.list_files(str(remote.home))
    recorded = remote.cli("run", "--name", "hinted", "agent.py", code=1, limits=PATIENT)
    hint = shlex.split(recorded.stderr.rpartition("Next: ")[2])
    assert remote.offline(*hint[1:]).stdout == recorded.stdout
    assert "-- python agent.py" in remote.refuses(*hint[1:3])
    assert spool.list_files(str(remote.home)) == private, "neither the run nor its replay stays"
    assert runs(collector, "private") == []


def test_a_run_waits_until_a_collector_has_taken_all_of_it(remote, collector):
    remote.write("agent.py", "print('hello')")
    with socket.create_server(("127.0.0.1", free_port())) as stalled:
        env = {"AGENT_REPLAY_SERVER": f"http://127.0.0.1:{stalled.getsockname()[1]}"}
        assert "did not take it" in remote.cli("run", "--name", "patient", "agent.py", env=env).stderr
    with relay() as between:
        for between.answer, cause in [
            ((200, "text/html", b"<p>Log in"), "does not answer as a collector"),
            ((200, PROTOBUF, b"\n\x02\x08\x01"), "rejected 1 span"),
        ]:
            result = remote.cli(
                "run", "--capture", "--name", "counted", "agent.py", env=between.env, limits=PATIENT
            )
            assert result.stdout == "hello\n" and cause in result.stderr
    counts = "select agent, sum(runs)::int as runs, sum(discarded)::int as discarded from run_counts where agent in ('counted', 'patient') group by 1 order by 1"
    assert [tuple(row.values()) for row in remote.json("sql", counts)] == [
        ("counted", 2, 2),
        ("patient", 1, 0),
    ]
    eventually(lambda: not os.listdir(remote.home / "spool"))


def test_a_full_spool_drops_its_oldest_run_and_says_so(remote, collector, monkeypatch):
    remote.write("agent.py", "")
    for name in ("older", "newer"):
        remote.cli(
            "run", "--name", name, "agent.py", env={"AGENT_REPLAY_SERVER": f"http://127.0.0.1:{free_port()}"}
        )
    monkeypatch.setattr(spool, "is_shipping", lambda: True)
    size = sum(map(os.path.getsize, spool.list_files(str(remote.home))))
    dropped = spool_cleanup.make_room(str(remote.home), size - 1)
    newer, older = remote.json("ls", "--where", "agent in ('older', 'newer')")
    assert (dropped, newer["fidelity"], older["fidelity"]) == ([older["id"]], "exact", "view-only")
    assert "spool there was full" in older["gaps"][0]


@pytest.mark.parametrize(
    "launcher", [["python"], ["opentelemetry-instrument", "python"]], ids=["capture", "instrument"]
)
def test_an_agent_that_records_itself_does_not_notice_the_shipping(remote, collector, launcher):
    name = f"alone{len(launcher)}"
    remote.write(
        "agent.py",
        ASK,
        f"""
        import contextlib, logging, otel_agent_replay
        from otel_agent_replay.config import limits
        vars(limits).update({PATIENT})
        logging.basicConfig(level=logging.INFO)
        with otel_agent_replay.capture("{name}"):
            tell("hello")
        with contextlib.suppress(ChildProcessError):
            print(os.wait())
        print("requests" in sys.modules)
        """,
    )
    settings = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")} | {
        "OTEL_SERVICE_NAME": name,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-vendor-key=theirs",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": remote.world.url,
        "AGENT_REPLAY_TOKEN": "t0k",
    }
    with relay(lambda spans: deliver(collector, spans)) as between:
        result = remote.shell(*launcher, "agent.py", env=between.env | settings)
        eventually(lambda: not os.listdir(remote.home / "spool"))
    assert (result.stderr, result.stdout.splitlines()[1:]) == ("", ["False"])
    assert {(sent["authorization"], sent["x-vendor-key"]) for sent, _ in between.requests} == {
        ("Bearer t0k", None)
    }
    run = runs(collector, name)[0]
    assert (run["status"], run["fidelity"], run["model_calls"]) == ("ok", "exact", 1)
    assert remote.offline("replay", run["id"], "--", "python", "agent.py").stdout == result.stdout


def test_a_servers_requests_are_replayed_while_it_lives(remote, collector):
    remote.write("service.py", ASK, SERVICE)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command, held = ["--", "python", "service.py", port], []

    def hold_back_source(spans):
        held.extend(span for span in spans if span.name == "source")
        deliver(collector, [span for span in spans if span.name != "source"])

    with (
        relay(hold_back_source) as between,
        remote.background("run", "--name", "service", *command, until=lambda: http(url)[0], env=between.env),
    ):
        assert http(f"{url}/one") == http(f"{url}/two") == (200, b"done")
        eventually(lambda: [run["status"] for run in runs(collector, "service")] == ["ok", "ok", "running"])
        second = runs(collector, "service")[0]["id"]
        assert "process that it ran in has not arrived whole" in remote.refuses("replay", second, *command)
        deliver(collector, held)
        remote.offline("replay", second, "--with-earlier", *command)
    eventually(
        lambda: (
            [(run["status"], run["fidelity"]) for run in runs(collector, "service")] == [("ok", "exact")] * 3
        )
    )


def test_a_recording_stays_exact_through_a_relay_or_says_what_was_lost(remote, collector):
    remote.write(
        "agent.py", ASK, "import random\ntell(random.random())\nprint(ask('æ ' * 500_000))\ntell('bye')"
    )
    with relay() as between:
        recorded = remote.cli("run", "--name", "relayed", "agent.py", env=between.env)
        eventually(lambda: not os.listdir(remote.home / "spool"))
    assert (
        max(len(body) for _, body in between.requests)
        < 1.1 * 2**20
        < sum(len(body) for _, body in between.requests)
    )
    sent = [span for _, body in between.requests for span in otlp_protobuf.decode(body)]

    def fate(spans):
        run = assemble(merge_untrusted_spans(spans, None).spans, content=False)
        return (
            "replayable" if (run.fidelity, run.status) == ("exact", "ok") else "".join(run.gaps) or run.status
        )

    for count in range(1, len(sent), 7):
        assert fate(sent[:count]) != "replayable"
    for victim in {(span.name, span.span_id if span.name != "part" else ""): span for span in sent}.values():
        others = [span for span in sent if span.span_id != victim.span_id]
        assert fate(others) != "replayable", victim.name
        key = max(victim.attributes, key=lambda key: len(str(victim.attributes[key])))
        for attributes in (
            {k: v for k, v in victim.attributes.items() if k != key},
            victim.attributes | {key: victim.attributes[key][:-1]},
        ):
            assert "has not arrived whole" in fate([*others, replace(victim, attributes=attributes)]), (
                victim.name,
                key,
            )

    passed_on = [
        replace(span, attributes=span.attributes | {"k8s.pod.name": "a"}) for span in sent + sent[:9]
    ]
    random.Random(4).shuffle(passed_on)
    deliver(collector, [span for span in passed_on if span.name != "reads"])
    replay = "replay", sent[0].trace_id, "--", "python", "agent.py"
    assert "span(s) are missing" in remote.refuses(*replay)
    deliver(collector, [span for span in passed_on if span.name == "reads"])
    assert remote.offline(*replay).stdout == recorded.stdout


def test_a_recorder_may_share_the_collectors_store(remote, collector):
    """The collector then gets the run twice, by turns: shipped, and straight from the spool."""
    remote.env["AGENT_REPLAY_HOME"] = str(collector.machine.home)
    seen = f"{collector.url}/api/v1/runs?agent=shared"
    remote.write("agent.py", ASK, f"tell(1)\nurllib.request.urlopen('{seen}').read()\ntell(2)")
    recorded = remote.cli("run", "--name", "shared", "agent.py")
    [run] = runs(collector, "shared")
    assert (run["status"], run["fidelity"], run["model_calls"], run["gaps"]) == ("ok", "exact", 2, [])
    assert remote.offline("replay", run["id"], "--", "python", "agent.py").stdout == recorded.stdout
