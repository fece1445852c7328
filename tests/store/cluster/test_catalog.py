"""The catalog in Postgres: that it answers as SQLite does, and what happens when it is wrong or away."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from support.alerts import failure
from support.servers import PASSWORD
from support.traces import conversation, said

from agent_replay_collector import access
from agent_replay_collector.refusals import Refusal
from otel_agent_replay.admin import tokens
from otel_agent_replay.admin.retention import run_holds
from otel_agent_replay.backend import loader
from otel_agent_replay.store.access.tokens import read_tokens_flag
from otel_agent_replay.store.catalog.catalog import CatalogEntry, MergedSegment, TraceRecords
from otel_agent_replay.store.catalog.database import MIGRATIONS
from otel_agent_replay.store.errors import Conflict, Unavailable
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import intake, manifest, writer
from otel_agent_replay.wire import encryption

END_SESSIONS = """select pg_terminate_backend(pid, 10000) from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid()"""


@contextmanager
def at(folder):
    """The block is another machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENT_REPLAY_HOME", str(folder))
        yield str(folder)


def test_it_answers_as_sqlite_does(cluster, home, tmp_path):
    names = [
        "rpl_a",
        "rpl-b",
        "rplA",
        "rpl_\0x",
        "rpl_\1",
        "rpl_\1\1",
        "rpl_é",
        "?%s$1",
        os.urandom(4000).hex(),
    ]

    def answers(folder):
        with Store(str(folder), create=True) as store:
            catalog = store.catalog
            versions = [
                TraceRecords(
                    CatalogEntry(name[:40], "s", 2**63 - 2 - n, 1, name, name, 2**40, None, None), [name], []
                )
                for n, name in enumerate(names)
            ]
            catalog.register("s")
            catalog.commit("s", 2**40, versions, sources={}, before_commit=lambda: None)
            catalog.register("t")
            with pytest.raises(Conflict):
                catalog.commit("t", 1, versions[:1], sources={}, before_commit=lambda: None)
            with pytest.raises(Conflict):
                catalog.commit_merge([MergedSegment("t", 1, {"rpl_a": "s", "rplA": "elsewhere"})])
            return [
                store.database.rows("SELECT * FROM traces ORDER BY trace_id"),
                [catalog.named(prefix) for prefix in ("rpl", "rpl_", "rpl_\0", "rpl_\1", "?")],
                catalog.entries(names[::-1]),
                catalog.snapshot(),
                store.database.table_names(),
            ]

    shared = answers(home)
    assert shared == answers(tmp_path / "embedded")
    assert [entry.origin for entry in shared[1][2]] == ["rpl_\0x"]
    assert cluster.sql("select count(*) from traces") == [(len(names),)]


def test_many_set_it_up_at_once_and_writers_take_turns(cluster, home):
    def count(_):
        with Store(str(home)) as store:
            for _ in range(5):
                with store.database.transaction():
                    [[seen]] = store.database.rows("SELECT older FROM audit_head")
                    store.database.change("UPDATE audit_head SET older = ?", seen + 1)

    cluster.sql(f"alter database {cluster.name} set default_transaction_isolation = 'repeatable read'")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(6)))
    assert cluster.sql("select older, (select count(*) from migrations) from audit_head") == [
        (30, len(MIGRATIONS))
    ]
    with Store(str(home)) as reader, reader.database.snapshot():
        assert reader.database.rows("SELECT older FROM audit_head") == [(30,)]
        count(None)
        assert reader.database.rows("SELECT older FROM audit_head") == [(30,)]


def test_locks_are_those_of_flock_and_who_loses_one_commits_nothing(cluster, home):
    def is_free(store, name, **options):
        with store.locked(name, wait=False, **options) as free:
            return free

    with Store(str(home)) as one, Store(str(home)) as other:
        with one.locked("a", shared=True):
            assert is_free(other, "a", shared=True) and is_free(other, "b")
            assert not is_free(other, "a") and not is_free(one, "a")
        assert is_free(other, "a")
        with writer.new_segment(one) as segment:
            assert not is_free(other, manifest.WRITERS_LOCK)
            cluster.sql(END_SESSIONS)
            assert is_free(other, manifest.WRITERS_LOCK)
            for _ in range(2):
                with pytest.raises(Unavailable):
                    one.catalog.commit(segment, 0, [], sources={}, before_commit=lambda: None)
        manifest.publish(one)
        assert cluster.sql("select * from segments") == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_has_connections_of_its_own(cluster, home):
    def backend(store):
        return store.database.rows("SELECT pg_backend_pid()")

    with Store(str(home)) as holder, holder.locked("a"):
        with Store(str(home)) as store:
            idle = backend(store)
        if not (child := os.fork()):
            code = 1
            try:
                holder.database.close()
                with Store(str(home)) as store, store.locked("a", wait=False) as free:
                    code = int(free or backend(store) == idle)
            finally:
                os._exit(code)
        assert os.waitpid(child, 0)[1] == 0
        with Store(str(home)) as store:
            assert backend(store) == idle != backend(holder)


def test_round_trips_do_not_grow_with_the_traces(cluster, home, monkeypatch):
    trips = []
    for name in "execute", "executemany":
        real = getattr(psycopg.Cursor, name)
        monkeypatch.setattr(psycopg.Cursor, name, lambda *a, real=real, **k: trips.append(1) or real(*a, **k))

    def cost(runs):
        traces = [failure() for _ in range(runs)]
        talks = [[said(role, f"{runs} {n}") for role in ["user", "assistant"] * 2] for n in range(runs)]
        trips.clear()
        intake.store_spans(
            store, [t[1] for t in traces] + [each for talk in talks for each in conversation(talk)]
        )
        intake.store_spans(store, [t[0] for t in traces])
        return len(trips)

    with Store(str(home)) as store:
        cost(1)
        assert 0 < cost(12) <= cost(2) + 2


def test_a_run_is_trusted_and_seen_to_be_recording_only_on_its_own_machine(
    cluster, home, record, cli, tmp_path
):
    def seen(run):
        loaded = loader.load(run.id)
        return loaded.trusted, loader.assemble_run(loaded).status

    ended, live = record().tool("a").end(), record(ago=7200).tool("a")
    assert [seen(ended), seen(live)] == [(True, "ok"), (True, "running")]
    with at(tmp_path / "other"):
        cli("compact", "--rebuild")
        cli("prune", "--older-than", "1h")
        assert [seen(ended), seen(live)] == [(False, "ok"), (False, "running")]
    live.end()
    assert [seen(ended), seen(live)] == [(True, "ok"), (True, "ok")]
    with at(tmp_path / "other") as other:
        type(ended)(other, trace_id=ended.trace_id).tool("planted").end()
        assert not seen(ended)[0]
    assert not seen(ended)[0]


def test_holds_and_erasures_count_on_every_machine(cluster, home, cli, store, tmp_path):
    held, erased = failure(), failure()
    with Store(str(home)) as opened:
        intake.store_spans(opened, held + erased)
        with at(tmp_path / "new") as other:
            run_holds.hold(other, held[0].trace_id, "case 7")
        assert "is held" in cli("delete", held[0].trace_id, code=2)
        with at(tmp_path / "third"):
            cli("prune", "--older-than", "1d")
        intake.store_spans(opened, erased)
    assert [run["trace_id"] for run in store.runs()] == [held[0].trace_id]
    assert "Intact" in cli("audit", "verify") + cli.stderr


def test_a_catalog_and_a_bucket_stay_a_pair_and_a_lost_catalog_opens_no_door(
    cluster, servers, home, record, cli, monkeypatch
):
    run = record().tool("a").end()
    tokens.create(str(home), "admin")
    cli("ls")
    other = servers.new_store()
    monkeypatch.setenv("AGENT_REPLAY_STORE", other.store)
    assert f"last used with {cluster.store}" in cli("compact", "--rebuild", code=2)
    monkeypatch.setenv("AGENT_REPLAY_STORE", cluster.store)
    monkeypatch.setenv("AGENT_REPLAY_CATALOG", other.catalog)
    assert "is empty" in cli("ls", code=2)
    cli("compact", "--rebuild")
    assert run.id in cli("ls")
    with Store(str(home)) as store:
        assert read_tokens_flag(store.layout) is not None and tokens.list_tokens(str(home)) == []
    monkeypatch.setenv("AGENT_REPLAY_CATALOG", cluster.catalog)
    monkeypatch.setattr(
        "otel_agent_replay.store.catalog.store_identity._verified", set()
    )  # as in a new process
    assert "is another store's" in cli("ls", code=2)
    other.drop()


def test_every_machine_needs_the_key_and_a_wrong_one_leaves_no_mark(
    cluster, record, cli, tmp_path, monkeypatch, world
):
    monkeypatch.setenv("AGENT_REPLAY_KEY", key := encryption.new_key())
    run = record().tool("a").end()
    cli("webhook", "add", f"{world.url}/private-path")
    assert "private-path" not in str(cluster.sql("select * from webhooks"))
    with at(tmp_path / "other"):
        monkeypatch.setenv("AGENT_REPLAY_KEY", encryption.new_key())
        assert "another key" in cli("ls", code=2)
        monkeypatch.delenv("AGENT_REPLAY_KEY")
        assert "needs its key" in cli("ls", code=2)
        monkeypatch.setenv("AGENT_REPLAY_KEY", key)
        assert run.id in cli("ls")


def test_mistakes_are_explained_without_the_password(cluster, cli, monkeypatch):
    address, place = cluster.catalog, cluster.catalog.partition("@")[2]
    for wrong, advice in [
        (address.replace(PASSWORD, f"not-{PASSWORD}"), "password authentication failed"),
        (f"{address}_gone", "does not exist"),
        (f"postgresql://tester@{place}_gone?password={PASSWORD}", "does not exist"),
        (address.replace(PASSWORD, f"%zz{PASSWORD}"), "%25"),
        (f"{address}?no_such_option=1", "not an address"),
        (address.replace("postgresql", "mysql"), "is not valid"),
        ("", "AGENT_REPLAY_CATALOG is not"),
    ]:
        monkeypatch.setenv("AGENT_REPLAY_CATALOG", wrong)
        assert advice in (complaint := cli("ls", code=2)) and PASSWORD not in complaint
    monkeypatch.setenv("AGENT_REPLAY_CATALOG", address)
    cli("ls")
    cluster.sql("insert into migrations values (99)")
    assert "newer release" in cli("ls", code=2)
    monkeypatch.delitem(sys.modules, "otel_agent_replay.store.catalog.postgres")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "otel-agent-replay[cluster]" in cli("ls", code=2)


def test_a_recording_holds_no_password_of_the_store(project, cluster):
    project.write(
        "agent.py",
        """
        import os, urllib.request
        said = f"{os.environ['AGENT_REPLAY_CATALOG']} {os.environ['OTHER_FORM']}"
        urllib.request.urlopen(os.environ["SERVICE_URL"] + "/note", said.encode()).read()
        """,
    )
    project.world.routes["/note"] = lambda handler: (handler.send_response(204), handler.end_headers())
    in_query = cluster.catalog.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    project.cli("run", "agent.py", env={"OTHER_FORM": in_query})
    spans = str(loader.load("last").spans)
    assert spans.count(cluster.name) >= 2 and PASSWORD not in spans


def test_a_catalog_that_hangs_closes_the_gate_until_it_answers(cluster, home, monkeypatch):
    async def ask():
        gate = access.TokenGate(layout, exposed=False)
        with Store(str(home)) as store, store.database.transaction():
            store.database.change("LOCK TABLE marks")
            for keys in await asyncio.gather(gate.keys(), gate.keys()):
                with pytest.raises(Refusal) as refused:
                    keys.bearer("", "ingest")
                assert keys.required and refused.value.reason.retryable
        async with asyncio.timeout(60):
            while (await gate.keys()).required:
                await asyncio.sleep(0.01)

    layout = Layout(str(home))
    monkeypatch.setattr(access, "_PATIENCE_SECONDS", 0.2)
    asyncio.run(ask())
