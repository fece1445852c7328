"""Each kind of tampering, in a store and in an export."""

import json
import shutil
import time
import zlib
from pathlib import Path

import pyarrow as pa
import pytest

from otel_agent_replay import config
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit import expiry
from otel_agent_replay.store.audit.keys import Signer
from otel_agent_replay.store.audit.rows import AuditRow, chain_hash, line_of
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.segments import parquet
from otel_agent_replay.store.store import Store
from otel_agent_replay.wire.encryption import Key, new_key

FROZEN = Path(__file__).parents[2] / "frozen" / "audit_v1"


@pytest.fixture
def run(record, cli, problems):
    """Its log has the batches 1, 2 to 5, 6 and 7."""
    made = (
        record("shop").chat("Refund?", "Yes").tool("refund", {"order": 7}, "paid").chat("And?", "Done").end()
    )
    cli("hold", made.id)
    assert problems() == ""
    return made


def alter(home, catalog, table, old, new):
    """Writes a well-formed file, whose checksums are right."""
    layout, [(segment,)] = Layout(str(home)), catalog("SELECT segment FROM traces")
    before = parquet.read(layout, table, segment)
    rows = [
        {name: cell.replace(old, new) if isinstance(cell, str) else cell for name, cell in row.items()}
        for row in before.to_pylist()
    ]
    assert rows != before.to_pylist()
    parquet.write(layout, table, segment, [pa.Table.from_pylist(rows, parquet.table_of(table, []).schema)])


CHANGES = {
    "edited": lambda rows: [row.replace("refund", "lookup") for row in rows],
    "removed": lambda rows: [row for row in rows if "refund" not in row],
    "reordered": lambda rows: [rows[0], rows[2], rows[1], *rows[3:]],
    "repeated": lambda rows: [*rows[:3], *rows[2:]],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_row_in_the_store(run, catalog, problems, cli, change):
    key = cli("audit", "key").strip()
    [(body,)] = catalog("SELECT body FROM audit_batches WHERE first_row = 2")
    rows = CHANGES[change](zlib.decompress(body).decode().split("\n"))
    catalog("UPDATE audit_batches SET body = ? WHERE first_row = 2", zlib.compress("\n".join(rows).encode()))
    assert "The signature of the range of rows 2 to" in problems()
    cli("audit", "export", "-o", "log.csv")
    assert "The signature of the range of rows 2 to" in problems("log.csv", "--public-key", key)


@pytest.mark.parametrize(
    ("statements", "found"),
    [
        (["DELETE FROM audit_batches WHERE first_row = 6"], "row 6 was removed"),
        (["DELETE FROM audit_batches WHERE first_row = 1"], "The start is missing"),
        (["DELETE FROM audit_batches WHERE first_row = 7"], "which is not its head"),
        (["UPDATE audit_batches SET body = 'text' WHERE first_row = 6"], "Row 6 cannot be read"),
        (["DELETE FROM audit_batches", "DELETE FROM audit_head"], "The log is empty, though"),
        (["UPDATE audit_head SET hashing_key = '00'"], "keys in"),
        (["DELETE FROM traces"], "is gone from the store"),
        (["INSERT INTO superseded SELECT segment, trace_id FROM traces"], "is hidden from SQL"),
    ],
)
def test_a_changed_catalog(run, catalog, problems, statements, found):
    for statement in statements:
        catalog(statement)
    assert found in problems()
    assert problems(), "a check must not mend what it finds"


def test_a_cut_tail_shows_against_a_checkpoint(run, cli, catalog, problems):
    Path("mark").write_text(cli("audit", "checkpoint"))
    [(previous,)] = catalog("SELECT previous FROM audit_batches WHERE first_row = 6")
    catalog("DELETE FROM audit_batches WHERE first_row >= 6")
    catalog("UPDATE audit_head SET last_row = 5, hash = ?", previous)
    assert "The tail was cut" in problems("--checkpoint", "mark")
    assert problems() == ""
    assert "is not the checkpoint's" in problems("--checkpoint", "mark"), "though it has grown back"


@pytest.mark.parametrize(
    ("table", "found"), [("spans", "not those that"), ("steps", "SQL"), ("messages", "SQL"), ("runs", "SQL")]
)
def test_an_altered_run(run, home, catalog, problems, cli, table, found):
    alter(home, catalog, table, *(("shop", "shoe") if table == "runs" else ("Yes", "No!")))
    assert f"{run.id} was altered" in problems() and found in problems()
    cli("compact", "--rebuild")
    assert (f"{run.id} was altered in the store before row" in problems()) == (table == "spans")


def test_a_missing_file_and_a_planted_run(run, home, catalog, problems):
    alter(home, catalog, "runs", run.trace_id, "f" * 32)
    assert "rows of rpl_ffffffffffff that were never logged" in problems()
    shutil.rmtree(home / "segments" / "spans")
    assert "cannot be read" in problems()


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_an_export_is_checked_with_the_public_key_alone(run, home, cli, problems, name):
    Path("key").write_text(cli("audit", "key"))
    cli("audit", "export", "-o", name)
    Path("mark").write_text(cli("audit", "checkpoint"))
    shutil.rmtree(home)
    lines = Path(name).read_text().splitlines()
    header, rows = (lines[:1], lines[1:]) if name.endswith("csv") else ([], lines)

    def check(rows, *flags):
        Path(name).write_text("\n".join(header + rows))
        return problems(name, *flags or ("--public-key", "key"))

    assert check(rows) == check(rows, "--checkpoint", "mark") == "" and not home.exists()
    assert check(CHANGES["edited"](rows)) == "Row 3 was changed: it does not match its hash."
    assert "row 3 was removed" in check(CHANGES["removed"](rows))
    assert "Row 2 comes after row 3" in check(CHANGES["reordered"](rows))
    assert "moved or repeated" in check(CHANGES["repeated"](rows))
    assert "The start is missing" in check(rows[1:])
    assert "No signature covers" in check(rows[:3])
    assert "Line" in check([*rows, rows[-1][:-30] + '",'])
    assert check(rows[:-1]) == "" and "The tail was cut" in check(rows[:-1], "--checkpoint", "mark")
    assert "--public-key KEY" in cli("audit", "verify", name, code=2)


def test_a_forger_who_mends_the_hashes_or_signs_anew(run, home, record, cli, problems):
    key, running, forged = cli("audit", "key").strip(), "0" * 64, []
    for line in cli("audit", "export", "--format", "jsonl").splitlines():
        row = json.loads(line.replace("refund", "lookup"))
        row["previous_hash"] = row["previous_hash"] and running
        text = "\t".join(row[name] or "" for name in (*AuditRow._fields, "logged_at"))
        row["hash"] = running = chain_hash(running, row["row"], text)
        forged.append(json.dumps(row))
    Path("log.jsonl").write_text("\n".join(forged))
    found = problems("log.jsonl", "--public-key", key)
    assert "The signature of the range of rows 2 to 5 is wrong" in found and "its hash" not in found
    shutil.rmtree(home)
    record("shop").end()
    assert problems() == "" and f"No row is signed with {key}" in problems("--public-key", key)


def test_what_is_not_a_log_a_key_or_a_checkpoint(home, cli):
    key = (FROZEN / "key.txt").read_text().strip()
    Path("other").write_text("a,b\n1,2\n")
    Path("long").write_text("x" * 200_000)
    Path("mark").write_text((FROZEN / "checkpoint.txt").read_text().replace(" 1 ", " 1 1"))
    assert "no audit log" in cli("audit", "verify", code=2) and not home.exists()
    assert "not an audit log" in cli("audit", "verify", "other", "--public-key", key, code=2)
    assert "100,000 characters" in cli("audit", "verify", "long", "--public-key", key, code=2)
    assert "cannot be read" in cli("audit", "verify", "absent", "--public-key", key, code=2)
    assert "neither a public key" in cli("audit", "verify", "--public-key", "", code=2)
    assert "not a checkpoint" in cli("audit", "verify", "--checkpoint", "mark", code=2)


def test_what_the_first_version_wrote_still_verifies(home, problems, cli):
    for name in "log.csv", "log.jsonl":
        assert problems(FROZEN / name, "--public-key", FROZEN / "key.txt") == ""
    shutil.copytree(FROZEN / "store", home)
    assert (
        json.loads(cli("audit", "verify", "--json", "--checkpoint", FROZEN / "checkpoint.txt"))["traces"] == 1
    )


@pytest.fixture
def outside_key(home, monkeypatch):
    """The log's key is out of the reach of whoever changes the catalog."""
    Path("audit.key").write_text(new_key())
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_KEY_FILE", str(Path("audit.key").resolve()))


def write_anew(catalog, lines, signer=None):
    """Puts these rows, a batch each, in place of the log. Gives its last row and hash."""
    catalog("DELETE FROM audit_batches")
    running = "0" * 64
    for number, line in enumerate(lines, 1):
        previous, running = running, chain_hash(running, number, line)
        signed = (signer.public_key, signer.sign(number, running)) if signer else ("", "")
        batch = number, number, previous, *signed, zlib.compress(line.encode())
        catalog("INSERT INTO audit_batches VALUES (?, ?, 1, ?, ?, ?, ?)", *batch)
    return number, running


def lines_in(catalog):
    bodies = catalog("SELECT body FROM audit_batches ORDER BY last_row")
    return [line for (body,) in bodies for line in zlib.decompress(body).decode().split("\n")]


@pytest.mark.parametrize("hands_over", [False, True])
def test_the_next_writer_does_not_sign_for_a_forger(outside_key, run, cli, catalog, problems, hands_over):
    key, lines = cli("audit", "key").strip(), CHANGES["edited"](lines_in(catalog))
    lines += [line_of(AuditRow("key_changed", detail=key), "2030")] if hands_over else []
    end = write_anew(catalog, lines, Signer(Key(new_key(), "A forger")) if hands_over else None)
    catalog("UPDATE audit_head SET last_row = ?, hash = ?", *end)
    assert "not intact" in cli("audit", "checkpoint", code=2)
    cli("audit", "export", "-o", "log.csv")
    for found in problems("--public-key", key), problems("log.csv", "--public-key", key):
        assert f"Row {end[0] + 1} does not follow" in found


def test_forged_rows_do_not_expire(outside_key, run, cli, catalog, monkeypatch):
    """Or the log's own key would sign what they say of a run."""
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_RETENTION_DAYS", "30")
    lines = [line_of(AuditRow("log_begun"), "2001"), line_of(AuditRow("read"), "9999")]
    write_anew(catalog, lines, Signer(Key(new_key(), "A forger")))
    with Store(config.home()) as store, pytest.raises(AgentReplayError, match="not intact"):
        expiry.expire(store)
    assert lines_in(catalog) == lines


def test_rows_of_an_earlier_key_expire_a_stretch_at_a_time(run, cli, log, problems, monkeypatch):
    later = time.time_ns() + 3 * 86_400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setattr(expiry, "_ROWS_AT_ONCE", 3)
    cli("hold", run.id, "--release")
    Path("audit.key").write_text(new_key())
    key = cli("audit", "key", "--change-to", "audit.key").strip()
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_KEY_FILE", "audit.key")
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_RETENTION_DAYS", "2")
    cli("prune")
    assert [row["detail"].split()[2] for row in log("log_expired")] == ["5", "7"]
    assert problems("--public-key", key) == ""
