"""psycopg2 against a real server, and then against none."""

EVERYTHING = """
    import datetime, decimal, io, os, threading
    import psycopg2, psycopg2.extras as extras, psycopg2.pool
    from concurrent.futures import ThreadPoolExecutor
    from psycopg2 import sql
    URL = os.environ["DATABASE_URL"]

    def attempt(action):
        try:
            print(action())
        except psycopg2.Error as error:
            print(type(error), error, error.pgcode, error.diag.constraint_name, error.diag.message_detail)

    db = psycopg2.connect(URL)
    cursor = db.cursor()
    print(type(db), type(cursor), isinstance(db, psycopg2.extensions.connection), db.server_version > 0)
    cursor.execute("create table t (n int primary key, said text); create table u (n int unique initially deferred)")
    db.commit()
    values = [1, 1.5, None, "", "sésame 5%", b"\\xff\\0", decimal.Decimal("1.50"), datetime.date(2020, 1, 2), [1], extras.Json({})]
    cursor.execute("select " + ", ".join(["%s"] * len(values)), values)
    print([bytes(x) if isinstance(x, memoryview) else x for x in cursor.fetchone()], cursor.description, cursor.query)
    cursor.executemany("insert into t values (%s, %s)", ((n, "x") for n in range(3)))
    print(cursor.rowcount, extras.execute_values(cursor, "insert into t values %s returning n", [[3], [4]], fetch=True))
    db.commit()
    attempt(lambda: cursor.executemany("insert into t values (%s)", [[9], [1], [8]]))
    attempt(lambda: cursor.execute("select 1"))
    print(db.get_transaction_status(), db.rollback(), db.get_transaction_status())
    attempt(lambda: cursor.execute(sql.SQL("select {} from t").format(sql.Identifier("nothing"))))
    db.rollback()
    attempt(lambda: cursor.execute(""))
    cursor.execute("insert into u values (1), (1)")
    attempt(db.commit)
    for factory in extras.RealDictCursor, extras.DictCursor, extras.NamedTupleCursor, None:
        for name in None, "named":
            with db, db.cursor(name, cursor_factory=factory) as each:
                each.itersize = 2
                each.execute("select * from t order by n")
                print(type(each), each.fetchone(), each.fetchmany(1), each.scroll(1), list(each), each.fetchall())
    print(cursor.callproc("lower", ["ABC"]), cursor.fetchall())
    cursor.copy_from(io.StringIO("10\\té\\n11\\t\\\\N\\n"), "t", columns=("n", "said"))
    print(cursor.rowcount)
    attempt(lambda: cursor.copy_expert("copy t from stdin csv", io.BytesIO(b"10,again\\n")))
    db.rollback()
    for file in io.StringIO(), io.BytesIO():
        cursor.copy_to(file, "t"), cursor.copy_expert("copy u to stdout", file)
        print(repr(file.getvalue()))
    db.rollback()
    threading.Timer(0.5, db.cancel).start()
    attempt(lambda: cursor.execute("select pg_sleep(30)"))
    db.rollback()
    db.set_session(readonly=True, autocommit=True)
    attempt(lambda: cursor.execute("delete from t"))

    class Ready(extras.RealDictConnection):
        def __init__(self, *args):
            super().__init__(*args)
            self.cursor().execute("set time zone 'Asia/Tokyo'")

    pool = psycopg2.pool.ThreadedConnectionPool(1, 2, URL, connection_factory=Ready)
    with (other := pool.getconn()).cursor() as each:
        each.execute("select '2020-01-01 00:00Z'::timestamptz as at")
        print(type(other), each.fetchall())

    def double(n):
        (own := other.cursor()).execute("select 2 * %s as n", [n])
        return own.fetchone()["n"]

    print(list(ThreadPoolExecutor(3).map(double, range(6))))
    pool.putconn(other)
    attempt(lambda: cursor.execute("select pg_terminate_backend(pg_backend_pid())"))
    print(db.closed)
    attempt(lambda: psycopg2.connect(URL, dbname="missing"))
    """


def test_everything_comes_back_as_it_was(project, check_program):
    run = check_program(EVERYTHING)
    project.edit("agent.py", '"ABC"', '"XYZ"')
    divergence = project.diverges(run)
    assert ("'ABC'" in divergence["recorded"], "'XYZ'" in divergence["actual"]) == (True, True)
