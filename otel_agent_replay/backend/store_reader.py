"""`open_store()`: runs and SQL for notebooks and scripts."""

import os
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Self

from .loader import load_run
from .selection import open_backend
from .times import parse_time


class StoreReader:
    """Reads runs for `open_store()`. Every call sees the latest runs, and threads may share a reader."""

    def __init__(self, home: str | None) -> None:
        self._home = home

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """No file stays open between calls, so there is nothing to release."""

    def __repr__(self) -> str:
        return f"open_store({self._home!r})" if self._home else "open_store()"

    def runs(
        self,
        *,
        since: str | date | timedelta | None = None,
        until: str | date | timedelta | None = None,
        failed: bool = False,
        agent: str | None = None,
        session: str | None = None,
        user: str | None = None,
        release: str | None = None,
        label: str | None = None,
        grep: str | None = None,
        where: str | None = None,
        all: bool = False,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """Return runs without their steps, newest first, as `agent-replay ls --json` prints them."""
        from ..store.query.search import Conditions

        conditions = Conditions(
            since=None if since is None else parse_time(since),
            until=None if until is None else parse_time(until, end=True),
            failed=failed,
            agent=agent,
            session=session,
            user=user,
            release=release,
            label=label,
            grep=grep,
            where=where,
            replays=all,
            limit=limit,
        )
        return [run.to_json(steps=False) for run in open_backend(self._home).list_runs(conditions)]

    def run(self, name: str | os.PathLike[str]) -> dict[str, Any]:
        """Return one run with its steps, as `agent-replay show --json` prints it."""
        from ..store.segments.derive import label

        run = load_run(os.fspath(name), self._home)
        label(run)
        return run.to_json()

    def sql(
        self, statement: str, /, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """Return the rows of a DuckDB query over the views. `parameters` fill `?` or `$name`."""
        return open_backend(self._home).query(statement, parameters).dicts()


def open_store(path: str | os.PathLike[str] | None = None) -> StoreReader:
    """Open the store in this folder, or else the store or collector that `agent-replay` uses."""
    home = None if path is None else os.path.abspath(os.path.expanduser(path))
    return StoreReader(open_backend(home).home)
