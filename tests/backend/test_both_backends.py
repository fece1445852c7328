"""The same cases against the local store and against a collector."""

from dataclasses import replace

import pytest
from support.recordings import Recording

from otel_agent_replay import AgentReplayError
from otel_agent_replay.admin import tokens
from otel_agent_replay.admin.backend import open_admin_backend
from otel_agent_replay.admin.local_backend import LocalAdminBackend
from otel_agent_replay.admin.retention.reports import KeptRuns
from otel_agent_replay.backend.collector_client import CollectorClient
from otel_agent_replay.backend.errors import NoSuchRun, ProtectedRun
from otel_agent_replay.backend.selection import open_backend
from otel_agent_replay.cli import main
from otel_agent_replay.model.run import Fidelity, Status
from otel_agent_replay.model.verdict import VerdictKind
from otel_agent_replay.record.ids import new_span_id, new_trace_id
from otel_agent_replay.store.query.search import Conditions
from otel_agent_replay.wire import annotations
from otel_agent_replay.wire.spool import reader as spool_reader

DAY = 86_400


@pytest.fixture(params=["local", "collector"])
def backend(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.delenv("AGENT_REPLAY_SERVER", raising=False)
    if request.param == "collector":
        monkeypatch.setenv("AGENT_REPLAY_SERVER", request.getfixturevalue("collector").url)
    backend = open_admin_backend()
    assert isinstance(backend, LocalAdminBackend) == (request.param == "local")
    return backend


@pytest.fixture
def agent():
    """A name for this test's runs alone, since the tests share one collector."""
    return f"agent-{new_span_id()}"


@pytest.fixture
def record(tmp_path, agent):
    """Records a run outside the store."""
    return lambda **options: Recording(tmp_path / "elsewhere", agent, **options).chat("a", "b").end()


def import_run(backend, run):
    return backend.import_spans([(spool_reader.read(run.path), 0)], [run.trace_id])


def test_imported_runs_are_found_listed_and_queried(backend, record, agent):
    older, newer = record(ago=60), record()
    for run in older, newer:
        result = import_run(backend, run)
        assert ([each.id for each in result.runs], result.changed, result.other_traces) == ([run.id], 1, 0)
    assert import_run(backend, newer).changed == 0

    loaded = backend.find_run(older.id)
    assert (loaded.trace_id, loaded.trusted) == (older.trace_id, False)
    assert backend.find_run(new_trace_id()) is None
    assert backend.find_fresh_run(older.id) is None

    listed = backend.list_runs(Conditions(agent=agent))
    assert [run.id for run in listed] == [newer.id, older.id]
    assert (listed[0].status, listed[0].fidelity) == (Status.OK, Fidelity.EXACT)
    assert backend.list_runs(Conditions(agent=agent, limit=1)) == listed[:1]
    assert backend.query("select count(*) as n from runs where agent = ?", [agent]).dicts() == [{"n": 2}]
    with pytest.raises(AgentReplayError, match="nope"):
        backend.query("from nope")


def test_attempts_annotations_and_verdicts_are_kept(backend, record, agent):
    run = record()
    backend.add_spans(spool_reader.read(run.path))
    [origin] = backend.list_runs(Conditions(agent=agent))

    attempt = record(replay_of=run)
    backend.add_attempt(attempt.path, attempt.trace_id)
    assert len(backend.list_runs(Conditions(agent=agent, replays=True))) == 2

    content = {"expectations": [], "sentences": [], "broken": None}
    span = annotations.make(annotations.AnnotationKind.EXPECTATIONS, run.trace_id, new_span_id(), content)
    assert backend.add_annotation(span)
    assert span.span_id in {each.span_id for each in backend.find_run(run.id).spans}

    count = "select count(*) from spans where name = 'agent_replay.' || ?"
    [[before]] = backend.query(count, [annotations.AnnotationKind.REPLAY]).rows
    backend.record_verdict(origin, attempt.trace_id, VerdictKind.REPRODUCED, for_file=False)
    assert backend.query(count, [annotations.AnnotationKind.REPLAY]).rows == [[before + 1]]


def test_a_hold_protects_a_run_until_it_is_released(backend, record, agent):
    run = record()
    import_run(backend, run)
    hold = backend.hold(run.id, "case 7")
    assert (hold.id, hold.reason) == (run.id, "case 7")
    assert backend.hold(run.id) == hold and hold in backend.list_holds()
    assert backend.hold(run.id, "case 8") == replace(hold, reason="case 8")
    with pytest.raises(ProtectedRun, match="is held"):
        backend.delete(run.id)
    assert backend.release(run.id).since == hold.since

    report = backend.delete(run.id)
    assert ([(each.id, each.agent) for each in report.runs], report.hosts_kept) == ([(run.id, agent)], [])
    assert backend.erased_among([run.trace_id, new_trace_id()]) == {run.trace_id}
    again = import_run(backend, run)
    assert (again.runs, again.erased_traces, again.other_traces) == ([], 1, 0)
    for name in run.id, "not/an id":
        with pytest.raises(NoSuchRun):
            backend.hold(name)


def test_prune_erases_the_old_runs_that_are_not_held(backend, record, agent):
    old, held, recent = record(ago=3 * DAY), record(ago=3 * DAY), record()
    for run in old, held, recent:
        import_run(backend, run)
    backend.hold(held.id)
    preview = backend.prune(older_than="1d", agent=agent, dry_run=True)
    assert ([run.id for run in preview.runs], preview.kept) == ([old.id], KeptRuns(held=1))
    assert backend.prune(older_than="1d", agent=agent) == replace(preview, dry_run=False)
    assert [run.id for run in backend.list_runs(Conditions(agent=agent))] == [recent.id, held.id]


def test_the_audit_log_is_written_read_and_checked(backend, record):
    run = record()
    import_run(backend, run)
    assert backend.log_export(run.trace_id, "html")
    assert not backend.log_export(new_trace_id(), "html")
    checkpoint = backend.audit_checkpoint()
    assert checkpoint.public_key == backend.audit_public_key()
    rows = list(backend.audit_rows())
    assert [row.number for row in rows] == list(range(1, len(rows) + 1))
    assert rows[checkpoint.row - 1].hash == checkpoint.hash
    assert backend.verify_audit_log(checkpoint.public_key, checkpoint).problems == []


def test_a_given_folder_wins_over_a_collector(tmp_path, monkeypatch, collector):
    monkeypatch.setenv("AGENT_REPLAY_SERVER", collector.url)
    assert (open_backend().location, open_backend(str(tmp_path)).location) == (collector.url, str(tmp_path))


def test_a_read_token_is_enough_to_show_a_hold_and_a_failure_is_reported(
    project, record, monkeypatch, capsys
):
    run, home = record(), str(project.home)
    import_run(store := LocalAdminBackend(home), run)
    store.hold(run.id, "case 7")
    secrets = {role: tokens.create(home, role)[1] for role in ("read", "ingest")}
    with project.collector() as collector:
        monkeypatch.setenv("AGENT_REPLAY_SERVER", collector.url)
        monkeypatch.setenv("AGENT_REPLAY_HOME", home + "-client")
        monkeypatch.setenv("AGENT_REPLAY_TOKEN", secrets["read"])
        assert main(["show", run.id]) == 0 and "case 7" in capsys.readouterr().out
        assert open_backend().erased_among([run.trace_id]) == set()

        def unavailable(*_, **__):
            raise AgentReplayError("The holds cannot be read.")

        with monkeypatch.context() as patch:
            patch.setattr(CollectorClient, "call", unavailable)
            assert main(["show", run.id]) == 2 and "holds cannot be read" in capsys.readouterr().err

        monkeypatch.setenv("AGENT_REPLAY_TOKEN", secrets["ingest"])
        with pytest.raises(AgentReplayError, match="role"):
            open_backend().erased_among([run.trace_id])


def test_an_erasures_warning_reaches_the_caller(backend, record, caplog):
    lender, run = record(), record()
    content = {"spans": [{"attributes": {"agent_replay.details": f'{{"lender":"{lender.id}"}}'}}]}
    kept = annotations.make(annotations.AnnotationKind.CONTINUATION, run.trace_id, new_span_id(), content)
    backend.add_spans([*spool_reader.read(lender.path), *spool_reader.read(run.path), kept])
    backend.delete(lender.id)
    assert f"{run.id} keeps an answer" in caplog.text
