"""What recording adds to a query, in the CPU time of the app's process, against the bare driver.

Usage: python benchmarks/queries.py [ROUNDS] [DRIVER...]. It starts the servers that those need, which must be
on PATH or in SERVERS_BIN. Exits 1 where a target is missed.
"""

import json
import sys
from contextlib import ExitStack, closing
from functools import cache

from measuring import heading, report, scratch_project
from support.databases import MongoDB, MySQL, Redis
from support.servers import PASSWORD, Postgres

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
SMALL, MEDIUM, LARGE = (1, 2000), (1000, 20), (10_000, 2)  # rows, and how many such queries are timed

# A driver's source defines `query(rows)`, or `connect` and `query` as coroutines.
TIMING = """
import asyncio, inspect, json, time
clock = time.process_time

async def main():
    is_async = inspect.iscoroutinefunction(query)
    if is_async:
        await connect()
    seconds = []
    for rows, count in (1, 50), *{sizes}:
        start = clock()
        for _ in range(count):
            await query(rows) if is_async else query(rows)
        seconds.append((clock() - start) / count)
    print(json.dumps(seconds[1:]))

asyncio.run(main())
"""
ROWS = "select n, 'a note of some thirty letters ' || n, now() from generate_series(1, {}) n"


servers = ExitStack()


@cache
def running(server_class):
    server = servers.enter_context(closing(server_class()))
    server.start()
    return server


def psycopg():
    return f"""
import psycopg
db = psycopg.connect({running(Postgres).url()!r}, autocommit=True)
query = lambda rows: db.execute({ROWS.format("%s::int")!r}, [rows]).fetchall()
"""


def psycopg2():
    return f"""
import psycopg2
db = psycopg2.connect({running(Postgres).url()!r})
db.autocommit, cursor = True, db.cursor()
query = lambda rows: cursor.execute({ROWS.format("%s")!r}, [rows]) or cursor.fetchall()
"""


def asyncpg():
    return f"""
import asyncpg
async def connect():
    global db
    db = await asyncpg.connect({running(Postgres).url()!r})
async def query(rows):
    return await db.fetch({ROWS.format("$1::int")!r}, rows)
"""


def sqlite3():
    return """
import sqlite3
db = sqlite3.connect("notes.db")
db.executescript('''
    create table if not exists notes as
    with recursive s(n) as (values (1) union select n + 1 from s where n < 10000)
    select n, 'a note of some thirty letters ' || n as note, datetime() as at from s
''')
query = lambda rows: db.execute("select * from notes limit ?", [rows]).fetchall()
"""


def redis():
    return f"""
import redis
db = redis.from_url({running(Redis).url!r})
db.delete("notes"), db.rpush("notes", *(f"a note of some thirty letters {{n}}" for n in range(10_000)))
query = lambda rows: db.lrange("notes", 0, rows - 1)
"""


def pymysql():
    return f"""
import pymysql
login = {{"user": "tester", "password": {PASSWORD!r}}}
db = pymysql.connect(host="127.0.0.1", port={running(MySQL).port}, **login).cursor()
db.execute("set cte_max_recursion_depth = 10000")
ROWS = "with recursive s(n) as (select 1 union select n + 1 from s limit %s) select n, 'a note', now() from s"
query = lambda rows: db.execute(ROWS, [rows])
"""


def pymongo():
    return f"""
import pymongo
client = pymongo.MongoClient("127.0.0.1", {running(MongoDB).port}, username="tester", password={PASSWORD!r})
notes = client.shop.notes
notes.drop(), notes.insert_many({{"n": n, "note": "a note of some thirty letters"}} for n in range(10_000))
query = lambda rows: list(notes.find().limit(rows))
"""


def fastest(run):
    return [min(times) for times in zip(*(json.loads(run().stdout) for _ in range(ROUNDS)), strict=True)]


def measure(project, name):
    """Print one driver's figures, and return whether any missed its target."""
    bare = fastest(lambda: project.shell("python", "queries.py"))
    recorded = fastest(lambda: project.cli("run", "queries.py"))
    small, medium, large = ((with_us - alone) * 1000 for with_us, alone in zip(recorded, bare, strict=True))
    missed = report(f"{name}: added to a query of one row", small, " ms", target=0.2)
    report("  as a ratio", recorded[0] / bare[0])
    report("  added to a query of 1,000 rows", medium, " ms")
    report("  as a ratio", recorded[1] / bare[1])
    return missed | report("  a row's cost among 10,000, beside among 1,000", large / medium / 10, target=1.5)


heading()
has_missed = False
with scratch_project() as scratch, servers:
    for driver in psycopg, psycopg2, asyncpg, sqlite3, redis, pymysql, pymongo:
        if driver.__name__ in sys.argv[2:] or not sys.argv[2:]:
            scratch.write("queries.py", driver(), TIMING.format(sizes=[SMALL, MEDIUM, LARGE]))
            has_missed |= measure(scratch, driver.__name__)
sys.exit(has_missed)
