"""A replay of unchanged code is held to what the recording printed, and says why it differs."""

import json
import shutil

import pytest
from support.agents import ASK
from support.project import KEYS
from support.terminal import terminal
from support.world import call, say

from otel_agent_replay.attempts.output import OutputComparison
from otel_agent_replay.config.limits import PRINTED_CHARACTERS
from otel_agent_replay.hooks.output_log import OutputLog, end_of
from otel_agent_replay.wire import attributes as names

LONG = [f"line {number} of a long report\n" for number in range(40_000)]


def attributes(*writes, folders=(), **members):
    log = OutputLog()
    log.folders = list(folders)
    for text in writes:
        if log.add(text, 0):
            log.shrink()
    output = {name: value for name, value in log.summary().items() if name not in ("is_terminal", "columns")}
    return {names.PRINTED: end_of("".join(writes)), names.OUTPUT: json.dumps(output | members)}


def difference(recorded, actual, **options):
    defaults = {
        "folders": ["/old/app", "/new"],
        "is_concurrent": False,
        "is_interrupted": False,
        "prompts": [],
        "first_placeholder": 5,
    }
    return OutputComparison(**defaults | options).difference(recorded, actual)


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [
        ("done in 1.25s, 12 ms, 3 seconds, 0:00:01.5\n", "done in 0.1s, 110 ms, 0 seconds, 0:00:00.003\n"),
        (
            "{'duration': 0.52, 'latency_ms': 31}\n",
            "{'duration': 1e-05, 'latency_ms': 2}\n".replace("1e", "1.2e"),
        ),
        ("<Agent at 0x7f3a2c001d90>\n", "<Agent at 0x7f99aa0b2e50>\n"),
        ("on http://127.0.0.1:41234/\n", "on http://127.0.0.1:50001/\n"),
        ("saved /old/app/a.txt\n", "saved /new/a.txt\n"),
        ("key __REDACTED_1__.\n", "key __REDACTED_7__.\n"),
        ("key __REDACTED_1__.\n", "key todays-own.\n"),
        ("token=exempted\n", "token=__REDACTED_5__\n"),
        ("┏━ Response (10.2s) ━━━━┓\n┃ hi    ┃\n", "┏━ Response (0.1s) ━━━━━┓\n┃ hi    ┃\n"),
        ("\x1b[1mhi\x1b[0m\r\n", "hi\n"),
        ("\r| wait\r/ wait\r- wait\r\x1b[Kdone\n", "\r| wait\r      \rdone\n"),
        ("a\nb\r\x1b[2K\x1b[1A\x1b[2Kc\nd\n", "c\nd\n"),
        (
            "\r 50%|█  | 1/2 [00:01<00:01, 1.0it/s]\r100%|███| 2/2 [00:02<00:00, 1.1it/s]\n",
            "\r100%|███| 2/2 [00:00<00:00, 910.2it/s]\n",
        ),
    ],
)
def test_what_may_differ_in_an_exact_replay(recorded, actual):
    assert difference(attributes(recorded), attributes(actual)) is None


@pytest.mark.parametrize(
    ("recorded", "actual", "members", "expected"),
    [
        ("key __REDACTED_1__\n", "key __REDACTED_1__\n", {}, "printed a placeholder"),
        ("key __REDACTED_1__\n", "key __REDACTED_5__\n", {}, None),
        ("ab\ncd\n", "ac\nbd\n", {"is_mixed": True}, "in other lines"),
        ("ab\ncd\n", "cd\nab\n", {"is_mixed": True}, None),
        ("\r|\r/\rdone\n", "\r|\rdone\n", {}, "spinner"),
        ("\r|\r/\rdone\n", "\r|\rdone\n", {"is_terminal": True}, None),
    ],
)
def test_a_difference_that_is_allowed_but_visible_gets_a_note(recorded, actual, members, expected):
    comparison = OutputComparison([], True, False, 5, [])
    pair = attributes(recorded, **members), attributes(actual, **members)
    assert comparison.difference(*pair) is None
    assert [expected in note for note in comparison.notes(*pair)] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [
        ("['tea']\n", "[]\n"),
        ("a\nb\n", "b\na\n"),
        ("a\n", "a\na\n"),
        ("", "a\n"),
        ("at 12:00:01\n", "at 12:00:09\n"),
        ("at 2026-01-05T10:00:01\n", "at 2026-01-05T10:00:09\n"),
        ("time: 1790000000.5\n", "time: 1790000003.5\n"),
        ("to 0x" + "a1" * 20, "to 0x" + "b2" * 20),
        ("3 steps\n", "4 steps\n"),
        ("\rwait\rtotal 3\n", "\rwait\rtotal 4\n"),
        ("paid in EURC\n", "paid in __REDACTED_1__\n"),
    ],
)
def test_what_may_not(recorded, actual):
    assert difference(attributes(recorded), attributes(actual))


def test_order_is_free_only_where_there_was_concurrency():
    for lines in ["a\n", "b\n"], LONG:
        recorded = attributes(*lines, is_concurrent=True)
        assert difference(recorded, attributes(*reversed(lines))) is None
        assert difference(recorded, attributes("c\n", *lines[1:]))
    assert difference(attributes("ab\n\n", is_mixed=True), attributes("b\na\n")) is None
    assert difference(attributes("ab\n\n", is_mixed=True), attributes("b\nc\n"))


def test_a_terminal_on_one_side_may_wrap_and_draw_progress_but_not_say_something_else():
    recorded = attributes("\r[#-]\r[##]\none two\nthree\n", is_terminal=True, columns=10)
    assert difference(recorded, attributes("one two three\n")) is None
    assert difference(recorded, attributes("one two four\n")).has_other_screen


def test_all_of_a_long_output_is_compared_however_it_is_written():
    recorded = attributes("/old/app took 10.5s\n", *LONG, folders=["/old/app"])
    assert len(recorded[names.OUTPUT]) < 1.1 * PRINTED_CHARACTERS
    assert difference(recorded, attributes("".join(["/new took 0s\n", *LONG]), folders=["/new"])) is None
    assert difference(recorded, attributes("other\n", *LONG)).recorded is None
    late = difference(
        recorded, attributes("/new took 0s\n", *LONG[:-2], "other\n", LONG[-1], folders=["/new"])
    )
    assert late.actual == "line 39997 of a long report\nother\nline 39999 of a long report"
    one_line = [line.replace("\n", " ") for line in LONG]
    assert difference(attributes(*one_line), attributes("".join(one_line))) is None
    assert difference(attributes(*one_line), attributes("L" + "".join(one_line)[1:]))


def test_an_older_recording_is_compared_by_the_end_that_it_has():
    def older(*writes):
        return {names.PRINTED: end_of("".join(writes))}

    assert difference(older("12:00:01 INFO sent\nok\n"), attributes("ok\n")) is None
    assert difference(older("ok\n"), attributes("no\n"))
    assert difference(older("took 10.5s\n", *LONG), attributes("took 1s\n", *LONG)) is None
    assert difference(older(*LONG), attributes(*LONG, "more\n"))


NOISY = """
    import io, logging, threading, time
    from otel_agent_replay import tool

    logging.basicConfig(stream=sys.stdout, level="INFO", format="%(process)d %(message)s")

    @tool
    def look():
        logging.info("looking")
        print("in a tool", flush=True)
        sys.stdout.buffer.write(b"bytes in a tool\\n")

    print(ask("hello"), os.getcwd(), object(), os.environ["OPENAI_API_KEY"])
    logging.info("asked")
    look()
    threads = [threading.Thread(target=print, args=(f"thread {n}\\n",)) for n in range(3)]
    for thread in threads[:: 1 if os.getpid() % 2 else -1]:
        thread.start()
        thread.join()
    if sys.stdout.isatty():
        print("\\x1b[32m\\r| thinking\\r/ thinking\\x1b[0m", end="\\r\\x1b[K")
    sys.stdout = io.TextIOWrapper(sys.stdout.detach())
    print(ask("again"))
    """


def test_logs_secrets_threads_a_terminal_and_a_move_are_no_divergence(project, monkeypatch):
    project.write("agent.py", ASK, NOISY)
    monkeypatch.chdir(project.dir)
    with terminal("agent-replay", "run", "agent.py", env=project.env | KEYS) as screen:
        assert screen.finish() == 0
    assert "bytes in a tool" in project.offline("replay", "last").stdout
    project.offline("replay", "last", "--run-tool", "look")
    project.offline("export", "last", "--format", "bundle", "-o", "run.bundle")
    project.dir = shutil.move(project.dir, project.dir.with_name("moved"))
    (note,) = project.json("replay", "run.bundle", "--", "python", "agent.py")["notes"]
    assert "printed a placeholder" in note  # for the key


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sys.stdout.buffer.write(b'pid %d\\n' % os.getpid())", "a process id"),
        ("print('now', time.clock_gettime(time.CLOCK_REALTIME))", "a library's clock"),
        ("print(os.getpid()); print('filler\\n' * 100_000)", "a value that no hook sees"),
    ],
)
def test_other_output_is_our_gap_and_after_an_edit_a_note(project, line, cause):
    project.write("agent.py", ASK, f"import time\nask('hello')\n{line}\n")
    run = project.record("agent.py")
    message = project.offline("replay", run["id"], code=1).stderr
    assert "printed something else" in message and "a gap in agent-replay" in message and cause in message
    assert "meant this change" not in message
    project.edit("agent.py", "import time", "import time; print('added')")
    assert "Its output differs" in project.json("replay", run["id"])["notes"][0]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("python", "print('CUST-' + str(1234)); print('filler\\n' * 100_000)"),
        ("node", "console.log('CUST-' + 1234); console.log('filler\\n'.repeat(100_000))"),
    ],
)
def test_a_long_output_that_differs_by_a_pattern_says_so(project, command, source):
    if not shutil.which(command):
        pytest.skip(f"{command} is not installed")
    script, patterns = f"agent.{'js' if command == 'node' else 'py'}", {"AGENT_REPLAY_REDACT": r"CUST-\d+"}
    project.write(script, source)
    run = project.record("--", command, script, env=patterns)
    project.offline("replay", run["id"], env=patterns)
    assert "Likely cause: other redaction patterns" in project.offline("replay", run["id"], code=1).stderr


def test_a_request_that_differs_with_unchanged_code_names_the_tool_that_was_not_found(project, world):
    world.turns = [call("look_up"), say("done")]
    project.write(
        "agent.py",
        """
        import json, os, urllib.request

        def ask(messages):
            body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
            with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
                return json.load(response)["choices"][0]["message"]

        messages = [{"role": "user", "content": "go"}]
        reply = ask(messages)
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": f"#{os.getpid() * 7}"}
        ask([*messages, reply, result])
        """,
    )
    run = project.record("agent.py")
    for command in "replay", "verify":
        message = project.offline(command, run["id"], code=1).stderr
        assert "a gap in agent-replay" in message and "The model asked for look_up" in message
        assert "meant this change" not in message
