"""Erasing a run reaches the answers that other runs' attempts and samples borrowed from it."""

import json
from dataclasses import asdict, replace

import pytest
from replay.test_past_the_recording import record as record_agent
from replay.test_past_the_recording import verify
from store.test_retention import DAY, listed, on_disk
from support.stored_experiments import experiment_of, pair_of

from otel_agent_replay.backend.local_backend import LocalBackend
from otel_agent_replay.wire import annotations, parts
from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire.spool import reader as spool_reader


def borrow(record, lender, origin, **options):
    """Record a fork of `origin` whose tool call was answered by `lender`."""
    fork = record(replay_of=origin, **options).tool("look_up", result="SECRET")
    details = json.dumps({"live": "borrowed", "lender": lender.id})
    fork.writer.write(
        {"trace": fork.trace_id, "span": fork.last_tool, "attributes": {names.DETAILS: details}}
    )
    return fork.end()


def test_a_sample_and_its_row_go_with_the_run_that_lent_an_answer(home, record, store, cli):
    lender, backend = record().tool("look_up", result="SECRET").end(), LocalBackend(str(home))
    pair, untouched = pair_of(home, "changed", after="SECRET"), pair_of(home, "same")
    sample = borrow(record, lender, pair)
    store.runs()
    cli("delete", pair.after.trace_id)
    backend.add_experiment(experiment_of(replace(pair, samples=[sample.trace_id]), untouched))
    cli("compact", "--rebuild")
    assert sample.id in cli("delete", lender.id)
    assert not on_disk(home, "SECRET") and pair.id in listed(store)
    assert backend.find_experiment("last").pairs == [untouched]


def test_a_hold_on_the_borrowing_run_keeps_the_lender_but_not_the_reverse(record, store, cli):
    lender, origin = (record(ago=days * DAY).tool("a").end() for days in (40, 41))
    fork = borrow(record, lender, origin)
    cli("hold", origin.id)
    cli("prune", "--older-than", "30d")
    assert listed(store) == {lender.id, origin.id, fork.id}
    cli("hold", origin.id, "--release")
    cli("hold", lender.id)
    cli("prune", "--older-than", "30d")
    assert listed(store) == {lender.id}


def test_a_run_that_keeps_a_borrowed_answer_stays_and_is_named(home, tmp_path, record, store, cli, caplog):
    lender, run = record().tool("a").end(), record().tool("b").end()
    attempt = borrow(record, lender, run)
    content = {"spans": list(map(asdict, spool_reader.read(attempt.path))), "padding": "x" * 200_000}
    kept = annotations.make(annotations.AnnotationKind.CONTINUATION, run.trace_id, "1" * 16, content)
    for part in parts.split(kept):
        LocalBackend(str(home)).add_annotation(part)
    cli("delete", lender.id)
    assert listed(store) == {run.id} and f"agent-replay delete {run.id}" in caplog.text


@pytest.mark.thorough
def test_a_real_verification_names_its_lender(project, world, home):
    world.data |= {"rates": "SECRET"}
    source = "count = int(sys.argv[1])\nprint(count, len(kit.get('rates')))\n"
    lender, run = record_agent(project, source, "5"), record_agent(project, source, "1,200", code=1)
    project.edit("agent.py", "[1])", "[1].replace(',', ''))")
    verify(project, run, "--accept", code=0)
    erased = project.cli("delete", lender)
    assert run in erased.stdout and f"agent-replay delete {run}" in erased.stderr  # its attempt, and itself
    project.cli("delete", run)
    assert not on_disk(home, "SECRET")
