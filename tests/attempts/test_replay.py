"""What `replay` and `doctor` say, and the debugger."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from support.agents import ASK

AGENT = """
    from otel_agent_replay import tool

    @tool
    def share(total, people):
        each = total / people
        return each

    def main():
        topic = "tides"
        print(ask("Intro\\n" + "Be kind. " * 40 + "Write a summary of " + topic + "\\nOutro"))
        print(ask("second"))
        share(10, 0)

    main()
    """


@pytest.fixture
def crash(project):
    project.write("agent.py", ASK, AGENT)
    return project.record("agent.py", code=1)


def test_a_crash_comes_back_with_the_same_traceback_and_is_a_run_of_its_own(project, crash):
    traceback = crash["stderr"].partition("\nagent-replay:")[0]
    stderr = project.reproduces(crash).stderr
    assert (
        stderr
        == f"{traceback}\nagent-replay: reproduced {crash['id']}. 3 steps matched, and it raised ZeroDivisionError as recorded.\n"
    )
    attempt, _ = project.json("ls", "--all")
    assert (attempt["origin"], attempt["model_calls"], attempt["error"]["step"]) == (crash["trace_id"], 2, 3)
    assert project.json("show", "last")["id"] == crash["id"]
    project.reproduces(attempt | {"stdout": crash["stdout"]})


def test_a_divergence_shows_the_step_the_line_the_difference_and_what_to_do(project, crash):
    project.edit("agent.py", "a summary", "a \\x1b poem")
    message = project.offline("replay", crash["id"], code=1).stderr.replace(crash["id"], "RUN")
    assert message == (
        "\nagent-replay: RUN diverged at step 1. A call to gpt-4o-mini differs from the recording.\n"
        "  called from agent.py:6 in ask\n"
        "\n"
        "  messages[0].content  (- recorded, + now)\n"
        "      Intro\n"
        "    - …ind. Be kind. Be kind. Be kind. Write a summary of tides\n"
        "    + …ind. Be kind. Be kind. Be kind. Write a \\x1b poem of tides\n"
        "      Outro\n"
        "\n"
        "If you meant this change, record the run again.\n"
        "  agent-replay verify RUN         # judge it as a fix\n"
        "  agent-replay doctor RUN         # see what has changed since the recording\n"
        "  agent-replay replay RUN --pdb   # stop there in a debugger\n"
        "  agent-replay show RUN --step 1  # read the recorded step\n"
    )


@pytest.mark.parametrize(
    ("old", "new", "reason", "step", "said"),
    [
        ('ask("second")', 'ask("second", temperature=1)', "changed", 2, "temperature"),
        ("share(10, 0)", "share(10, 0.0)", "changed", 3, "arguments.people"),
        (
            'print(ask("second"))',
            "share(1, 1)",
            "unrecorded",
            2,
            "where the recording has a call to gpt-4o-mini",
        ),
        ("share(10, 0)", "pass", "skipped", 3, "finished without asking for the tool share"),
        ('print(ask("second"))', "undefined", "skipped", 2, "raised NameError without asking"),
        ("\nmain()", "\ntry: main()\nexcept Exception: ask('more')", "unrecorded", 4, "no more steps"),
        (
            "\nmain()",
            "\ntry: main()\nexcept Exception: sys.exit(1)",
            "ending",
            3,
            "The recorded error is gone",
        ),
        ("\nmain()", "\ntry: main()\nexcept Exception: os._exit(1)", "ending", 3, "ended differently"),
        (
            "\nmain()",
            "\ntry: main()\nexcept Exception: raise ZeroDivisionError('x')",
            "ending",
            3,
            "+ ZeroDivisionError: x",
        ),
        ("total / people", "total / (people or 1)", "ending", 3, "because its code has changed"),
        ("import json", "import json (", "skipped", 1, "raised SyntaxError"),
    ],
)
def test_no_change_of_behaviour_is_green(project, crash, old, new, reason, step, said):
    project.edit("agent.py", old, new)
    result = project.offline("replay", crash["id"], "--json", code=1)
    divergence = json.loads(result.stdout)["divergence"]
    assert (divergence["reason"], divergence["step"]) == (reason, step) and said in result.stderr


def test_another_exit_code_is_a_divergence(project):
    run = project.round_trip("raise SystemExit(3)", code=3)
    project.edit("agent.py", "3", "4")
    assert [project.diverges(run)[key] for key in ("path", "recorded", "actual")] == ["exit_code", 3, 4]


def test_a_replay_starts_from_any_folder_and_follows_a_moved_project(project, crash, tmp_path):
    project.shell("sh", "-c", "cd / && agent-replay replay last", keys=False)
    project.write("paths.py", ASK, "ask([os.getcwd(), __file__])")
    project.cli("run", "paths.py")
    project.dir = project.dir.rename(tmp_path / "moved")
    project.offline("replay", "last")
    (project.dir / "paths.py").rename(project.dir / "renamed.py")
    assert "-- python paths.py" in project.refuses("replay", "last")


def test_mistakes_are_refused_before_anything_runs(project, crash):
    assert "no step 9" in project.refuses("replay", "last", "--break-at", 9)
    assert "Its tools: share" in project.refuses("replay", "last", "--run-tool", "shar")
    assert "run for real" in project.refuses("replay", "last", "--", "python", "-I", "agent.py")
    assert "no Python process" in project.refuses("replay", "last", "--", "true")


def test_a_command_from_elsewhere_runs_only_when_confirmed(project, crash):
    project.cli("export", "last", "-o", "crash.bundle")
    assert "-- python agent.py" in project.refuses("replay", "crash.bundle")
    for answer, code in (b"n\n", 2), (b"y\n", 0):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = ["agent-replay", "replay", "crash.bundle"]
        result = subprocess.run(
            command, cwd=project.dir, env=project.env, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE
        )
        assert result.returncode == code and b"python agent.py" in os.read(keyboard, 10_000)
        os.close(keyboard), os.close(terminal)


def test_a_store_that_cannot_be_written_still_replays_a_bundle(project, crash):
    project.cli("export", "last", "-o", "crash.bundle")
    nowhere = {"AGENT_REPLAY_HOME": str(project.dir / "agent.py" / "store")}
    assert project.offline("replay", "crash.bundle", "--", "agent.py", env=nowhere).stdout == crash["stdout"]


def test_break_at_stops_in_the_users_frame_and_goes_on(project, crash):
    typed = "p ('saw', text)\nup\np ('and', topic)\nnext\ncontinue\n"
    stdout = project.offline("replay", "last", "--break-at", 2, stdin=typed).stdout
    assert "('saw', 'second')" in stdout and "('and', 'tides')" in stdout and "-> share(10, 0)" in stdout
    assert "otel_agent_replay" not in stdout
    assert "stopped in the debugger" in project.refuses("replay", "last", "--break-at", 3, stdin="quit\n")


def test_pdb_opens_at_a_crash_or_a_divergence(project, crash):
    served = project.offline("replay", "last", "--pdb", stdin="p ('saw', topic)\nc\n")
    assert "('saw', 'tides')" in served.stdout and "--run-tool" in served.stderr
    inside = project.offline("replay", "last", "--pdb", "--run-tool", "share", stdin="p ('saw', people)\nc\n")
    assert "('saw', 0)" in inside.stdout
    project.edit("agent.py", '"second"', '"other"')
    assert (
        "('saw', 'other')"
        in project.offline("replay", "last", "--pdb", stdin="p ('saw', text)\nc\n", code=1).stdout
    )


def test_breakpoint_works_in_a_tool_and_takes_none_of_the_agents_input(project):
    project.write("agent.py", ASK, "tell(input())\n", AGENT)
    project.cli("run", "agent.py", stdin="recorded\n", code=1)
    project.edit("agent.py", "tell(input())", "breakpoint()\ntell(input())")
    project.edit("agent.py", "    each =", "    breakpoint()\n    each =")
    stdout = project.offline("replay", "last", stdin="c\np ('saw', total)\nc\n").stdout
    assert "('recorded',)" in stdout and "('saw', 10)" in stdout


def test_doctor_says_what_was_captured_and_what_has_changed(project):
    packages = project.dir / "site-packages"
    (packages / "some_sdk-1.0.dist-info").mkdir(parents=True)
    project.env["PYTHONPATH"] = str(packages)
    project.write("helper.py", "")
    project.write("notes.txt", "n")
    secret = f'KEY = "{"ghp_" + "aB3" * 12}"\n'
    project.write("agent.py", ASK, secret, "import helper, time\ntell(time.time(), open('notes.txt').read())")
    project.cli("run", "agent.py")
    assert "Nothing: the same source, Python and packages." in project.offline("doctor", "last").stdout

    shutil.move(packages / "some_sdk-1.0.dist-info", packages / "some_sdk-2.0.dist-info")
    project.edit("agent.py", "import helper, time", "import time")
    (project.dir / "helper.py").unlink()
    found = project.json("doctor", "last")
    assert (found["steps"], found["reads"]["clock"], found["reads"]["files"]) == (
        {"model": 1},
        1,
        ["notes.txt"],
    )
    text = project.offline("doctor", "last").stdout
    for fact in "some-sdk: 1.0 then, 2.0 now", "helper.py is missing", "-import helper, time", "GitHub":
        assert fact in text
    assert "aB3" not in text and "-KEY" not in text


def test_the_demo_needs_no_key_and_leaves_its_run(project, tmp_path):
    result = project.offline("demo", env={"TMPDIR": str(tmp_path)})
    [run] = project.json("ls")
    assert "stand-in" in result.stdout and f"$ agent-replay replay {run['id']}" in result.stdout
    assert "holds 1 email" in result.stdout and "reproduced" in result.stderr and "(6 rows)" in result.stderr
    verdicts = [each["verdict"] for each in project.json("history", run["id"])]
    assert verdicts == ["failed", "cleared", "passed", "diverged"] and "A-1042,8950.0" in result.stderr
    project.offline("replay", run["id"], "--run-tool", "refund", "--pdb", stdin="c\n")


def test_what_is_printed_as_the_interpreter_shuts_down_comes_back(project):
    source = """
        class Session:
            def __del__(self):
                print("closed")

        session = Session()
        tell("hi")
    """
    assert project.round_trip(ASK, source)["stdout"].endswith("closed\n")


def test_a_replay_evaluates_no_lazy_proxy_at_exit(project):
    project.round_trip(
        """
        class Lazy:
            @property
            def __class__(self):
                print("evaluated")
                return Lazy

        settings = Lazy()
        """
    )
