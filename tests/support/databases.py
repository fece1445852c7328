"""Database servers on loopback, as fixtures. Each is started once for all the tests of a process."""

import os
import socket
import subprocess
from contextlib import closing, suppress

import pytest

from .project import free_port
from .servers import PASSWORD, Postgres, Server, program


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


class MySQL(Server):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        settings = (
            *(
                f"datadir={self.folder}/data",
                "user=root",
                "mysqlx=OFF",
                "performance-schema=OFF",
                "skip-log-bin",
            ),
            *("innodb-buffer-pool-size=16M", "innodb-redo-log-capacity=8M", "innodb-doublewrite=OFF"),
            *("innodb-flush-method=nosync", "innodb-use-native-aio=OFF"),
        )
        command = [program("mysqld"), "--no-defaults", *(f"--{setting}" for setting in settings)]
        made = subprocess.run(
            [*command, "--initialize-insecure"], capture_output=True, text=True, **self.options
        )
        assert made.returncode == 0, made.stderr
        (self.folder / "users.sql").write_text(
            f"CREATE USER IF NOT EXISTS tester IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO tester;\n"
        )
        files = f"--init-file={self.folder}/users.sql", f"--socket={self.folder}/socket"
        self.command = [*command, *files, "--bind-address=127.0.0.1", f"--port={self.port}"]

    def sql(self, statement):
        import pymysql

        with pymysql.connect(
            host="127.0.0.1", port=self.port, user="tester", password=PASSWORD
        ) as connection:
            connection.query(statement)
        return True

    def is_ready(self):
        import pymysql

        with suppress(pymysql.OperationalError):
            return self.sql("SELECT 1")


class MongoDB(Server):
    """A replica set of one, which transactions need."""

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.command = [
            *(
                program("mongod"),
                "--dbpath=.",
                "--bind_ip=127.0.0.1",
                f"--port={self.port}",
                "--nounixsocket",
            ),
            *("--replSet=tests", "--oplogSize=50", "--wiredTigerCacheSizeGB=0.25"),
            *("--setParameter=diagnosticDataCollectionEnabled=false", "--setParameter=enableTestCommands=1"),
        ]

    def is_ready(self):
        import pymongo

        options = {"directConnection": True, "serverSelectionTimeoutMS": 500}
        with (
            suppress(pymongo.errors.PyMongoError),
            pymongo.MongoClient("127.0.0.1", self.port, **options) as client,
        ):
            hello = client.admin.command("hello")
            if "setName" not in hello:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                client.admin.command("replSetInitiate", {"_id": "tests", "members": members})
            elif hello["isWritablePrimary"]:
                if not client.admin.command("usersInfo", "tester")["users"]:
                    client.admin.command("createUser", "tester", pwd=PASSWORD, roles=["root"])
                return True
        return False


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


@pytest.fixture(scope="session")
def mysql_server():
    yield from started(MySQL, "mysqld", "mysql-server")


@pytest.fixture(scope="session")
def mongodb_server():
    yield from started(MongoDB, "mongod", "mongodb")


@pytest.fixture
def mysql(project, mysql_server):
    """The server, with an empty database that the project's MYSQL_URL names."""
    name = f"app_{os.urandom(4).hex()}"
    mysql_server.sql(f"CREATE DATABASE {name}")
    project.env["MYSQL_URL"] = f"mysql+pymysql://tester:{PASSWORD}@127.0.0.1:{mysql_server.port}/{name}"
    return mysql_server


@pytest.fixture
def mongodb(project, mongodb_server):
    """The server, with an empty database that the project's MONGODB_URL names."""
    address = f"127.0.0.1:{mongodb_server.port}/app_{os.urandom(4).hex()}"
    project.env["MONGODB_URL"] = f"mongodb://tester:{PASSWORD}@{address}?authSource=admin&replicaSet=tests"
    return mongodb_server
