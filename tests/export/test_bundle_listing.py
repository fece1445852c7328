from otel_agent_replay.export.inventory import describe
from otel_agent_replay.model.span import Span
from otel_agent_replay.wire.bundle import Bundle


def test_a_query_is_not_listed_as_a_request():
    attributes = {"db.query.text": "select 1", "server.address": "db.internal"}
    span = Span(
        trace_id="a" * 32,
        span_id="b" * 16,
        parent_id=None,
        name="query",
        start_ns=1,
        end_ns=2,
        attributes=attributes,
    )
    listed = "\n".join(describe(Bundle(span.trace_id, {span.trace_id: [span]})))
    assert "Queries: " in listed and "Requests sent" not in listed
