"""Prints a run's queries: one in full, or a line for each."""

from ...model.run import Run, RunQuery
from ...view import queries
from ...view.queries import QueryGroup
from ...view.text import duration, one_line
from .blocks import print_fields, print_heading, print_passage
from .output import Cell, Column, StyledText, print_table

_ENDS_SHOWN = 15  # queries shown at each end of a long group


def print_query(run: Run, query: RunQuery, *, full: bool) -> None:
    place = QueryGroup(query["step"] or query["after"], query["step"] is not None, [query]).place
    print_fields(
        [
            ("Query", f"{query['query']} of {len(run.queries)} in {run.id}, {place}"),
            ("System", query["system"]),
            ("Took", None if query["latency_ms"] is None else duration(query["latency_ms"])),
            ("Called at", query["call_site"]),
        ]
    )
    print_heading("Request")
    print_passage(queries.request_text(query), full=full)
    print_heading("Result")
    print_passage(queries.result_text(query, full=full), full=full)


def print_group(group: QueryGroup, *, full: bool) -> None:
    print_heading(group.title)
    rows: list[list[Cell]] = [
        [
            str(query["query"]),
            query["system"],
            statement_cell(query),
            duration(query["latency_ms"]),
            result_cell(query),
        ]
        for query in group.queries
    ]
    if not full and len(rows) > 3 * _ENDS_SHOWN:
        rows[_ENDS_SHOWN:-_ENDS_SHOWN] = [["…", "", StyledText("--full lists them all", "dim"), "", ""]]
    columns = [
        Column("QUERY", right=True),
        Column("SYSTEM", optional=True),
        Column("STATEMENT", shrinks_to=30),
        Column("TIME", right=True),
        Column("RESULT", shrinks_to=16),
    ]
    print_table(columns, rows)


def statement_cell(query: RunQuery) -> str:
    return one_line(queries.request_text(query), 100)


def result_cell(query: RunQuery) -> StyledText:
    return StyledText(queries.gist(query), "red" if query["error"] else None)
