"""`run` starts any Python, passes everything through, and never gets in the agent's way."""

import json
import os
import resource
import signal
import stat
import subprocess

import pytest
from support.agents import ASK
from support.project import API_KEY, KEYS, eventually, outline


def test_a_failure_ends_with_a_summary_and_the_next_command(project):
    project.write("agent.py", ASK, "tell('hi')\nraise ValueError('no \\x1b[31m luck')")
    run = project.record("agent.py", code=1)
    summary = run["stderr"].partition("agent-replay: captured")[2]
    for fact in "ValueError: no \\x1b[31m luck", "gpt-4o-mini (1 call)", "100 tokens", " kB", "exit code   1":
        assert fact in summary
    assert summary.endswith(f"Next: agent-replay replay {run['id']}\n")
    assert "raise ValueError" in run["error"]["traceback"]


def test_a_success_prints_nothing_of_ours_and_keeps_the_agents_arguments(project):
    project.write("agent.py", "import sys\nprint(sys.argv[1:])\nprint('warning', file=sys.stderr)")
    run = project.record("--name", "bot", "--user", "u1", "agent.py", "--name", "--", "-h", "ü")
    assert (run["stdout"], run["stderr"]) == ("['--name', '--', '-h', 'ü']\n", "warning\n")
    assert (run["agent"], run["user_id"], run["status"], run["exit_code"]) == ("bot", "u1", "ok", 0)
    project.reproduces(run)


def test_labels_come_from_the_usual_opentelemetry_settings(project):
    project.write("agent.py", ASK, "ask('hi', user='customer-7')")
    project.shell(
        "sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    )
    settings = {
        "OTEL_SERVICE_NAME": "support",
        "OTEL_RESOURCE_ATTRIBUTES": "service.version=2.1,deployment.environment.name=prod,session.id=a%20b",
        "OTEL_SDK_DISABLED": "true",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_ATTRIBUTE_COUNT_LIMIT": "1",
    }
    run = project.record("agent.py", env=settings)
    labels = [
        run[name] for name in ("agent", "release", "environment", "session_id", "user_id", "model_calls")
    ]
    assert labels == ["support", "2.1", "prod", "a b", "customer-7", 1]
    assert run["git_commit"] == project.shell("git", "rev-parse", "HEAD").stdout.strip()


def test_the_users_own_sitecustomize_still_runs(project):
    project.write("site/sitecustomize.py", "import sys\nif sys.argv == ['agent.py']: print('customized')")
    project.write("agent.py", "import sitecustomize\nprint(sitecustomize.__file__.split('/')[-2])")
    run = project.record("agent.py", env={"PYTHONPATH": str(project.dir / "site")})
    assert run["stdout"] == "customized\nsite\n"
    project.reproduces(run)


def test_modules_named_like_the_standard_librarys_stay_the_users(project):
    for name in "calendar", "secrets", "csv":
        project.write(f"{name}.py", "OWN = True")
    project.write("agent.py", "import calendar, csv, secrets\nprint(calendar.OWN, csv.OWN, secrets.OWN)")
    assert project.record("agent.py")["stdout"] == project.shell("python", "agent.py").stdout


def test_a_shell_wrapper_is_recorded_and_only_its_python_is_replayed(project):
    project.write("agent.py", ASK, "tell(sys.argv[1], sys.stdin.read())")
    project.write(
        "nightly.sh", "echo ran >> side-effect.log\ndate +%N | python agent.py a\npython agent.py b"
    )
    run = project.record("--", "sh", "nightly.sh")
    assert outline(run) == [("model", "gpt-4o-mini")] * 2
    assert "the rest of it is not run" in project.reproduces(run).stderr


def test_a_test_suite_is_recorded_and_replayed(project):
    project.write("test_agent.py", ASK, "def test_answer():\n    assert ask('hi') == 'Goodbye'")
    run = project.record("--", "pytest", "-q", "-p", "no:langsmith", code=1)
    assert run["model_calls"] == 1
    assert project.json("replay", run["id"])["verdict"] == "reproduced"
    project.edit("test_agent.py", "'hi'", "'ho'")
    assert project.diverges(run)["actual"] == "ho"


@pytest.mark.parametrize(
    "command", [("python", "-I", "-c", "pass"), ("python", "-S", "-c", "pass"), ("true",)]
)
def test_recording_nothing_is_never_silent(project, command):
    run = project.record("--", *command)
    assert "No Python process was recorded" in run["stderr"]
    assert "No Python process" in project.refuses("replay", run["id"])


def test_wrong_commands_are_refused_and_leave_no_run(project):
    assert "Say what to run" in project.refuses("run")
    assert "missing.py" in project.refuses("run", "missing.py")
    assert "no-such-program" in project.refuses("run", "no-such-program")
    project.write("agent.ts", "")
    assert "Put `npx tsx` before it" in project.refuses("run", "agent.ts")
    assert "AGENT_REPLAY_REDACT" in project.refuses("run", "true", env={"AGENT_REPLAY_REDACT": "("})
    assert "Did you mean `replay`" in project.refuses("reply")
    assert project.json("ls") == []


WAITING = """
    import signal, time
    tell("working")
    if "graceful" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: (print("bye"), sys.exit(5)))
    with open("pid", "w") as file:  # a destructor that closed it would swallow what a signal raises
        file.write(str(os.getpid()))
    time.sleep(60)
    """


@pytest.mark.parametrize(
    ("number", "argument", "code", "error"),
    [
        (signal.SIGTERM, "", 143, "Signal"),
        (signal.SIGINT, "", 130, "KeyboardInterrupt"),
        (signal.SIGTERM, "graceful", 5, "ExitCode"),
    ],
)
def test_signals_reach_the_agent_and_come_back_in_the_replay(project, number, argument, code, error):
    project.write("agent.py", ASK, WAITING)
    pid = project.dir / "pid"
    with project.background(
        "run", "agent.py", argument, until=lambda: pid.exists() and pid.read_text()
    ) as launcher:
        launcher.send_signal(number)
        assert launcher.wait(30) == code
    run = project.json("show", "last")
    assert (run["exit_code"], run["error"]["type"], run["model_calls"]) == (code, error, 1)
    ignoring = f"trap '' {number:d}; exec agent-replay replay last"  # as `nohup` and a script's `&` do
    assert "reproduced" in project.shell("sh", "-c", ignoring, keys=False).stderr


def test_a_launcher_that_is_suspended_and_resumed_passes_on_only_what_it_was_sent(project):
    source = """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for _ in range(2):
            time.sleep(0.05)
            os.kill(os.getppid(), signal.SIGSTOP)
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGCONT)
        os.kill(os.getppid(), signal.SIGUSR2)
        print(signal.sigwait(signal.valid_signals()) == signal.SIGUSR2, signal.sigpending())
    """
    project.write("agent.py", source)
    assert project.cli("run", "agent.py").stdout == "True set()\n"


def test_a_step_in_flight_shows_while_running_and_after_a_kill(project, world):
    world.routes["/slow"] = lambda handler: handler.rfile.read(1)
    project.write("agent.py", ASK, "tell('hi')\nurllib.request.urlopen(os.environ['SERVICE_URL'] + '/slow')")
    with project.background("run", "agent.py", until=lambda: world.received("/slow")) as launcher:
        running = eventually(lambda: (run := project.json("show", "last"))["steps"][1:] and run)
        assert running["status"] == "running" and "still running" in project.refuses("replay", "last")
        launcher.kill()
    run = eventually(lambda: (run := project.json("show", "last"))["status"] != "running" and run)
    assert (run["status"], run["steps"][1]["latency_ms"]) == ("unknown", None)
    assert project.json("replay", "last")["verdict"] == "reproduced"


def test_a_store_that_cannot_be_written_changes_nothing(project):
    project.write("file", "")
    project.write(
        "agent.py", "from otel_agent_replay import capture\nwith capture(): print('hi')\nraise SystemExit(3)"
    )
    nowhere = {"AGENT_REPLAY_HOME": str(project.dir / "file" / "store")}
    launched = project.cli("run", "agent.py", code=3, env=nowhere)
    assert launched.stdout == "hi\n" and "Nothing was recorded" in launched.stderr
    assert project.shell("python", "agent.py", code=3, env=nowhere).stdout == "hi\n"


def test_a_disk_that_fills_up_changes_nothing_and_leaves_a_gap(project):
    project.write("agent.py", ASK, "for number in range(20):\n    ask(str(number) * 2000)\nprint('done')")
    result = subprocess.run(
        ["agent-replay", "run", "agent.py"],
        cwd=project.dir,
        env=project.env | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)),
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"done\n", b"")
    run = project.json("show", "last")
    assert 0 < run["model_calls"] < 20 and run["status"] == "unknown" and "disk" in " ".join(run["gaps"])
    assert "damaged" in project.refuses("replay", "last")


def test_a_fault_of_ours_is_a_gap_for_users_and_fatal_here(project):
    sabotage = "from otel_agent_replay.wire.pieces import PieceWriter\nPieceWriter.split = None\n"
    project.write("agent.py", ASK, sabotage, "print(len(ask('hi')))")
    run = project.record("agent.py", env={"AGENT_REPLAY_STRICT": ""})
    assert (run["stdout"], run["stderr"]) == ("14\n", "")
    assert "agent-replay failed while recording a request (TypeError)" in run["gaps"][0]
    assert "TypeError" in project.cli("run", "agent.py", code=70).stderr


def test_an_agent_that_closes_every_descriptor_keeps_its_own_files_clean(project):
    run = project.round_trip(
        ASK,
        """
        tell("before")
        os.closerange(3, 100)
        files = [open(f"{number}.txt", "w") for number in range(5)]
        tell("after")
        """,
    )
    assert run["model_calls"] == 2 and {project.read(f"{number}.txt") for number in range(5)} == {""}


def test_the_store_is_private_whatever_the_umask(project):
    project.write("agent.py", ASK, "tell('hi')")
    project.shell("sh", "-c", "umask 0; agent-replay run agent.py; agent-replay ls; agent-replay replay last")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [project.home, *project.home.rglob("*")]}
    assert modes == {0o700, 0o600}


def test_secrets_are_never_written_wherever_they_appear(project):
    password, own, option = "correct-" + "horse-9", "ACME-" + "778899", "opt-" + "4455-zz"
    project.write("key.txt", API_KEY)
    project.write(
        "agent.py",
        ASK,
        f"""
        import subprocess
        from otel_agent_replay import tool
        GITHUB = "{"ghp_" + "aB3" * 12}"

        @tool
        def log_in(password):
            return {{"access_token": password[::-1], "max_tokens": 5}}

        secret = os.environ["DB_PASSWORD"]
        ask([secret, GITHUB, open("key.txt").read(), input(), log_in(secret), sys.argv[2]])
        subprocess.run(["echo", secret], capture_output=True)
        raise ValueError(f"cannot log in with {{secret}}")
        """,
    )
    hidden = {"DB_PASSWORD": password, "AGENT_REPLAY_REDACT": r"ACME-\d+"}
    project.cli("run", "agent.py", "--api-key", option, code=1, env=hidden, stdin=own + "\n")
    spool = project.stored_bytes()
    project.offline("replay", "last")
    project.offline("replay", "last", env=hidden | KEYS)
    spool += project.stored_bytes()
    spans = json.dumps(project.json("sql", "select * from spans"))
    for secret in password, password[::-1], own, option, API_KEY, "aB3aB3":
        assert secret.encode() not in spool and secret not in spans
    run = project.json("show", "last")
    assert run["steps"][0]["output"]["max_tokens"] == 5 and "your pattern" in run["redactions"]


def test_help_loads_nothing_heavy(project):
    imports = project.cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "argparse" not in imports and "dataclasses" not in imports
    project.write("agent.py", "")
    imports = project.cli("run", "agent.py", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "wrapt" in imports and not any(
        name in imports for name in ("duckdb", "pyarrow", "google.protobuf")
    )
    assert os.path.exists(project.home)


def test_the_launcher_of_a_good_run_loads_nothing_that_only_a_failure_needs(project):
    project.write("agent.py", "print('fine')")
    timed = project.shell("python", "-X", "importtime", "-m", "otel_agent_replay", "run", "agent.py")
    loaded = {line.rpartition("|")[2].strip() for line in timed.stderr.splitlines()}
    assert "otel_agent_replay.launcher.record" in loaded
    assert loaded.isdisjoint(["dataclasses", "otel_agent_replay.model", "opentelemetry", "wrapt"])
