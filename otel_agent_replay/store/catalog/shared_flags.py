"""Small named values that every user of a store must agree on.

They are files in an embedded store's folder, and rows of `marks` in a shared catalog.
"""

import os
from contextlib import closing, suppress

from ...wire import files
from ..layout import DURABLE_FLAGS, Layout
from .connection import open_database
from .database import Database

SALT = "redaction.salt"


def content(layout: Layout, name: str) -> bytes | None:
    """Return a flag's value, or None if it is not set."""
    if not layout.cluster:
        return files.read_if_exists(os.path.join(layout.home, name))
    with closing(open_database(layout, writable=False)) as database:
        return in_catalog(database, name)


def put(layout: Layout, database: Database, name: str, value: bytes) -> None:
    """Set a flag. The caller must make sure that only one process writes it at a time."""
    if not layout.cluster:
        with files.replacing(os.path.join(layout.home, name)) as file:
            file.write(value)
        return
    if name in DURABLE_FLAGS and in_catalog(database, name) is None:
        with layout.objects.replacing(f"{layout.root}/{name}"):
            pass  # an empty object, which shows that the flag was set if the catalog is lost
    put_in_catalog(database, name, value)


def update_if_set(layout: Layout, name: str, value: bytes) -> None:
    """Change a flag's value, but only if it is already set."""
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
    """Return a flag of `size` random bytes. The first process to ask creates it."""
    if not layout.cluster:
        return random_file(layout, name, size)
    with closing(open_database(layout, writable=True)) as database:
        database.change("INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING", name, os.urandom(size))
        return in_catalog(database, name) or b""


def random_file(layout: Layout, name: str, size: int) -> bytes:
    """Return the `size` random bytes of a file in this machine's own folder, creating it if need be."""
    path = os.path.join(layout.home, name)
    with files.locked(layout.lock("salt")):
        value = files.read_if_exists(path) or b""
        if len(value) != size:
            value = os.urandom(size)
            with files.replacing(path) as file:
                file.write(value)
    return value


def in_catalog(database: Database, name: str) -> bytes | None:
    """Return a flag's value from a shared catalog, or None if it is not set."""
    return next((value for (value,) in database.rows("SELECT content FROM marks WHERE name = ?", name)), None)


def put_in_catalog(database: Database, name: str, value: bytes) -> None:
    """Set a flag in a shared catalog."""
    update = "DO UPDATE SET content = excluded.content"
    database.change(f"INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) {update}", name, value)
