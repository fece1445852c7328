"""Segments and the inbox in a bucket: the same answers, in few requests, and an outage that costs nothing."""

import json
import os
import socket
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.counting import CountingProxy
from support.exports import request
from support.project import eventually, http
from support.recordings import Recording
from support.servers import BUCKET, PASSWORD, SECRET_KEY

from agent_replay_collector import shared_store
from otel_agent_replay.config import limits
from otel_agent_replay.store.catalog.catalog import SegmentState
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.objects import downloads, s3_client
from otel_agent_replay.store.segments import parquet, periods, tables
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox, intake
from otel_agent_replay.wire import encryption

DAY = 86_400
PROTOBUF = {"content-type": "application/x-protobuf"}


@pytest.fixture
def proxy(cluster, monkeypatch):
    """All of this process's requests go through it, and none is tried twice."""
    monkeypatch.setattr(limits, "OBJECT_PATIENT", (20, 1))
    monkeypatch.setattr(s3_client, "_REST_SECONDS", 0)
    with CountingProxy(cluster.objects.url) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started


def runs_on(home, days):
    """Two around noon of each day, so many days ago."""
    since_noon = int(time.time() - DAY / 2) % DAY
    return [
        Recording(home, ago=since_noon + day * DAY + turn).chat(f"day {day}?", "yes").tool("look").end()
        for day in days
        for turn in range(2)
    ]


def everything(store):
    return {view: store.sql(f"from {view} order by all") for view in tables.TABLES}


def segments_in(requests):
    return {path.rpartition("/")[2] for _, path in requests if path.endswith(".parquet")}


def stored(cluster):
    return {key: cluster.read(key) for key in cluster.keys()}  # noqa: SIM118


def test_a_query_on_a_day_or_a_trace_reads_one_segment_of_many(proxy, cluster, home, store, cli):
    runs = runs_on(home, range(1, 11))
    Recording(home, replay_of=runs[0]).tool("look").end()
    before = everything(store)
    assert len(before["runs"]) == 21
    cli("compact")
    assert everything(store) == before
    names = [name for (name,) in cluster.sql("SELECT name FROM segments")]
    assert len(names) == len({periods.period_of(name).day for name in names}) == 11

    def read(sql, *parameters):
        with proxy.counting() as requests:
            [found] = store.sql(f"select count(*) as rows from {sql}", parameters)
        return found["rows"], len(segments_in(requests))

    one, other = runs[6].trace_id, runs[15].trace_id
    noon = store.sql("select started_at from runs where trace_id = ?", [one])[0]["started_at"].timestamp()
    hours = [datetime.fromtimestamp(noon + shift, UTC) for shift in (-3600, 3600)]
    assert read("runs") == (21, 11)
    assert read("runs where started_at between ? and ?", *hours) == (2, 1)
    assert read("steps where started_at >= ? and started_at < ?", *hours) == (4, 1)
    assert read("spans where start_ns between ? and ?", *map(periods.nanoseconds, hours)) == (8, 1)
    assert read("spans where started_at between ? and ?", *hours) == (8, 1)
    assert read("messages where trace_id = ?", one) == (2, 1)
    assert read("steps where trace_id in (?, ?)", one, other) == (4, 2)
    assert read("model_calls where trace_id = ?", one) == (1, 2)  # and the one with a replay
    assert read("runs where trace_id = ?", "f" * 32) == (0, 0)
    # An id in a filter that other traces can pass must not narrow it.
    assert read("runs where trace_id <> ?", one) == (20, 11)
    assert read("runs where trace_id = ? or agent = 'agent'", one) == (21, 11)
    assert read("runs where origin = ?", runs[0].trace_id)[0] == 1
    assert read("runs where origin is null")[0] == 20
    with proxy.counting() as requests:
        assert len(store.runs(since=hours[0], until=hours[1])) == 2
        assert store.run(one)["steps"][1]["name"] == "look"
    assert len(segments_in(requests)) == 1 and len(requests) <= 10


def test_one_run_of_a_large_file_is_fetched_in_ranges(proxy, cluster, home, store, cli, monkeypatch):
    monkeypatch.setattr(parquet, "_SPAN_GROUP_BYTES", 20_000)
    monkeypatch.setattr(downloads, "_END_BYTES", 70_000)
    monkeypatch.setattr(downloads, "_AHEAD_BYTES", 5000)
    runs = [
        Recording(home, trace_id=f"{n + 1:032x}").tool("look", result=os.urandom(20_000).hex()).end()
        for n in range(20)
    ]
    cli("ls")
    with proxy.counting():
        assert len(store.run(runs[3].trace_id)["steps"][0]["output"]) == 40_000
    assert proxy.bytes < sum(len(cluster.read(key)) for key in cluster.keys("segments/spans/")) / 3
    # The first range arrives, and the outage begins inside Arrow.
    with proxy.counting() as requests, proxy.failing(503, lambda *_: len(requests) > 3):
        assert "cannot be reached (HTTP 503)" in cli("show", runs[3].trace_id, code=2)


def test_an_outage_is_not_taken_for_damage(proxy, cluster, home, store, cli, caplog):
    for day in 1, 2:
        run, _ = runs_on(home, [day])
        cli("ls")
    before = stored(cluster)
    faults = {
        500: "cannot be reached",
        "cut": "cannot be reached",
        404: "bucket exists",
        403: "AWS_ACCESS_KEY_ID",
    }
    for fault, said in faults.items():
        with proxy.failing(fault, lambda method, path: path.endswith(".parquet")):
            for command in ["ls"], ["show", run.id], ["compact", "--rebuild"]:
                assert said in cli(*command, code=2)
    assert stored(cluster) == before

    inbox.put(Layout(str(home)), "traces", request(1))
    for fault in faults:
        failing = proxy.failing(fault, lambda method, path: path.endswith(".traces"))
        with Store(str(home)) as opened, failing, pytest.raises(Unavailable):
            intake.drain_inbox(opened, lambda: None)
    assert len(store.sql("from spans")) == 17 and not cluster.keys("inbox/")
    assert "agent-replay:" not in caplog.text


def test_an_object_that_is_really_gone_or_damaged_is_named(cluster, home, store, cli, caplog):
    for day in 1, 2, 3:
        runs_on(home, [day])
        cli("ls")
    first, second, *_ = cluster.keys("segments/spans/")
    s3, prefix = cluster.objects.client, cluster.name
    s3.delete_object(Bucket=BUCKET, Key=f"{prefix}/{first}")
    for key in second.replace("spans", "runs"), "inbox/0-0-0.traces":
        s3.put_object(Bucket=BUCKET, Key=f"{prefix}/{key}", Body=b"nonsense")
    assert len(store.runs()) == 4
    assert f"{cluster.store}/{second.replace('spans', 'runs')} cannot be read" in caplog.text
    assert cluster.keys("inbox/") == ["inbox/0-0-0.traces.damaged"]
    cli("compact", "--rebuild")
    assert f"{first} is gone" in caplog.text
    assert len(store.runs()) == 4 and len(store.sql("from spans")) == 16


def test_erased_bytes_leave_the_bucket_and_stay_erased_without_the_catalog(cluster, home, store, cli, caplog):
    erased, held = runs_on(home, [1])
    cli("hold", held.id)
    old = set(cluster.keys("segments/")) - {key for key in cluster.keys("segments/") if "empty" in key}
    backup = {key: cluster.read(key) for key in old}
    cli("delete", erased.id)
    assert old and old.isdisjoint(cluster.keys()) and "versioning" not in caplog.text
    with Store(str(home)) as opened:
        [segment] = opened.layout.segments_on_disk()
        assert parquet.trace_ids(opened.layout, segment) == {held.trace_id}
    assert [key[:7] for key, content in stored(cluster).items() if erased.trace_id.encode() in content] == [
        "erased/"
    ]

    for key, content in backup.items():
        cluster.objects.client.put_object(Bucket=BUCKET, Key=f"{cluster.name}/{key}", Body=content)
    cluster.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    cli("compact", "--rebuild")
    assert [run["id"] for run in store.runs()] == [held.id] and old.isdisjoint(cluster.keys())
    assert held.id in cli("hold", "--list")


def test_erasure_warns_of_a_bucket_with_versioning(cluster, home, cli, caplog, monkeypatch):
    name = cluster.name.replace("_", "-")
    cluster.objects.client.create_bucket(Bucket=name)
    cluster.objects.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setenv("AGENT_REPLAY_STORE", f"s3://{name}")
    cli("delete", runs_on(home, [1])[0].id)
    assert "still holds earlier versions" in caplog.text


def test_assemblers_share_the_inbox_and_a_reader_waits_for_all(cluster, home):
    with Store(str(home)) as busy, Store(str(home)) as other:
        for number in range(1, 7):
            inbox.put(busy.layout, "traces", request(number), b"sender %d" % (number % 3))
        lanes = [delivery.lane for delivery in inbox.waiting(busy.layout)]
        assert lanes[:3] == lanes[3:] and len(set(lanes)) == 3
        reader = threading.Thread(target=intake.drain_inbox, args=[other, lambda: None])
        with busy.locked(f"inbox-{lanes[0]}"):
            intake.drain_inbox(other, lambda: None, wait=False)
            assert [delivery.lane for delivery in inbox.waiting(busy.layout)] == [lanes[0]] * 2
            assert len(busy.catalog.everything()) == 4 and len(busy.catalog.segments(SegmentState.LIVE)) == 1
            reader.start()
            eventually(lambda: cluster.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        reader.join()
        assert len(busy.catalog.everything()) == 6 and not cluster.keys("inbox/")


def test_a_query_is_lent_nothing_but_segments_and_lookups(cluster, home):
    paths = f"{cluster.store}/store.json", f"{cluster.store}/segments/runs/../../inbox/a.parquet"
    for asked in *(["content", path] for path in paths), ["bury", ["a"]]:
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(json.dumps(asked).encode() + b"\n")
            ours.shutdown(socket.SHUT_WR)
            shared_store.serve_store(str(home), theirs)
            assert ours.recv(1) == b""


def test_an_encrypted_collector_answers_queries_and_outlasts_an_outage(proxy, cluster, project):
    project.write("settings.toml", f'catalog = "{cluster.catalog}"\nkey = "{encryption.new_key()}"\n')
    del project.env["AGENT_REPLAY_CATALOG"]
    project.env |= {"AWS_ENDPOINT_URL": proxy.url, "AGENT_REPLAY_CONFIG": str(project.dir / "settings.toml")}
    with project.collector() as server:

        def send(number):
            return http(f"{server.url}/v1/traces", request(number, text="the quiet part"), PROTOBUF)[0]

        def ask(query):
            status, body = http(
                f"{server.url}/api/v1/sql",
                json.dumps({"query": query}).encode(),
                {"content-type": "application/json"},
            )
            return status, json.loads(body)

        with proxy.failing(503, lambda method, path: path.endswith(".traces") and method == "GET"):
            assert send(1) == 200
            assert cluster.keys("inbox/") and b"quiet" not in b"".join(stored(cluster).values())
        eventually(lambda: ask("select count(*) from spans")[1].get("rows") == [[1]])
        assert "the quiet part" in str(ask("from spans"))
        assert {content[:4] for key, content in stored(cluster).items() if "segments" in key} == {b"PARE"}
        for page in "/api/v1/runs", "/ui/runs?limit=50&grep=abcdef", "/ui/overview?period=24h":
            assert http(server.url + page)[0] == 200, page

        for query in f"from '{cluster.store}/store.json'", "from read_text('/proc/self/environ')":
            assert ask(query)[0] == 400
        [worker] = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
        known = b"".join(
            Path(f"/proc/{worker}/{name}").read_bytes() for name in ("environ", "cmdline")
        ).decode()
        assert not [word for word in (PASSWORD, SECRET_KEY, "AWS_", "settings.toml") if word in known]

        with proxy.failing(503, lambda method, path: path.endswith(".parquet")):
            status, answer = ask("from runs")
            assert status == 503 and "cannot be reached" in answer["error"]["message"]
        with proxy.failing(500):
            assert send(2) == 503 and http(f"{server.url}/metrics")[0] == 200
        eventually(lambda: send(2) == 200)
        eventually(lambda: ask("select count(*) from spans")[1].get("rows") == [[2]])


def test_a_silent_service_is_given_up_and_not_waited_for_twice(proxy, home, monkeypatch):
    monkeypatch.setattr(limits, "OBJECT_URGENT", (0.2, 1))
    monkeypatch.setattr(s3_client, "_REST_SECONDS", 60)
    with proxy.failing("silent"), proxy.counting() as requests:
        for _ in range(3):
            with pytest.raises(Unavailable, match="no answer in time"):
                inbox.put(Layout(str(home)), "traces", request(1))
        eventually(lambda: requests)
    assert len(requests) == 1


def test_a_bucket_of_the_first_format_is_read(cluster, store, cli):
    frozen = Path(__file__).parents[2] / "frozen" / "bucket_v1"
    for path in filter(Path.is_file, frozen.rglob("*")):
        key = f"{cluster.name}/{path.relative_to(frozen)}"
        cluster.objects.client.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
    assert periods.period_of(next(frozen.glob("segments/runs/*")).stem) == (
        "20261225",
        1798214232,
        1798214233,
    )
    cli("compact", "--rebuild")
    assert {row["trace_id"] for row in store.sql("from spans")} == {"a" * 32, f"{1:032x}"}
    assert cluster.sql("SELECT holds.trace_id, tombstones.trace_id FROM holds, tombstones") == [
        ("a" * 32, "b" * 32)
    ]
