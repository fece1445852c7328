"""Each driver's secrets are redacted, and the run still replays."""

import pytest

SECRETS = ("Tr0ub4dor", "h0rse-battery", "7b9f3c1e-52aa", "482913")

PROGRAMS = {
    "postgres": """
        import os, psycopg
        with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
            db.execute("create temp table users (password text unique, api_key uuid, otp int, credentials jsonb, secret bytea)")
            db.execute("insert into users (password, otp) values (%s, %s)", [NEW, CODE])
            db.execute("update users set api_key = ('7b9f3c1e' || '-52aa-4d3b-9c0e-1f2a3b4c5d6e')::uuid, secret = '\\\\xff00ff00ff00ff',"
                       "credentials = jsonb_build_object('kind', 'oauth', 'value', 'h0rse' || '-battery')")
            for binary in False, True:
                row = db.execute("select * from users", binary=binary).fetchone()
                print(list(map(type, row)), row[0] == NEW, list(row[3]), len(row[4]))
            try:
                db.execute("insert into users select * from users")
            except psycopg.errors.UniqueViolation as error:
                print(error.diag.message_detail.startswith("Key (password)"))
        """,
    "postgres copy": """
        import asyncio, io, os, asyncpg, psycopg, psycopg2
        URL, TABLE = os.environ["DATABASE_URL"], "create temp table users (name text, password text)"
        with psycopg.connect(URL) as db:
            db.execute(TABLE)
            with db.cursor().copy("copy users from stdin") as copy:
                copy.write_row(["ada", NEW])
            db.execute("insert into users select 'bo', 'h0rse' || '-battery'")
            with db.cursor().copy("copy users to stdout (format binary)") as copy:
                copy.set_types(["text", "text"])
                print([name for name, _ in copy.rows()])
        db = psycopg2.connect(URL).cursor()
        db.execute(TABLE)
        db.copy_from(io.StringIO(f"{CODE}x|ada\\n"), "users", sep="|", columns=["password", "name"])
        db.execute("insert into users select 'bo', 'h0rse' || '-battery'")
        db.copy_expert("copy (select * from users) to stdout csv header", file := io.StringIO())
        print(len(file.getvalue().split(",")))
        async def main():
            db = await asyncpg.connect(URL)
            await db.execute(TABLE)
            await db.copy_records_to_table("users", records=[("ada", "7b9f3c1e" + "-52aa")])
            await db.close()
        asyncio.run(main())
        """,
    "redis": """
        import os, redis
        for protocol in 2, 3:
            db = redis.from_url(os.environ["REDIS_URL"], protocol=protocol)
            db.setex("user:1:api_key", 60, NEW)
            db.eval("redis.call('hset', 'user:1', 'token' .. '_hash', 'h0rse' .. '-battery', 'name', 'ada')", 0)
            key, user = db.pipeline().get("user:1:api_key").hgetall("user:1").execute()
            print(key.decode() == NEW, user[b"name"])
        """,
    "mysql": """
        import os, pymysql, urllib.parse
        url = urllib.parse.urlsplit(os.environ["MYSQL_URL"])
        db = pymysql.connect(host=url.hostname, port=url.port, user=url.username, password=url.password or "", database=url.path[1:]).cursor()
        db.execute("create temporary table users (password varchar(99), otp int)")
        db.executemany("insert into users values (%s, %s)", [(NEW, CODE)])
        db.execute("select * from users")
        print([type(cell) for cell in db.fetchone()])
        """,
    "mongodb": """
        import os, pymongo
        users = pymongo.MongoClient(os.environ["MONGODB_URL"]).get_database().users
        users.insert_one({"name": "ada", "token_hash": NEW, "api_key": b"\\xff" * 9, "otp": CODE})
        user = users.find_one({"token_hash": {"$in": [NEW]}})
        print(user["name"], len(user["api_key"]), type(user["otp"]))
        """,
}


@pytest.mark.thorough
@pytest.mark.parametrize("server", PROGRAMS)
def test_secrets_are_removed_and_the_run_replays(project, request, server):
    request.getfixturevalue(server.split()[0])
    project.write("agent.py", 'NEW, CODE = "Tr0ub" + "4dor", 482900 + 13\n', PROGRAMS[server])
    run = project.record("agent.py")
    project.reproduces(run)
    project.cli("export", "last", "--format", "otlp", "-o", "run.json")
    assert [secret for secret in SECRETS if secret in (project.dir / "run.json").read_text()] == []
