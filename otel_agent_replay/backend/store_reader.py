"""`open_store()`: runs and SQL for notebooks and scripts."""

import os
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Self

from .. import config
from .loader import list_runs, load_run, query
from .times import parse_time


class StoreReader:
    """What `open_store()` gives. Every call sees the store as it is then, and threads may share it."""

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
        """Runs without their steps, newest first, as `agent-replay ls --json` gives them."""
        from ..store.query.search import Conditions

        wanted = Conditions(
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
        return [run.to_json(steps=False) for run in list_runs(wanted, self._home)]

    def run(self, name: str | os.PathLike[str]) -> dict[str, Any]:
        """One run with its steps, as `agent-replay show --json` gives it."""
        from ..store.segments.derive import label

        label(run := load_run(os.fspath(name), self._home))
        return run.to_json()

    def sql(
        self, statement: str, /, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """The rows of a DuckDB query over the views. `parameters` fill `?` or `$name`."""
        return query(statement, parameters, self._home).dicts()


def open_store(path: str | os.PathLike[str] | None = None) -> StoreReader:
    """Read the store in this folder, or the store or collector that the `agent-replay` command uses."""
    if path is None and config.server():
        return StoreReader(None)
    return StoreReader(config.home() if path is None else os.path.abspath(os.path.expanduser(path)))
