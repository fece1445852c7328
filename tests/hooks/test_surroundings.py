"""The clock, randomness, variables and stdin come back as they were."""

import shutil

import pytest
from support.agents import ASK


def test_every_clock_and_random_source_comes_back(project):
    run = project.round_trip(
        ASK,
        """
        import dataclasses, random, secrets, tempfile, time, uuid, zoneinfo
        from datetime import UTC, date, datetime
        from time import monotonic, perf_counter_ns
        import pydantic

        class Note(pydantic.BaseModel):
            at: datetime = pydantic.Field(default_factory=datetime.now)
            id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

        @dataclasses.dataclass
        class Job:
            at: float = dataclasses.field(default_factory=time.time)

        class Holder:
            clock = time.time

        deck = list(range(30))
        random.shuffle(deck)
        tell(time.time(), time.time_ns(), monotonic(), perf_counter_ns(), Holder().clock(), Note(), Job())
        tell(datetime.now(), datetime.now(UTC), datetime.now(tz=zoneinfo.ZoneInfo("Asia/Tokyo")), datetime.today())
        tell(date.today(), time.localtime(), time.gmtime(), time.strftime("%c %Z"), time.ctime(), time.asctime())
        tell(random.random(), random.randint(1, 10**30), random.choice(deck), deck, random.gauss(0, 1))
        tell(random.Random().random(), random.SystemRandom().random(), secrets.token_hex(), os.urandom(5))
        tell(uuid.uuid4(), uuid.uuid1(), list({"red", "green", "blue", "cyan", "amber"}), hash("x"))
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=".") as file:
            tell(folder, file.name)
        """,
    )
    assert run["gaps"] == []


def test_hooked_functions_look_and_behave_as_before(project):
    project.write(
        "agent.py",
        """
        import copy, datetime, inspect, io, os, pickle, random, shutil, sys, time, uuid
        random.seed(7)
        print(random.random(), random.sample(range(100), 3), random.Random(3).random())
        for function in time.time, uuid.uuid4, open, os.stat, datetime.datetime.now, random.random:
            print(function.__name__, pickle.loads(pickle.dumps(function)).__name__, copy.deepcopy(function).__name__)
        print(time.time, open is io.open, os.stat in os.supports_fd, inspect.signature(datetime.datetime.now))
        print(type(datetime.datetime.now()), isinstance(sys.stdin, io.TextIOWrapper), sys.stdin.encoding)
        class Moment(datetime.datetime): ...
        print(type(Moment.now()), type(Moment.today()), type(datetime.date.today()), type(open(__file__)))
        print([path for path in sys.path if "boot" in path], sys.argv, sys.flags)
        for wrong in (lambda: time.time(1), lambda: datetime.datetime.now(5), lambda: open("missing"),
                      lambda: os.environ["MISSING"], lambda: os.listdir("missing"), lambda: os.stat(None),
                      lambda: os.rename("missing", "b"), lambda: open(".", "w"), lambda: open("a\\0b"), input):
            try:
                wrong()
            except Exception as error:
                print(repr(error), error)
        open("missing")
        """,
    )
    bare = project.shell("python", "agent.py", code=1)
    run = project.record("agent.py", code=1)
    assert run["stdout"] == bare.stdout
    assert run["stderr"].startswith(bare.stderr)
    assert project.reproduces(run).stderr.startswith(bare.stderr)


def test_the_time_zone_comes_back(project):
    project.write(
        "agent.py", ASK, "from datetime import datetime\ntell(datetime.now().astimezone().isoformat())"
    )
    run = project.record("agent.py", env={"TZ": "Asia/Kolkata"})
    assert "+05:30" in run["stdout"]
    project.reproduces(run, env={"TZ": "America/Lima"})


def test_added_and_edited_lines_disturb_nothing(project):
    run = project.round_trip(
        ASK,
        """
        import logging, random, time, uuid

        def now():
            return time.time()

        def main():
            started = now()
            ticket = random.random()
            tell(started, ticket, now(), uuid.uuid4())
        main()
        """,
    )
    added = "logging.warning('%s', (now(), time.time(), random.random(), uuid.uuid4()))"
    project.edit(
        "agent.py", "    started =", f"    {added}\n    until = time.monotonic() + 0.01\n    started ="
    )
    project.edit("agent.py", "    started =", "    while time.monotonic() < until: pass\n    started =")
    project.edit("agent.py", "ticket = random.random()", "ticket = float(random.random())  # edited")
    project.reproduces(run)
    notes = project.json("replay", run["id"])["notes"]
    assert "main in agent.py read the clock where the recording did not." in notes


@pytest.mark.parametrize("from_bundle", [False, True])
def test_variables_and_flags_come_back(project, from_bundle):
    project.write(".env", "FROM_FILE=filed\nMAIL_PASSWORD=hunter2-" + "hunter2\n")
    project.write(
        "agent.py",
        ASK,
        """
        from dotenv import load_dotenv
        from pydantic_settings import BaseSettings

        class Settings(BaseSettings):
            retries: int = 1

        load_dotenv()
        os.environ["OWN"] = "set here"
        tell(os.getenv("FLAG"), "LATER" in os.environ, os.environ["FROM_FILE"], os.environ["OWN"], Settings())
        tell(sorted(name for name in os.environ if name.startswith(("FLAG", "LATER"))), os.environ.pop("FLAG"))
        tell(os.getenv("FLAG"), bool(os.environ["MAIL_PASSWORD"]))
        """,
    )
    recorded = project.cli("run", "agent.py", env={"FLAG": "on", "RETRIES": "3"})
    assert b"hunter2" not in project.stored_bytes()
    project.cli("export", "last", "-o", "run.bundle")
    (project.dir / ".env").unlink()
    today = {"LATER": "new", "FROM_FILE": "other", "OWN": "other"}
    replay = ["run.bundle", "--", "python", "agent.py"] if from_bundle else ["last"]
    assert project.offline("replay", *replay, env=today).stdout == recorded.stdout


def test_stdin_comes_back_however_it_is_read(project):
    run = project.round_trip(
        ASK,
        """
        tell(input("name? "), sys.stdin.readline(), next(sys.stdin), sys.stdin.read(3), sys.stdin.isatty())
        tell([line for line in sys.stdin], sys.stdin.read(), sys.stdin.buffer.read())
        try:
            input()
        except EOFError as error:
            tell(error)
        """,
        stdin="Ada\nsecond\nthird\nfourth ü\nfifth",
    )
    assert "'Ada', 'second\\n', 'third\\n', 'fou'" in run["stdout"]
    project.reproduces(run, stdin="something else\n")


def test_an_installed_agent_counts_as_the_users_code_when_named(project):
    project.write("site-packages/bot/__init__.py", "")
    project.write("site-packages/bot/__main__.py", ASK, "import time\ntell(time.time())")
    found = {"PYTHONPATH": str(project.dir / "site-packages")}
    project.reproduces(project.record("--", "python", "-m", "bot", env=found))
    project.write("agent.py", "import bot.__main__")
    project.reproduces(project.record("agent.py", env=found | {"AGENT_REPLAY_PACKAGES": "bot"}))


def test_set_literals_keep_their_order_however_their_code_was_loaded(project):
    """A module is compiled when recorded and cached when replayed, and only a replay has interned these names."""
    names = ["red", "supplied", "probes", "last_step", "divergence", "two words", "scratch", "overlay"]
    literals = ", ".join(
        "list({" + ", ".join(map(repr, [name, *(f"{name}_{size}_{n}" for n in range(size))])) + "})"
        for name in names
        for size in range(2, 20)
    )
    project.write("sets.py", f"def literals():\n    return [{literals}, list({{8, 0, 16, 24}})]\n")
    run = project.round_trip(ASK, f"import sets\ntell(sets.literals(), {literals})\n")
    project.reproduces(run)
    project.write("sets.py", project.read("sets.py"), "EDITED = True\n")
    project.write("agent.py", project.read("agent.py"), "edited = True\n")
    assert project.json("verify", run["id"])[0]["verdict"] == "passed"

    project.write("test_sets.py", ASK, f"def test_sets():\n    tell({literals})\n")
    run = project.record("--", "python", "-m", "pytest", "-qp", "no:cacheprovider", "test_sets.py")
    project.offline("replay", run["id"])


def test_a_new_folder_for_bytecode_is_no_side_effect(project):
    project.write("helpers/words.py", "WORD = 'tide'")
    moved = "import sys\nsys.pycache_prefix = os.path.join(os.getcwd(), '..', 'bytecode')\n"
    project.write("agent.py", ASK, moved, "from helpers.words import WORD\ntell(WORD)\n")
    run = project.record("agent.py")
    shutil.rmtree(project.dir.parent / "bytecode")
    project.reproduces(run)
