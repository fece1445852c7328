"""asyncpg against a real server, and then against none."""

EVERYTHING = """
    import asyncio, datetime, decimal, io, json, os, uuid
    import asyncpg
    URL = os.environ["DATABASE_URL"]

    async def attempt(work):
        try:
            print(await work)
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
            print(type(error), error, getattr(error, "constraint_name", None))

    async def init(db):
        await db.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")

    async def main():
        db = await asyncpg.connect(URL)
        db.add_log_listener(lambda _, notice: print("notice", notice.message))
        print(type(db), await db.execute('''
            create type mood as enum ('ok', 'sad'); create type pair as (n int, mood mood);
            create table t (n int primary key, said text); create table u (n int unique initially deferred)'''))
        values = {
            "int8": 2**40, "float4": 1.1, "bool": True, "text": "sésame", "bytea": b"\\xff\\0", "int2": None,
            "numeric": decimal.Decimal("-12000.0340"), "uuid": uuid.UUID(int=7), "date": datetime.date.max,
            "timestamptz": datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC), "interval": datetime.timedelta(3),
            "int4[]": [[1, None], [3, 4]], "text[]": [], "jsonb": '{"a": 1}', "mood[]": ["ok"], "pair": (1, "sad"),
        }
        casts = ", ".join(f"${at}::{name}" for at, name in enumerate(values, 1))
        print(await db.fetchrow(f"select {casts}", *values.values()))
        await db.executemany("insert into t values ($1, $2)", [(n, "x") for n in range(5)])
        await attempt(db.executemany("insert into t values ($1, $2)", [(9, ""), (1, ""), (8, "")]))
        await attempt(db.executemany("insert into t values ($1, $2)", [(n, "x " * 20000) for n in range(4, 60)]))
        await attempt(db.execute("insert into t values ($1, $2)", "one", ""))
        await attempt(db.fetch("select nothing from t"))
        await attempt(db.fetch("insert into u values (1), ($1)", 1))
        prepared = await db.prepare("select n, said from t where n > $1 order by n")
        print(prepared.get_parameters(), prepared.get_attributes(), await prepared.fetchval(1), await prepared.fetch(9))
        async with db.transaction(isolation="serializable"):
            print([row async for row in prepared.cursor(0, prefetch=2)])
            cursor = await db.cursor("select n from t order by n")
            print(await cursor.fetch(2), await cursor.forward(1), await cursor.fetchrow())
            try:
                async with db.transaction():
                    await db.execute("delete from t")
                    await db.execute("select 1 / 0")
            except asyncpg.DivisionByZeroError:
                print(db.is_in_transaction(), await db.fetchval("select count(*) from t"))
        await db.execute("do $$ begin raise notice 'hello'; end $$")
        print(await db.copy_records_to_table("t", records=[(10, "é"), (11, None)]))
        await attempt(db.copy_to_table("t", source=io.BytesIO(b"10,again\\n"), format="csv"))
        await attempt(db.copy_to_table("nowhere", source=io.BytesIO(b"1\\n")))
        print(await db.copy_from_query("select * from t", output=(file := io.BytesIO())), file.getvalue())
        await attempt(db.fetch("select pg_sleep(30)", timeout=0.3))
        await attempt(asyncio.wait_for(db.fetch("select pg_sleep(30)"), 0.3))
        await attempt(db.fetch("select pg_terminate_backend(pg_backend_pid())"))
        print(db.is_closed())
        await attempt(asyncpg.connect(URL, database="missing"))
        async with asyncpg.create_pool(URL, min_size=1, max_size=3, init=init, statement_cache_size=0) as pool:
            print(await asyncio.gather(*(pool.fetchrow("select $1::jsonb, 'ok'::mood", [n]) for n in range(6))))

    asyncio.run(main())
    """


def test_everything_comes_back_as_it_was(project, check_program):
    run = check_program(EVERYTHING)
    project.edit("agent.py", "select count(*) from t", "select count(*) from u")
    divergence = project.diverges(run)
    assert (divergence["recorded"], divergence["actual"]) == (
        "select count(*) from t",
        "select count(*) from u",
    )


def test_a_row_past_the_limit_is_a_gap_and_later_queries_are_kept(project, postgres):
    source = """
        import asyncio, os, asyncpg

        async def main():
            db = await asyncpg.connect(os.environ["DATABASE_URL"])
            print(len(await db.fetchval("select repeat('x', 9000000)")), await db.fetchval("select 'la' || 'ter'"))

        asyncio.run(main())
        """
    project.write("agent.py", source)
    run = project.record("agent.py")
    assert (run["stdout"], ["larger than" in gap for gap in run["gaps"]]) == ("9000000 later\n", [True])
    project.offline("export", "last", "--format", "otlp", "-o", "run.json")
    assert '[[\\"later\\"]]' in project.read("run.json")
