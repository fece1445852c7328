"""Three real collectors on one store, as behind a load balancer."""

import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import pytest
import requests
from support.alerts import failure
from support.project import eventually, http
from support.servers import PASSWORD
from support.traces import CASES, captured, chat, conversation, exports, said

from otel_agent_replay import open_store
from otel_agent_replay.admin import tokens
from otel_agent_replay.admin.alerts import management
from otel_agent_replay.admin.audit import local
from otel_agent_replay.store.maintenance import compaction
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox, intake
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

PROTOBUF = {"content-type": "application/x-protobuf"}
ABOUT_TO_COMMIT = """select application_name from pg_stat_activity join pg_locks using (pid)
    where datname = current_database() and locktype = 'advisory' and mode = 'ShareLock'
    and wait_event = 'advisory' and query like 'BEGIN%'"""
patiently = partial(eventually, seconds=120, every=0.25)  # each look is a connection or a request
SEEDS = os.environ.get("FAULT_SEEDS", "1").split()


@contextmanager
def collectors(project, count):
    """Each has a folder of its own, and they start at the same moment."""

    def start(number):
        own = copy(project)
        own.env = project.env | {"AGENT_REPLAY_HOME": f"{project.home}-{number}", "PGAPPNAME": str(number)}
        with open(project.dir / f"collector-{number}.log", "w") as log:
            return running.enter_context(own.collector(stderr=log))

    with ExitStack() as running, ThreadPoolExecutor(count) as pool:
        started = list(pool.map(start, range(count)))
        try:
            yield started
        finally:
            for each in started:
                each.kill()
    logs = "".join(path.read_text() for path in project.dir.glob("collector-*.log"))
    assert "Traceback" not in logs and PASSWORD not in logs, logs


def export(collector, body, kind="traces", token=None):
    headers = PROTOBUF | ({"authorization": f"Bearer {token}"} if token else {})
    return http(f"{collector.url}/v1/{kind}", body, headers)[0]


def requests_for(chance):
    """Captured tracing of every dialect, and failures, with each trace cut across several requests."""
    cases = {*chance.sample(CASES, 6), "openinference-chat-no-root", "langgraph-two-layers", "otel-v2-logs"}
    cases |= {"otel-genai-chat-model-error", "openinference-chat-model-error"}
    # Each has an agent of its own, since failures that are alike share an alert.
    spans = [
        replace(each, resource=each.resource | {"service.name": case})
        for case in sorted(cases)
        for each in captured(case)
        if each.kind != "log"
    ]
    spans += [each for number in range(6) for each in failure(f"shop-{number}")]
    for number in range(8):
        talk = [said(role, f"{number}, turn {turn}") for turn in range(3) for role in ("user", "assistant")]
        spans += conversation(talk, start=number)
        if number == 0:  # a failure in a stitched run
            spans.append(chat(6, 7, [*talk, said("user", "and?")], error=("APIError", "overloaded")))
    spans += chance.sample(spans, len(spans) // 5)
    chance.shuffle(spans)
    made = [("traces", otlp_protobuf.encode(spans[at : at + 3])) for at in range(0, len(spans), 3)]
    logs = [path for case in sorted(cases) for path in exports(case) if path.name.startswith("logs")]
    made += [("logs", path.read_bytes()) for path in logs]
    made += chance.sample(made, len(made) // 3)
    chance.shuffle(made)
    return made


def contents(home):
    """Everything but which trace gave a stitched run its id, which is the one that came first."""
    store, runs = open_store(home), {}
    for listed in store.runs():
        run = store.run(listed["trace_id"])
        assert listed == {name: run[name] for name in listed}
        traces = frozenset([run.pop("trace_id"), *run.pop("aliases")])
        runs[traces] = run | {"id": None}
    totals = "count(*), sum(model_calls), sum(tool_calls), sum(input_tokens), sum(output_tokens)"
    return {
        "spans": store.sql("select * from spans order by trace_id, span_id"),
        "runs": runs,
        "labels": store.sql("select label, count(*) from labels group by all order by all"),
        "totals": store.sql(
            f"select status, {totals}, round(sum(cost_usd), 9) from runs group by all order by all"
        ),
        "steps": store.sql("select kind, count(*) from steps group by all order by all"),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_killed_collector_and_a_restarted_object_store_change_nothing(
    project, cluster, world, tmp_path, seed
):
    chance, home = random.Random(seed), str(project.home)
    sent, acknowledged, answers = requests_for(chance), [], []
    management.add(f"{world.url}/json", "json", None)
    gates = [threading.Event() for _ in range(3)]

    def until_acknowledged(number):
        """As an exporter does. 0 is a connection that failed."""
        gates[3 * number // len(sent)].wait()
        (kind, body), balancer = sent[number], random.Random(f"{seed} {number}")

        def is_taken():
            answers.append(status := export(balancer.choice(three), body, kind))
            assert status in (200, 503, 0)
            return status == 200

        patiently(is_taken)
        acknowledged.append(number)

    with collectors(project, 3) as three, ThreadPoolExecutor(4) as clients:
        try:
            sending = clients.map(until_acknowledged, range(len(sent)))
            gates[0].set()
            patiently(lambda: cluster.sql("select 1 from traces"))
            # This holds commits up, so that the one killed has written a segment, and holds locks.
            with Store(home) as store, store.database.transaction():
                gates[1].set()
                victim = three[int(patiently(lambda: cluster.sql(ABOUT_TO_COMMIT))[0][0])]
                victim.send_signal(signal.SIGKILL)
            survivors = [each for each in three if each is not victim]
            patiently(lambda: len(acknowledged) >= len(sent) * 0.55)
            with cluster.objects.stopped():
                gates[2].set()
                assert [export(each, sent[0][1], sent[0][0]) for each in survivors] == [503, 503]
                assert b"agent_replay_inbox_bytes NaN" in http(f"{survivors[0].url}/metrics")[1]
        finally:
            for gate in gates:
                gate.set()
        list(sending)
        # No command helps: the collectors that are left finish the work.
        patiently(lambda: not cluster.keys("inbox/"))
        patiently(lambda: not cluster.sql("select 1 from deliveries where state <> 'sent'"))
        assert victim.wait() == -signal.SIGKILL and all(each.poll() is None for each in survivors)
    assert answers.count(200) == len(sent) and {0, 503} < set(answers)

    with Store(embedded := str(tmp_path / "embedded"), create=True) as store:
        for kind, body in dict.fromkeys(sent):
            inbox.put(store.layout, kind, body)
        intake.drain_inbox(store, lambda: None)
    found, expected = contents(home), contents(embedded)
    stored = Counter((each["trace_id"], each["span_id"]) for each in found["spans"] if each["kind"] != "log")
    spans = (each for kind, body in sent if kind == "traces" for each in otlp_protobuf.decode(body))
    assert stored == dict.fromkeys(((each.trace_id, each.span_id) for each in spans), 1)
    for part in expected:
        assert found[part] == expected[part], part
    assert found["labels"] and sum(len(traces) > 1 for traces in found["runs"]) >= 10

    # An alert that the killed collector was sending is sent again, under the same id.
    alerts = {each.headers["webhook-id"]: each.body["data"] for each in world.received("/json")}.values()
    failed = [traces for traces, run in found["runs"].items() if run["status"] == "failed"]
    told = Counter(next(key for key in found["runs"] if alert["trace_id"] in key) for alert in alerts)
    assert len(failed) >= 9 and max(map(len, failed)) >= 4
    assert told == dict.fromkeys(failed, 1)
    assert not local.verify(home, None, None).problems


def test_writers_and_a_compaction_that_meet_in_the_same_runs_all_get_through(cluster, home, world, tmp_path):
    chance, spans = random.Random(SEEDS[0]), failure()
    for number in range(2):
        talk = [said(role, f"{number}, turn {turn}") for turn in range(3) for role in ("user", "assistant")]
        spans += conversation(talk, start=number)
    orders, together = [chance.sample(spans, len(spans)) for _ in range(3)], threading.Barrier(3)
    management.add(f"{world.url}/json", "json", None)

    def write(order):
        with Store(str(home)) as store:
            together.wait(60)
            for at in range(0, len(order), 3):
                intake.store_spans(store, order[at : at + 3], may_alert=True)
                if at == 3:
                    compaction.compact(store)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, orders))
    with Store(embedded := str(tmp_path / "embedded"), create=True) as store:
        intake.store_spans(store, spans)
    assert contents(home) == contents(embedded)
    assert cluster.sql("select runs from deliveries") == [(1,)]
    assert not local.verify(str(home), None, None).problems


def test_access_and_redaction_are_the_same_on_each_and_closed_while_postgres_is_down(project, cluster):
    home, secret = str(project.home), "sk-proj-" + "Wd4" * 14

    def leak():
        return otlp_protobuf.encode([chat(0, 1, [said("user", f"use {secret}")], said("assistant", "no"))])

    def page(collector, method="GET", path="/api/v1/runs", **headers):
        return browser.request(method, collector.url + path, headers={"host": "replay.test"} | headers)

    with collectors(project, 2) as (one, other), requests.Session() as browser:
        browser.trust_env = False
        with cluster.postgres.stopped():  # a token might have been made
            assert export(one, leak()) == http(f"{one.url}/api/v1/runs")[0] == 503
        assert [export(one, leak()), export(other, leak())] == [200, 200]
        rows = open_store(home).sql("select attributes from spans")
        assert len(rows) == 2 and rows[0] == rows[1] and secret not in str(rows)

        _, admin = tokens.create(home, "admin", "ada")
        assert [export(each, b"", token=token) for each in (one, other) for token in (admin, None)] == [
            200,
            401,
        ] * 2
        signed_in = page(one, "POST", "/ui/session", authorization=f"Bearer {admin}")
        proof = {
            "agent-replay-proof": signed_in.json()["proof"],
            "cookie": signed_in.headers["set-cookie"].partition(";")[0],
        }
        assert page(other, path="/metrics", **proof).status_code == 200
        with cluster.postgres.stopped():
            assert export(other, b"", token=admin) == page(other, path="/metrics", **proof).status_code == 503
        assert page(other, "DELETE", "/ui/session", **proof).status_code == 200
        assert page(one, path="/metrics", **proof).status_code == 401
        assert export(one, b"", token=admin) == 200
        tokens.revoke(home, "ada")
        assert [export(each, b"", token=admin) for each in (one, other)] == [401, 401]
