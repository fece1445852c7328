"""Past `QUERY_ANSWER_BYTES`, the hooks stop gathering."""

from otel_agent_replay.config.limits import QUERY_ANSWER_BYTES
from otel_agent_replay.hooks.databases.redis_wire import parse_reply
from otel_agent_replay.hooks.databases.sqlite.values import Batch, CallLog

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
