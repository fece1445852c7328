"""What `verify` runs, and how it answers what the recording lacks, without changing anything real."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.world import call, say

JS = Path(__file__).parents[2] / "js"
KIT = """
import json, os, urllib.request

def get(name):
    request = urllib.request.Request(f"{os.environ['SERVICE_URL']}/data/{name}", headers={"X-Shop": "north"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)

def post(path, body, base="SERVICE_URL"):
    with urllib.request.urlopen(f"{os.environ[base]}/{path}", json.dumps(body).encode()) as response:
        return json.load(response)

def loop(*functions, system="Be brief.", task="Go"):
    tools = {each.__name__: each for each in functions}
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    while True:
        reply = post("chat/completions", {"model": "gpt-4o-mini", "messages": messages}, "OPENAI_BASE_URL")
        messages.append(message := reply["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
"""


def record(project, source, *arguments, **options):
    project.write("kit.py", KIT)
    project.write("agent.py", "import kit, os, sys\n", source)
    return project.record("agent.py", *arguments, **options)["id"]


def verify(project, run, *flags, code):
    """Return the verdict, with all its sentences under "said". Only `--allow-reads` may reach the world."""
    command = project.cli if "--allow-reads" in flags else project.offline
    result = command("verify", "--json", run, *flags, code=code)
    [verdict] = json.loads(result.stdout)
    return verdict | {"said": json.dumps(verdict) + result.stderr}


def test_a_python_child_runs(project):
    project.write("publish.py", "import kit\nkit.post('posts', 'hello')\n")
    source = "import subprocess\nsubprocess.run([sys.executable, sys.argv[1]], check=True)\n"
    run = record(project, source, "publish.py")
    assert verify(project, run, code=0)["not_exercised"] == []
    project.edit("publish.py", "kit.post", "kit.pots")
    assert "AttributeError" in verify(project, run, code=1)["said"]


def test_a_tool_that_cannot_run_is_named_and_an_edit_is_not_mistaken_for_one(project, world):
    world.turns = [call("ring"), call("add", a=1), say("Done")]
    source = """
        import io
        def ring():
            io.FileIO("bell", "w").close()
            return "rang"
        def add(a):
            return a + 1
        print(kit.loop(ring, add))
    """
    run = record(project, source)
    assert verify(project, run, code=0)["not_exercised"] == ["ring"]
    project.edit("agent.py", "a + 1", "1 + a")
    assert "it tries to write to bell" in verify(project, run, code=3)["said"]
    project.edit("agent.py", "1 + a", "io.FileIO('other', 'w') and 1 + a")
    assert verify(project, run, code=1)["verdict"] == "diverged"


def test_writes_after_a_fix_are_captured_and_never_sent(project):
    with closing(sqlite3.connect(project.dir / "shop.db")) as database:
        database.execute("create table totals(id integer primary key, total)")
    source = """
        import smtplib, sqlite3, subprocess, urllib.parse
        total = int("1,200")
        print(kit.post("totals", total))
        with sqlite3.connect("shop.db") as database:
            print(database.execute("insert into totals(total) values (?) returning id", [total]).fetchone())
        with smtplib.SMTP("127.0.0.1", urllib.parse.urlsplit(os.environ["SERVICE_URL"]).port) as mail:
            mail.starttls()
            mail.login("shop", "dummy")
            mail.sendmail("shop@example.com", ["ada@example.com"], f"Subject: {total}\\n\\nHello")
        subprocess.run(["tee", "made"], input=b"all", check=True)
    """
    run = record(project, source, code=1)
    project.edit("agent.py", '"1,200"', '"1200"')
    before = project.files()
    verdict = verify(project, run, "--accept", code=0)
    for change in "/totals", "insert into totals", "COMMIT", "ada@example.com", "tee made":
        assert change in "\n".join(verdict["changes"])
    assert "invented" in verdict["said"] and project.files() == before
    verify(project, run, code=0)
    project.edit("agent.py", "[total]", "[-total]")
    verify(project, run, code=1)


def test_a_read_is_borrowed_from_another_run_or_made_if_allowed(project, world):
    world.data |= {"rates": 2, "fees": 3}
    source = "print(int(sys.argv[1]) * kit.get('rates'))\n"
    record(project, source, "5")
    run = record(project, source, "1,200", code=1)
    project.edit("agent.py", "[1])", "[1].replace(',', ''))")
    assert "from another run" in verify(project, run, code=3)["said"]
    project.edit("agent.py", "rates", "fees")
    assert "--allow-reads" in verify(project, run, code=3)["said"]
    assert "stdout: 3600" in " ".join(verify(project, run, "--allow-reads", "--accept", code=0)["changes"])
    assert [request.headers["x-shop"] for request in world.received("/data/fees")] == ["north"]
    verify(project, run, code=0)


def test_a_corrected_query_and_a_corrected_write_in_tools_go_green(project, world):
    with closing(sqlite3.connect(project.dir / "shop.db")) as database:
        database.executescript("create table orders(id, total); insert into orders values (1, 5), (2, 7)")
    world.turns = [call("cancel"), call("total"), say("Done")]
    source = """
        import sqlite3
        def cancel():
            try:
                with sqlite3.connect("shop.db") as database:
                    database.execute("delete from orders where id = 3")
            except Exception:
                print("han" + "dled")
            return "cancelled"
        def total():
            return sqlite3.connect("shop.db").execute("select sum(total) from orders").fetchone()[0]
        print(kit.loop(cancel, total))
    """
    run = record(project, source)
    project.edit("agent.py", "sum(total) from orders", "sum(total) from orders where id > 0")
    project.edit("agent.py", "id = 3", "id = 2")
    before = project.files()
    assert "--stub-tool cancel" in verify(project, run, code=1)["said"]
    verdict = verify(project, run, "--stub-tool", 'cancel="cancelled"', "--allow-reads", "--accept", code=0)
    assert "id = 2" in " ".join(verdict["changes"]) and "handled" not in verdict["said"]
    assert project.files() == before
    verify(project, run, code=0)
    project.edit("agent.py", "id = 2", "id > 0")
    verify(project, run, code=1)


def test_postgres_is_read_in_a_transaction_that_cannot_write(project, postgres):
    source = """
        import asyncio, asyncpg, psycopg, psycopg2
        url = os.environ["DATABASE_URL"]
        with psycopg.connect(url) as database:
            database.execute("create table orders as select generate_series(1, 3) as id")
            database.execute("create sequence ids")
        least = int("1,0")
        with psycopg.connect(url) as database:
            print(database.execute("select sum(id) from orders where id > %s", [least]).fetchone())
            print(database.execute("insert into orders values (9) returning id").fetchone())
        try:
            psycopg2.connect(url).cursor().execute("select nextval(%s)", ["ids"])
        except psycopg2.Error as error:
            print(type(error).__name__)
        async def main():
            database = await asyncpg.connect(url)
            print(await database.fetchval("select count(*) from orders where id = any($1)", [1, 2, 9]))
            await database.close()
        asyncio.run(main())
    """
    run = record(project, source, code=1)
    project.edit("agent.py", '"1,0"', '"1"')
    verdict = verify(project, run, "--allow-reads", "--accept", code=0)
    assert "(5,)\n(1,)\nReadOnlySqlTransaction\n2\n" in verdict["said"]
    verify(project, run, code=0)


def test_same_answers_outlive_the_instructions_but_not_the_conversation(project):
    run = record(project, "print(kit.loop(system='Be brief.', task='Go'))\n")
    assert "--same-answers" not in verify(project, run, "--same-answers", code=0)["said"]
    project.edit("agent.py", "Be brief.", "Keep it short.")
    assert "--same-answers" in verify(project, run, "--same-answers", code=0)["said"]
    project.edit("agent.py", "Go", "Stop")
    assert verify(project, run, "--same-answers", code=1)["divergence"]["actual"] == "Stop"


def test_a_fork_reads_for_real_only_if_allowed(project, world):
    world.data |= {"a": 1, "b": 2}
    world.turns = [call("look", name="a"), say("Done")]
    run = record(project, "def look(name):\n    return kit.get(name)\nprint(kit.loop(look))\n")
    for flags, reads in ([], 0), (["--allow-reads"], 1):
        world.turns = [call("look", name="b"), say("Done")]
        project.cli("fork", run, "--at", 1, *flags, code=None)
        assert len(world.received("/data/b")) == reads


@pytest.mark.skipif(not (JS / "node_modules" / "pg").exists(), reason="needs `npm ci` in js/")
def test_node_has_the_same_answers_past_the_recording(project, world, postgres):
    world.data["rate"] = 2
    project.write(
        "agent.cjs",
        f"const {{ tool }} = require({str(JS)!r});\nconst pg = require({str(JS / 'node_modules/pg')!r});\n",
        """
        const url = process.env.SERVICE_URL;
        const post = (path, body) => fetch(`${url}/${path}`, { method: "POST", body: JSON.stringify(body) });
        const pay = tool("pay", async (dollars) => (await post("payments", { cents: dollars * 100 })).json());
        async function main() {
          const total = JSON.parse("1,2");
          const database = new pg.Client(process.env.DATABASE_URL);
          await database.connect();
          const { rows } = await database.query("select $1::int + 1 as next", [total]);
          const { rowCount } = await database.query("insert into totals values ($1)", [total]);
          await database.end();
          const rate = await (await fetch(`${url}/data/rate`)).json();
          console.log(rows[0].next, rowCount, rate, (await post("totals", { total })).status, await pay(total));
        }
        main();
        """,
    )
    run = project.record("node", "agent.cjs", code=1)["id"]
    project.edit("agent.cjs", '"1,2"', '"12"')
    verdict = verify(project, run, "--allow-reads", "--stub-tool", 'pay="paid"', "--accept", code=0)
    assert "13 1 2 200 paid" in verdict["said"] and "1200" in " ".join(verdict["changes"])
    assert [request.method for request in world.requests] == ["GET"]
    verify(project, run, code=0)
    project.edit("agent.cjs", "* 100", "* 10000")
    verify(project, run, code=1)
