"""Past a limit on a query or its answer, the hooks stop gathering."""

import pytest

from otel_agent_replay.config.limits import BODY_BYTES, QUERY_ANSWER_BYTES
from otel_agent_replay.hooks.databases.queries import TOO_LARGE
from otel_agent_replay.hooks.databases.redis_wire import parse_reply
from otel_agent_replay.hooks.databases.sqlite.values import Batch, CallLog, bind

HALF = "x" * (QUERY_ANSWER_BYTES // 2 + 1)


def test_the_calls_of_an_sql_function_are_bounded_by_their_size():
    log = CallLog()
    for _ in range(3):
        log.add("f", [(HALF,)], [1])
    assert len(log.calls) == 1


def test_the_rest_of_a_large_batch_passes_unstored():
    batch = Batch("insert into t values (?)", [[HALF]] * 5)
    assert list(batch) == [[HALF]] * 5
    assert (batch.count, len(batch.stored), batch.is_exhausted) == (5, 2, True)


def test_a_large_redis_reply_is_read_only_for_its_end():
    data = b"*2\r\n" + b"$%d\r\n%b\r\n" % (len(HALF), HALF.encode()) * 2
    reply, size = parse_reply(bytearray(data + b"+OK\r\n"))
    assert (reply.value[1], size) == ("", len(data))


def test_large_parameters_of_sqlite_pass_unstored():
    blob = bytes(BODY_BYTES // 2 + 1)
    for parameters in [blob, blob], {"a": blob, "b": memoryview(blob)}:
        bound = bind("select :a, :b", parameters)
        assert bound.stored is TOO_LARGE and len(bound.values) == 2


SENDERS = {
    "sqlite3": "print(*sqlite3.connect('a.db').execute('select length(?)', [text]).fetchone())",
    "psycopg": "print(*psycopg.connect(url).execute('select length(%s)', [text]).fetchone())",
    "psycopg2": "(c := psycopg2.connect(url).cursor()).execute('select length(%s)', [text]); print(*c.fetchone())",
    "asyncpg": """
async def main():
    print(await (await asyncpg.connect(url)).fetchval('select length($1)', text))
asyncio.run(main())""",
}


@pytest.mark.thorough
@pytest.mark.parametrize("driver", SENDERS)
def test_a_parameter_past_the_limit_is_a_gap(project, postgres, driver):
    start = f"import asyncio, os, {driver}\nurl, text = os.environ['DATABASE_URL'], 'x' * {BODY_BYTES + 1}\n"
    project.write("agent.py", start, SENDERS[driver])
    run = project.record("agent.py")
    assert run["stdout"] == f"{BODY_BYTES + 1}\n"
    assert ["parameters were larger than" in gap for gap in run["gaps"]] == [True]
    assert "too large" in project.diverges(run)["summary"]
