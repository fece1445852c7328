"""A Node agent's queries through pg and ioredis are recorded from real servers, and replayed with none."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest
from hooks.test_query_secrets import test_a_secret_leaves_a_request_and_matches_todays as python_cases
from support.project import free_port

from otel_agent_replay import open_store
from otel_agent_replay.hooks.databases.query_secrets import QuerySecrets

SECRET = "Tr0ub4dor"
SHOW = """
    const show = (value) => console.log(require("node:util").inspect(value, { depth: 5 }));
    const attempt = (work) => work.then(show, (error) => show([error.constructor.name, error.message, { ...error }]));
"""
IMPORTS = """
    import { createRequire } from "node:module";
    import pg, { Pool } from "pg";
    import Redis from "ioredis";
    const require = createRequire(import.meta.url);
"""


@pytest.fixture
def drivers(project, packages):
    if not (packages / "pg").is_dir():
        pytest.skip("pg is not installed: run `npm install` in js/")
    (project.dir / "node_modules").mkdir()
    (project.dir / "node_modules/otel-agent-replay").symlink_to(packages.parent)
    project.env["CLOSED_PORT"] = str(free_port())


def round_trip(project, name):
    """Record a program that prints what it does unrecorded. The guard lets no replay of it connect."""
    plain = project.shell("node", name)
    run = project.record("node", name)
    assert run["stdout"] == plain.stdout
    assert run["gaps"] == []
    project.reproduces(run)
    return run


def stored(project, run):
    path = project.dir.parent / "run.json"
    project.offline("export", run["trace_id"], "--format", "otlp", "-o", path)
    spans = json.loads(path.read_text())["resourceSpans"]
    return [span for each in spans for scope in each["scopeSpans"] for span in scope["spans"]]


def attribute(span, name):
    return next(
        (each["value"].get("stringValue") for each in span["attributes"] if each["key"] == name), None
    )


def test_pg_gives_back_its_values_errors_and_cursors(project, drivers, postgres):
    program = r"""
        const Cursor = require("pg-cursor");
        const connectionString = process.env.DATABASE_URL;
        const client = new pg.Client({ connectionString });
        client.on("notice", (notice) => show(notice.message));
        await client.connect();
        await client.query("create temp table t (id int primary key, doc jsonb, raw bytea, at timestamptz, n numeric[])");
        const row = [1, { a: [1] }, Buffer.from([0, 255, 7, 8]), new Date(0), [1.5, null]];
        show(await client.query("insert into t values ($1, $2, $3, $4, $5) returning *", row).then((r) => [r.rows, { ...r.fields[0], tableID: 0 }, r.rowCount]));
        await client.query("begin");
        await client.query("insert into t (id) values (1)").catch((e) => show([e instanceof pg.DatabaseError, { ...e, schema: 0, length: 0 }]));
        await attempt(client.query("select 1"));
        await client.query("rollback");
        for (const text of ["select $1::int8 as n", undefined]) show((await client.query({ name: "n", text, values: [7], rowMode: "array" })).rows);
        show((await client.query({ text: "select 5 as n", types: { getTypeParser: () => (raw) => `<${raw}>` } })).rows);
        show((await client.query("select 1 as a; do $$ begin raise notice 'hi'; end $$; select 'é' as b")).map((r) => r.rows));
        show((await client.query("")).rows);
        await attempt(client.query("select $1", [{ toPostgres() { throw new RangeError("no"); } }]));
        await new Promise((done) => client.query("select $1::text as a", ["x"], (error, result) => done(show([error, result.rows]))));
        show((await client.query({ text: "select generate_series(1, 3) as n", rows: 2 })).rows);
        const cursor = client.query(new Cursor("select generate_series(1, $1) as n", [3]));
        for (let i = 0; i < 3; i++) show(await cursor.read(2));
        const early = client.query(new Cursor("select generate_series(1, 9) as n"));
        show(await early.read(1)), await early.close();
        await attempt(client.query(new Cursor("select nothing")).read(1));
        await attempt(client.query({ text: "select pg_sleep(0.4)", query_timeout: 30 }));
        show((await client.query("select 'after' as a")).rows);
        client.on("error", () => {});
        await attempt(client.query("select pg_terminate_backend(pg_backend_pid())"));
        await client.end();

        const pool = new Pool({ connectionString, max: 2 });
        show((await Promise.all([1, 2, 3, 4].map((n) => pool.query("select $1::int as n", [n])))).map((r) => r.rows));
        await pool.end();
        await attempt(new Pool({ host: "127.0.0.1", port: process.env.CLOSED_PORT }).query("select 1"));
        await attempt(new pg.Client({ connectionString: `${connectionString}_missing` }).connect());
    """
    project.write("agent.mjs", IMPORTS, SHOW, program)
    run = round_trip(project, "agent.mjs")
    project.edit("agent.mjs", "values: [7]", "values: [8]")
    divergence = project.diverges(run)
    assert (divergence["reason"], divergence["recorded"], divergence["actual"]) == ("changed", "7", "8")


@pytest.mark.parametrize(
    "options", ["{ protocol: 2, enableAutoPipelining: true }", "{ replyMapping: 'resp3', db: 1 }"]
)
def test_ioredis_gives_back_its_replies_and_errors(project, drivers, redis, options):
    program = f"""
        const Redis = require("ioredis");
        const redis = new Redis(process.env.REDIS_URL.replace(/.0$/, ""), {options});
        redis.on("ready", () => show("ready"));
        (async () => {{
          await redis.flushdb();
          show([await redis.set("a", Buffer.from([0, 255, 1])), await redis.getBuffer("a"), await redis.get("none")]);
          show([await redis.hset("h", {{ x: 1, y: "é" }}), await redis.hgetall("h"), await redis.zincrby("z", 1.5, "m")]);
          show(await redis.zincrby("z", "inf", "m"));
          await redis.incr("h").catch((error) => show([error instanceof Redis.ReplyError, error.message, error.command]));
          const brief = (results) => results.map(([error, value]) => error?.message ?? value);
          show(brief(await redis.pipeline().incr("n").incr("h").get("n").exec()));
          show(brief(await redis.multi().incr("n").incr("h").hgetall("h").exec()));
          redis.defineCommand("echoes", {{ numberOfKeys: 1, lua: "return {{KEYS[1], 2}}" }});
          show([await redis.echoes("k"), await redis.script("FLUSH"), await redis.echoes("k")]);
          await new Promise((done) => redis.get("n", (...given) => done(show(given))));
          const other = redis.duplicate({{ lazyConnect: true }});
          const popped = other.blpop("jobs", 9);
          await redis.rpush("jobs", "one");
          show(await popped);
          await redis.client("KILL", "ID", await other.client("ID")).then(() => other.get("n")).then(show);
          await other.quit();
          const slow = redis.duplicate({{ commandTimeout: 500, enableAutoPipelining: false }});
          await attempt(slow.blpop("jobs", 0));
          slow.disconnect();
          const down = new Redis(Number(process.env.CLOSED_PORT), "127.0.0.1", {{ lazyConnect: true, retryStrategy: null }});
          down.on("error", (error) => show(error.code));
          await attempt(down.connect());
          await attempt(down.get("a"));
          const retrying = down.duplicate({{ lazyConnect: false, retryStrategy: () => 5, maxRetriesPerRequest: 2 }});
          retrying.on("error", (error) => show(error.code));
          await attempt(retrying.get("a"));
          retrying.disconnect();
          await redis.quit();
        }})();
    """
    project.write("agent.cjs", SHOW, program)
    run = round_trip(project, "agent.cjs")
    project.edit("agent.cjs", 'rpush("jobs", "one")', 'rpush("jobs", "two")')
    assert project.diverges(run)["actual"] == "two"


def test_a_query_belongs_to_its_tool_and_keeps_no_secret(project, drivers, postgres, redis):
    program = """
        import { tool } from "otel-agent-replay";
        const [secret, password] = ["Tr0ub" + "4dor", "hunter" + "2pw"];
        const pool = new Pool({ connectionString: process.env.DATABASE_URL, max: 1 });
        const redis = new Redis(process.env.REDIS_URL, { enableAutoPipelining: true });
        const ask = (name) => tool(name, async () => {
          await Promise.all([new Promise((done) => pool.query(`select '${name}'`, done)), redis.get(name)]);
        })();
        await Promise.all([ask("first"), ask("second")]);
        await pool.query("create table users (name text, api_key text unique); insert into users values ('ada', 'k' || 98761234 * 2)");
        await pool.query("insert into users select * from users").catch((error) => console.log(error.code));
        await pool.query("insert into users (name, api_key) values ($1, $2)", ["bob", secret]);
        console.log((await pool.query("select api_key as k from users; select 1"))[0].rows.length);
        await redis.eval("redis.call('set', KEYS[1], 'v' .. 4321987 * 2)", 1, "user:1:password");
        console.log((await redis.multi().get("user:1:password").exec()).length);
        await redis.auth(password).catch(() => {});
        await pool.end(), await redis.quit();
    """
    project.write("agent.mjs", IMPORTS, program)
    run = project.record("node", "agent.mjs")
    spans = stored(project, run)
    text = json.dumps(spans)
    secrets = (
        SECRET,
        "hunter2pw",
        "k197522468",
        "v8643974",
        f":{urlsplit(project.env['DATABASE_URL']).password}@",
    )
    assert not [each for each in secrets if each in text]
    for name in "first", "second":
        [tool] = [span for span in spans if attribute(span, "agent_replay.name") == name]
        inside = [
            attribute(span, "agent_replay.request")
            for span in spans
            if span.get("parentSpanId") == tool["spanId"]
        ]
        assert [name in request for request in inside if request] == [True, True]
    project.reproduces(run)
    project.reproduces(run, "--run-tool", "second")


@pytest.mark.parametrize("launcher", [(), ("agent-replay", "run", "--")])
def test_a_job_replays_alone_whichever_opened_its_connection(project, drivers, postgres, redis, launcher):
    program = """
        import { capture } from "otel-agent-replay";
        const pool = new Pool({ connectionString: process.env.DATABASE_URL, onConnect: (client) => client.query("select 'types'") });
        pool.on("connect", (client) => client.query("set time zone 'UTC'"));
        const redis = new Redis(process.env.REDIS_URL);
        redis.defineCommand("count", { numberOfKeys: 0, lua: "return redis.call('incr', 'n')" });
        const job = capture("job", async (n) => {
          const { rows } = await pool.query({ name: "double", text: "select $1::int * 2 as n", values: [n] });
          if ((await redis.count()) === 2) throw new Error(`got ${rows[0].n}`);
        }, { failuresOnly: true });
        (await pool.connect()).release();
        for (const n of [1, 2, 3]) await job(n).catch(() => {});
        await pool.end(), redis.disconnect();
    """
    project.write("worker.mjs", IMPORTS, program)
    project.shell(*launcher, "node", "worker.mjs")
    [run] = [run for run in open_store(project.home).runs() if run["agent"] == "job"]
    assert run["error"]["message"] == "got 4"
    project.offline("replay", run["trace_id"])


def test_what_cannot_be_kept_is_a_gap_and_stops_a_replay(project, drivers, postgres, redis):
    program = """
        const pool = new Pool({ connectionString: process.env.DATABASE_URL });
        const redis = new Redis(process.env.REDIS_URL);
        console.log((await pool.query("select repeat('x', 9 << 20) as a")).rows[0].a.length);
        await pool.query("listen news");
        await redis.subscribe("news");
        await pool.end(), redis.disconnect();
    """
    project.write("agent.mjs", IMPORTS, program)
    run = project.record("node", "agent.mjs")
    assert run["stdout"] == f"{9 << 20}\n"
    assert all(word in str(run["gaps"]) for word in ("larger than 8 MiB", "notifications", "subscribe"))
    assert "too large" in project.diverges(run)["summary"]
    project.write("agent.mjs", IMPORTS, "await new Redis().subscribe('news');")
    assert project.diverges(run)["reason"] == "blocked"


def test_secrets_are_marked_as_python_marks_them(packages):
    cases = [
        ({"system": system, "statement": statement} | ({"parameters": parameters} if parameters else {}), {})
        for system, statement, parameters in python_cases.pytestmark[0].args[1]
        # pg has no batches, and JavaScript reads no MessagePack.
        if system in ("postgresql", "redis")
        and "bytea" not in statement
        and [parameters and parameters[0]] != [["ada", SECRET]]
    ]
    cells = [
        SECRET,
        "482913",
        "0123",
        "t",
        None,
        "123e4567-e89b-42d3-a456-426614174000",
        {"hex": {"latin1": "\xff\0abc"}},
    ]
    cells += ['{"type": "oauth", "value": "Tr0ub4dor", "pin": 1234}', "{a1B2c3D4e5,12345}"]
    columns = ["password_hash", "token", "otp", "token_count", "p", "COLUMN_KEY"]
    select = {"system": "postgresql", "statement": "select password as p from u"}
    cases.append((select, {"columns": columns, "rows": [[cell] * len(columns) for cell in cells]}))
    for statement, parameters, reply in [
        ("GET", ["user:1:api_key"], SECRET),
        ("HGET", ["user:1", "password"], SECRET),
        ("HGETALL", ["user:1"], ["a", "ada", "token", SECRET]),
        ("HGETALL", ["user:1"], [["a", "ada"], ["token", SECRET]]),
        ("MGET", ["a", "secret:a"], ["ada", SECRET]),
    ]:
        cases.append(
            ({"system": "redis", "statement": statement, "parameters": parameters}, {"reply": reply})
        )
    script = """
        const { QuerySecrets } = require("./src/core/hooks/databases/query_secrets.js");
        const cases = JSON.parse(process.argv[1]).map(([request, result]) => [new QuerySecrets(request), result]);
        console.log(JSON.stringify(cases.map(([secrets, result]) => [secrets.request, secrets.marked(result)])));
    """
    printed = subprocess.check_output(["node", "-e", script, json.dumps(cases)], cwd=packages.parent)
    for (request, result), marked in zip(cases, json.loads(printed), strict=True):
        secrets = QuerySecrets(request)
        assert marked == [secrets.request, secrets.marked(result)]


@pytest.mark.thorough
def test_a_tool_that_runs_for_real_gets_real_connections(project, drivers, postgres, redis):
    program = """
        import { tool } from "otel-agent-replay";
        const pool = new Pool({ connectionString: process.env.DATABASE_URL });
        const redis = new Redis(process.env.REDIS_URL);
        const count = tool("count", async () => [(await pool.query("select 7 as n")).rows[0].n, await redis.incr("n")]);
        await pool.query("select 1"), await redis.incr("n");
        null.crash;
        console.log(String(await count()));
        await pool.end(), redis.disconnect();
    """
    project.write("agent.mjs", IMPORTS, program)
    run = project.record("node", "agent.mjs", code=1)
    project.edit("agent.mjs", "null.crash;", "")
    result = project.cli("verify", run["trace_id"], "--allow-tool", "count", code=None)
    assert "7,2" in result.stdout, result.stderr
