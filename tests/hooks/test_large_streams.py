"""What a recording keeps of stdin, of a tool's output and of a compressed body is bounded."""

import pytest

from otel_agent_replay.config.limits import BODY_BYTES, MIB
from otel_agent_replay.hooks.http import codings

pytestmark = pytest.mark.thorough


def test_brotli_stops_soon_after_the_limit():
    compressor = pytest.importorskip("brotli").Compressor(quality=5, lgwin=24)
    bomb = b"".join(compressor.process(bytes(MIB)) for _ in range(256)) + compressor.finish()
    assert BODY_BYTES < len(codings.decoder("br")(bomb)) < 2 * BODY_BYTES


def test_stdin_past_the_limit_reaches_the_agent_and_is_not_stored(project):
    project.write("agent.py", "import sys; print(len(sys.stdin.readline()), len(sys.stdin.read()))")
    run = project.record("agent.py", stdin="first\n" + "x" * BODY_BYTES)
    assert run["stdout"] == f"6 {BODY_BYTES}\n"
    [gap] = run["gaps"]
    assert "read from stdin" in gap and len(project.stored_bytes()) < BODY_BYTES // 8


def test_a_tool_that_prints_too_much_is_named(project):
    source = f"""
        import contextlib, io
        from otel_agent_replay import tool

        @tool
        def chatter():
            print("x" * {BODY_BYTES})

        with contextlib.redirect_stdout(io.StringIO()):
            chatter()
    """
    project.write("agent.py", source)
    [gap] = project.record("agent.py")["gaps"]
    assert "--run-tool chatter" in gap and len(project.stored_bytes()) < BODY_BYTES // 8
