"""Small facts that every user of a store must agree on: files in its folder, or rows in a shared catalog."""

import os
from contextlib import closing, suppress

from ...wire import files
from ..layout import DURABLE_FLAGS, Layout
from .connection import open_database
from .database import Database

SALT = "redaction.salt"


def content(layout: Layout, name: str) -> bytes | None:
    if not layout.cluster:
        return files.content(os.path.join(layout.home, name))
    with closing(open_database(layout, writable=False)) as database:
        return in_catalog(database, name)


def put(layout: Layout, database: Database, name: str, value: bytes) -> None:
    """One writer at a time."""
    if not layout.cluster:
        with files.replacing(os.path.join(layout.home, name)) as file:
            file.write(value)
        return
    if name in DURABLE_FLAGS and in_catalog(database, name) is None:
        with layout.objects.replacing(f"{layout.root}/{name}"):
            pass
    put_in_catalog(database, name, value)


def change(layout: Layout, name: str, value: bytes) -> None:
    """Only if it exists."""
    if layout.cluster:
        with closing(open_database(layout, writable=True)) as database:
            database.change("UPDATE marks SET content = ? WHERE name = ?", value, name)
        return
    with suppress(FileNotFoundError), open(os.path.join(layout.home, name), "r+b") as file:
        file.write(value)
        file.truncate()


def remove(layout: Layout, database: Database, name: str) -> None:
    layout.objects.remove([f"{layout.root}/{name}"])
    if layout.cluster:
        database.change("DELETE FROM marks WHERE name = ?", name)


def random(layout: Layout, name: str, size: int) -> bytes:
    """Whoever asks first makes it."""
    if not layout.cluster:
        return random_file(layout, name, size)
    with closing(open_database(layout, writable=True)) as database:
        database.change("INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING", name, os.urandom(size))
        return in_catalog(database, name) or b""


def random_file(layout: Layout, name: str, size: int) -> bytes:
    """The same, in this machine's folder."""
    path = os.path.join(layout.home, name)
    with files.locked(layout.lock("salt")):
        if len(found := files.content(path) or b"") != size:
            with files.replacing(path) as file:
                file.write(found := os.urandom(size))
    return found


def in_catalog(database: Database, name: str) -> bytes | None:
    return next((found for (found,) in database.rows("SELECT content FROM marks WHERE name = ?", name)), None)


def put_in_catalog(database: Database, name: str, value: bytes) -> None:
    update = "DO UPDATE SET content = excluded.content"
    database.change(f"INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) {update}", name, value)
