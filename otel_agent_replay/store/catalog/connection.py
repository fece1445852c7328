"""Opens the database that holds a store's catalog."""

from ...errors import AgentReplayError
from ..layout import Layout
from .database import Database
from .sqlite import SqliteDatabase


def open_database(layout: Layout, *, writable: bool, recovering: bool = False) -> Database:
    """Connect to Postgres for a shared store, and to the SQLite file for an embedded one.

    `recovering` allows an empty catalog beside existing segments, as a rebuild or a copy needs.
    """
    if not layout.cluster:
        return SqliteDatabase(layout, writable=writable, recovering=recovering)
    try:
        from .postgres import PostgresDatabase
    except ImportError as error:  # psycopg also raises this if it finds no libpq
        raise AgentReplayError(
            f"A catalog in Postgres needs {error.name or 'psycopg'}. "
            "Run: pip install 'otel-agent-replay[cluster]'"
        ) from None
    return PostgresDatabase(layout, recovering=recovering)
