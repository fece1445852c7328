"""How evidence is quoted."""

from otel_agent_replay.classify.text import quote_end


def test_the_end_of_a_report_is_quoted_from_a_whole_word():
    assert quote_end("short test summary\n1 failed", 14) == '"…1 failed"'
    assert quote_end("1 failed", 14) == '"1 failed"'
