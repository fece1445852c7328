"""Psycopg 3 against a real server, and then against none."""

START = """
    import asyncio, datetime, decimal, os, sys, uuid
    import psycopg
    from psycopg.types.json import Jsonb
    from otel_agent_replay import tool
    URL = os.environ["DATABASE_URL"]

    def attempt(action):
        try:
            print(action())
        except psycopg.Error as error:
            print(type(error), error, error.sqlstate, error.diag.constraint_name, error.diag.message_detail)
    """

EVERYTHING = """
    db = psycopg.connect(URL)
    db.add_notice_handler(lambda notice: print("notice", notice.message_primary))
    print(type(db), type(db.cursor()), db.info.server_version > 0, db.info.dbname[:4])
    db.execute("create table t (n int primary key, said jsonb)")
    db.execute("create table u (n int unique deferrable initially deferred)")
    db.commit()
    values = [
        1, 2**40, 1.5, float("nan"), True, None, "", "sésame", b"\\xff\\0", decimal.Decimal("-12.0340"), uuid.UUID(int=7),
        datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC), datetime.timedelta(3),
        [[1, None], [3, 4]], ["a", "b"], Jsonb({"a": [1]}),
    ]
    db.execute("set time zone 'Asia/Tokyo'")
    for binary in False, True:
        cursor = db.execute("select " + ", ".join(["%s"] * len(values)), values, binary=binary)
        print(cursor.fetchall(), cursor.description[0], cursor.statusmessage)
    for n in range(8):  # it gets prepared on the way
        print(db.execute("insert into t values (%s) returning n", [n]).fetchone(), db.info.transaction_status)
    cursor = db.execute("select 1; select 2, 3; update t set said = '1'")
    print(cursor.fetchall(), cursor.nextset(), cursor.fetchall(), cursor.nextset(), cursor.rowcount)
    with db.transaction():
        db.execute("delete from t")
        raise psycopg.Rollback
    db.commit()
    for bad in "insert into t values (1)", "select nothing from t":
        for prepare in False, True:
            attempt(lambda: db.execute(bad, prepare=prepare))
            attempt(lambda: db.execute("select 1"))
            print(db.info.transaction_status)
            db.rollback()
    db.execute("insert into u values (1), (1)")
    attempt(db.commit)
    cursor = db.cursor()
    cursor.executemany("insert into t values (%s) returning n", [[10], [11]], returning=True)
    print(cursor.fetchall(), cursor.nextset(), cursor.fetchall())
    db.commit()
    attempt(lambda: cursor.executemany("insert into t values (%s)", [[20], [1], *([n] for n in range(21, 60))]))
    db.rollback()
    with db.pipeline():
        first, second = db.execute("select 1"), db.execute("select count(*) from t")
        print(second.fetchall(), first.fetchall())
    with db.cursor("named") as named:
        named.execute("select n from t where n > %s order by n", [2])
        print(named.fetchmany(2), named.scroll(1), list(named))
    with cursor.copy("copy t (n) from stdin") as copy:
        copy.write_row([100]), copy.write_row([101])
    with cursor.copy("copy (select n from t order by n) to stdout (format binary)") as copy:
        copy.set_types(["int4"])
        print(list(copy.rows()), cursor.rowcount)
    print(list(cursor.stream("select generate_series(1, 3)")), list(cursor.stream("select 1 where false")))
    attempt(lambda: [print(row) for row in cursor.stream("select 1 / generate_series(-2, 0)")])
    db.rollback()
    db.execute("do $$ begin raise notice 'hello'; end $$")
    attempt(lambda: db.execute("select pg_terminate_backend(pg_backend_pid())"))
    print(db.closed, db.broken)
    attempt(lambda: psycopg.connect(URL, dbname="missing"))

    @tool
    def connect():
        psycopg.connect(URL, dbname="missing")  # its error holds the password

    attempt(connect)
    with psycopg.connect(URL, cursor_factory=psycopg.ClientCursor) as db:
        print(db.execute("select %s, %s", [1, b"\\xff"]).fetchall(), list(db.cursor().stream("select %s", [2])))

    async def main():
        async with await psycopg.AsyncConnection.connect(URL, autocommit=True) as db:
            try:
                await asyncio.wait_for(db.execute("select pg_sleep(30)"), 0.3)
            except TimeoutError:
                print("timed out")
            async with db.pipeline(), db.transaction():
                await db.execute("insert into t values (200)")
            async with db.cursor().copy("copy t (n) from stdin") as copy:
                await copy.write_row([201])
            async with db.cursor().copy("copy (select max(n) from t) to stdout") as copy:
                print([row async for row in copy.rows()])

    asyncio.run(main())
    """


def test_everything_comes_back_as_it_was(check_program):
    check_program(START, EVERYTHING)


TWO_TRANSACTIONS = """
    db = psycopg.connect(URL)
    db.execute("create table t (n int)")
    db.commit()
    db.execute("insert into t values (%s)", [1])
    db.commit()  # first
    db.execute("insert into t values (%s)", [2])
    db.rollback()  # second
    db.autocommit = True
    db.execute("delete from t")
    """


CHANGES = [
    ({"[1]": "[3]"}, "parameters[0]"),
    ({"db.rollback()  # second": "sys.exit()"}, None),
    ({"commit()  # first": "rollback()", "rollback()  # second": "commit()"}, "statement"),
    ({"db.autocommit = True": ""}, "autocommit"),
]


def test_a_change_to_what_is_written_or_committed_diverges(project, postgres):
    project.write("agent.py", START, TWO_TRANSACTIONS)
    run = project.record("agent.py")
    for edits, path in CHANGES:
        project.write("agent.py", START, TWO_TRANSACTIONS)
        for old, new in edits.items():
            project.edit("agent.py", old, new)
        assert path in (project.diverges(run)["path"], None)


def test_tools_may_share_a_transaction_with_the_code_around_them(project, postgres):
    source = """
        @tool
        def count():
            return db.execute("select count(*) from t").fetchone()

        @tool
        def add():
            db.execute("insert into t values (1)")

        with psycopg.connect(URL) as db:
            db.execute("create table t (n int)")
            db.commit()
            print(count())
            db.commit()
            add()
            print(count())
        """
    run = project.round_trip(START, source)
    project.reproduces(run, "--", "sh", "-c", "python agent.py; true")  # a wrapper is confined in another way
    project.edit("agent.py", "    add()\n", "    add()\n    db.rollback()\n")
    project.diverges(run)


def test_what_cannot_be_kept_is_a_gap(project, postgres):
    source = """
        db = psycopg.connect(URL, autocommit=True)
        print(len(db.execute("select repeat('x', 100000) from generate_series(1, 100)").fetchall()))
        db.execute("listen orders")
        """
    project.write("agent.py", START, source)
    run = project.record("agent.py")
    assert run["stdout"] == "100\n"
    assert ["larger than" in run["gaps"][0], run["gaps"][1].startswith("LISTEN at agent.py")] == [True, True]
    assert "too large" in project.diverges(run)["summary"]


def test_a_replay_ignores_what_this_machine_demands_of_a_server(project, postgres):
    project.write("agent.py", START, 'print(psycopg.connect(URL).execute("select 2").fetchall())')
    demands = {
        "PGSSLROOTCERT": "system",
        "PGREQUIREAUTH": "scram-sha-256",
        "PGSSLNEGOTIATION": "direct",
        "PGSSLCERTMODE": "require",
        "PGREQUIREPEER": "nobody",
        "PGMAXPROTOCOLVERSION": "latest",
    }
    project.reproduces(project.record("agent.py"), env=demands)
