"""Libraries on top of the drivers, and one job that is replayed without those that came before it."""

import pytest

SQLALCHEMY = """
    import asyncio, os
    import sqlalchemy as sql
    from sqlalchemy import orm
    from sqlalchemy.dialects.postgresql import JSONB
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from pgvector.sqlalchemy import Vector

    class Base(orm.DeclarativeBase): ...

    class Note(Base):
        __tablename__ = "notes"
        id = orm.mapped_column(sql.Integer, primary_key=True)
        name = orm.mapped_column(sql.Text, unique=True)
        kind = orm.mapped_column(sql.Enum("a", "b", name="kind"), default="a")
        said = orm.mapped_column(JSONB)
        near = orm.mapped_column(Vector(2))

    def work(session):
        session.execute(sql.text("create extension if not exists vector"))
        Base.metadata.drop_all(session.connection()), Base.metadata.create_all(session.connection())
        session.add_all(Note(name=str(n), said={"n": n}, near=[n, 1]) for n in range(3))
        session.commit()
        try:
            with session.begin_nested():
                session.add(Note(name="1"))
        except sql.exc.IntegrityError as error:
            print(type(error.orig), error.orig)
        nearest = sql.select(Note).order_by(Note.near.l2_distance([2, 1])).execution_options(yield_per=2)
        print([(note.id, note.kind, note.said, note.near) for note in session.scalars(nearest)])
        session.commit()

    async def main(url):
        async with AsyncSession(engine := create_async_engine(url, pool_pre_ping=True)) as session:
            await session.run_sync(work)
        await engine.dispose()

    for driver in "psycopg", "psycopg2", "asyncpg":
        url = os.environ["DATABASE_URL"].replace("://", f"+{driver}://")
        if driver == "asyncpg":
            asyncio.run(main(url))
        else:
            with orm.Session(sql.create_engine(url, pool_pre_ping=True)) as session:
                work(session)
    """

DJANGO = """
    import os, django
    from urllib.parse import urlsplit
    from django.conf import settings
    url = urlsplit(os.environ["DATABASE_URL"])
    database = dict(NAME=url.path[1:], USER=url.username, PASSWORD=url.password, HOST=url.hostname, PORT=url.port)
    settings.configure(
        DATABASES={"default": database | {"ENGINE": "django.db.backends.postgresql", "CONN_HEALTH_CHECKS": True}},
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    )
    django.setup()
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.db import IntegrityError, transaction
    call_command("migrate", verbosity=0)
    with transaction.atomic():
        User.objects.create(username="bo")
        try:
            with transaction.atomic():
                User.objects.create(username="bo")
        except IntegrityError as error:
            print(error)
        print([user.username for user in User.objects.iterator()])
    """

LANGGRAPH = """
    import asyncio, os
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
    from psycopg_pool import AsyncConnectionPool
    URL, THREAD = os.environ["DATABASE_URL"], {"configurable": {"thread_id": "t"}}

    def model(state, *, store):
        store.put(("seen",), "count", {"n": len(state["messages"])})
        return {"messages": [("ai", str(store.get(("seen",), "count").value))]}

    graph = StateGraph(MessagesState).add_edge(START, "model").add_node("model", model)
    with PostgresSaver.from_conn_string(URL) as saver, PostgresStore.from_conn_string(URL) as store:
        saver.setup(), store.setup()
        with PostgresSaver.from_conn_string(URL, pipeline=True) as piped:
            for each in saver, piped:
                print(graph.compile(each, store=store).invoke({"messages": "hi"}, THREAD)["messages"][-1].content)

    async def main():
        async with AsyncConnectionPool(URL, kwargs={"autocommit": True}, open=False) as pool:
            compiled = graph.compile(AsyncPostgresSaver(pool), store=AsyncPostgresStore(pool))
            print((await compiled.ainvoke({"messages": "hi"}, THREAD))["messages"][-1].content)

    asyncio.run(main())
    """


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(SQLALCHEMY, id="sqlalchemy"),
        pytest.param(DJANGO, id="django", marks=pytest.mark.thorough),
        pytest.param(LANGGRAPH, id="langgraph", marks=pytest.mark.thorough),
    ],
)
def test_a_library_replays(check_program, source):
    check_program(source)


JOBS = """
    import asyncio, os
    import asyncpg, psycopg, psycopg2, psycopg_pool, sqlalchemy as sql
    from otel_agent_replay import capture
    URL = os.environ["DATABASE_URL"]
    with psycopg.connect(URL) as db:
        db.execute("create type mood as enum ('ok'); create type size as enum ('big')")

    def configure(db):
        db.execute("set time zone 'Asia/Tokyo'"), db.commit()

    async def init(db):
        await db.execute("set application_name = 'jobs'")

    engine = sql.create_engine(URL.replace("://", "+psycopg2://"), pool_pre_ping=True)
    pool = psycopg_pool.ConnectionPool(
        URL, min_size=0, max_size=1, open=True, configure=configure, check=psycopg_pool.ConnectionPool.check_connection
    )
    never_committed = psycopg.connect(URL)

    @capture
    async def job(n):
        with engine.connect() as db:
            print(db.scalar(sql.text("select :n"), {"n": n}))
        with pool.connection() as db:
            print([db.execute("select '2020-01-01 00:00Z'::timestamptz, %s", [n]).fetchone() for _ in range(3)])
        print(never_committed.execute("select %s", [n]).fetchone())
        print(await other.fetchval("select $1::int, array['ok']::mood[]", n))
        if n == 2:
            print(await other.fetchrow("select array['ok']::mood[], array['big']::size[]"))
            raise ValueError("the third")

    async def main():
        global other
        async with asyncpg.create_pool(URL, min_size=0, max_size=1, init=init) as other:
            for n in range(3):
                await job(n)

    with pool:
        asyncio.run(main())
    """


def test_a_job_replays_without_those_that_opened_its_connections_and_warmed_its_caches(project, postgres):
    project.write("agent.py", JOBS)
    recorded = project.cli("run", "--capture", "agent.py", code=1).stdout
    [job] = [run for run in project.json("ls", "--failed") if run["agent"] == "job"]
    postgres.sql(f"DROP DATABASE {project.env['DATABASE_URL'].rpartition('/')[2]} WITH (FORCE)")
    assert project.offline("replay", job["trace_id"]).stdout.splitlines() == recorded.splitlines()[-5:]


STORE_JOBS = """
    import asyncio, os
    from langgraph.store.postgres import AsyncPostgresStore
    from otel_agent_replay import capture

    @capture
    async def job(n):
        await store.aput(("seen",), str(n), {"n": n})
        found = await store.aget(("seen",), str(n))
        assert found.value["n"] != 2, found.value

    async def main():
        global store
        async with AsyncPostgresStore.from_conn_string(os.environ["DATABASE_URL"]) as store:
            await store.setup()
            await asyncio.gather(*map(job, range(3)), return_exceptions=True)

    asyncio.run(main())
    """


@pytest.mark.thorough
def test_the_queries_of_a_stores_own_task_belong_to_the_job_that_asked(project, postgres):
    project.write("agent.py", STORE_JOBS)
    project.cli("run", "--capture", "agent.py")
    [job] = [run for run in project.json("ls", "--failed") if run["agent"] == "job"]
    project.edit("agent.py", "range(3)", "range(1)")  # as a server is handed only the one request
    project.offline("replay", job["trace_id"])


def test_capture_alone_records_the_connections_that_it_can_and_names_the_others(project, postgres):
    source = """
        import asyncio, os, asyncpg, psycopg, psycopg2
        from otel_agent_replay import capture
        URL = os.environ["DATABASE_URL"]
        early, unreachable = psycopg.connect(URL), psycopg2.connect(URL)

        @capture
        async def job():
            cursor = late.cursor()
            cursor.execute("select 2")
            print(early.execute("select 1").fetchone(), cursor.fetchone(), await pool.fetchval("select 3"))

        async def main():
            global late, pool
            late, pool = psycopg2.connect(URL), await asyncpg.create_pool(URL, min_size=1)
            await job()

        asyncio.run(main())
        """
    project.write("agent.py", source)
    printed = project.shell("python", "agent.py").stdout
    [job] = [run for run in project.json("ls") if run["agent"] == "job"]
    assert (
        "psycopg2 was opened before recording began" in project.offline("doctor", job["id"], code=None).stdout
    )
    assert project.offline("replay", job["id"]).stdout == printed


OUTAGE = """
    import asyncio, os
    import asyncpg, psycopg, sqlalchemy as sql
    from sqlalchemy.ext.asyncio import create_async_engine
    from otel_agent_replay import capture, tool
    SERVER, _, DATABASE = (URL := os.environ["DATABASE_URL"]).rpartition("/")
    engines = [create_async_engine(URL.replace("://", f"+{name}://"), pool_pre_ping=True) for name in ("psycopg", "asyncpg")]
    blocking = sql.create_engine(URL.replace("://", "+psycopg2://"), pool_pre_ping=True)

    @tool
    def drop_database():
        with psycopg.connect(f"{SERVER}/postgres", autocommit=True) as db:
            db.execute(f"drop database {DATABASE} with (force)")

    async def query(engine):
        if engine is pool:
            return await pool.fetchval("select 7")
        if engine is blocking:
            with engine.connect() as db:
                return db.scalar(sql.text("select 7"))
        async with engine.connect() as db:
            return await db.scalar(sql.text("select 7"))

    async def query_all():
        return [await asyncio.gather(query(engine), return_exceptions=True) for engine in (*engines, blocking, pool)]

    @capture
    async def job():
        raise RuntimeError(await query_all())

    async def main():
        global pool
        pool = await asyncpg.create_pool(URL, min_size=0, max_size=1)
        await query_all()
        drop_database()
        await job()

    asyncio.run(main())
    """


@pytest.mark.thorough
def test_an_outage_comes_back_though_the_replays_pools_have_connections(project, postgres):
    project.write("agent.py", OUTAGE)
    assert "does not exist" in project.cli("run", "--capture", "agent.py", code=1).stderr
    [job] = [run for run in project.json("ls", "--failed") if run["agent"] == "job"]
    project.offline("replay", job["trace_id"])
