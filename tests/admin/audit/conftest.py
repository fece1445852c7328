import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from store.conftest import cli, home, record  # noqa: F401

from otel_agent_replay.cli import main
from otel_agent_replay.store.query import engine


@pytest.fixture(autouse=True)
def no_views_file(monkeypatch):
    """Making `traces.duckdb` is most of what a new store costs, and nothing here opens it."""
    monkeypatch.setattr(engine, "write_views_file", lambda layout: Path(layout.views).touch())


@pytest.fixture
def log(cli):  # noqa: F811
    """Gives the exported rows of these events."""

    def rows(*events):
        found = csv.DictReader(io.StringIO(cli("audit", "export").removeprefix("\ufeff")))
        return [row for row in found if not events or row["event"] in events]

    return rows


@pytest.fixture
def problems(home, capsys):  # noqa: F811
    """Gives what `audit verify` finds, as one text."""

    def verify(*arguments):
        capsys.readouterr()
        code = main(["audit", "verify", "--json", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert code != 2, err
        report = json.loads(out)
        assert code == bool(report["problems"]) == (not report["intact"])
        return "\n".join(report["problems"])

    return verify


@pytest.fixture
def catalog(home):  # noqa: F811
    def run(statement, *parameters):
        with closing(sqlite3.connect(home / "catalog.sqlite")) as database, database:
            return database.execute(statement, parameters).fetchall()

    return run
