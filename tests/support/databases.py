"""Database servers on loopback, as fixtures. Each is started once for all the tests of a process."""

import os
import socket
from contextlib import closing, suppress

import pytest

from .project import free_port
from .servers import Postgres, Server, program


class Redis(Server):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [
            program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
        ]

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def started(server_class, name, package):
    """Yield a running server, or skip the test if its program `name` is missing."""
    if not program(name):
        reason = f"needs {name} on PATH or in SERVERS_BIN (conda-forge: {package})"
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(reason)
    with closing(server_class()) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    yield from started(Postgres, "initdb", "postgresql")


@pytest.fixture(scope="session")
def redis_server():
    yield from started(Redis, "redis-server", "redis-server")


@pytest.fixture
def postgres(project, postgres_server):
    """The server, with an empty database that the project's DATABASE_URL names."""
    name = f"app_{os.urandom(4).hex()}"
    postgres_server.sql(f"CREATE DATABASE {name}")
    project.env["DATABASE_URL"] = postgres_server.url(name)
    return postgres_server


@pytest.fixture
def redis(project, redis_server):
    """The server, emptied, which the project's REDIS_URL names."""
    with socket.create_connection(("127.0.0.1", redis_server.port)) as connection:
        connection.sendall(b"FLUSHALL\r\n")
        assert connection.recv(5) == b"+OK\r\n"
    project.env["REDIS_URL"] = redis_server.url
    return redis_server
