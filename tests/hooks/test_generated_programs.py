"""Generated programs do the same whether or not they are recorded.

Each seed puts together a program from actions, each in a random setting and with random parameters. The
program reports what it sees of itself after every action. `PROGRAM_SEEDS=200` tries more of them.
"""

import os
import random
import re
import shutil
import textwrap

import pytest
from support.agents import ASK

PRELUDE = """
    import asyncio, atexit, concurrent.futures, contextvars, copy, datetime, gc, inspect, io, logging, pathlib
    import pickle, random, shutil, signal, sqlite3, subprocess, tempfile, threading, time, traceback, uuid
    import warnings, weakref
    from unittest import mock
    from otel_agent_replay import tool

    warnings.simplefilter("always")
    warnings.filterwarnings("ignore", "unclosed database")  # it comes whenever garbage happens to be collected
    logging.basicConfig(format="%(filename)s:%(lineno)d %(funcName)s %(message)s")
    variable = contextvars.ContextVar("variable", default="unset")

    def inheritable():
        for fd in range(64):
            try:
                if os.get_inheritable(fd):
                    yield fd
            except OSError:
                pass

    def look_at_self():
        handlers = [getattr(each, "__name__", each) for each in map(signal.getsignal, range(1, 32))]
        print(handlers, signal.pthread_sigmask(signal.SIG_BLOCK, ()), list(inheritable()))
        print(threading.active_count(), sys.gettrace(), sys.getprofile(), gc.isenabled(), sorted(os.listdir()))

    def attempt(action):
        try:
            action()
        except Exception:
            traceback.print_exc()
        sys.stdout.flush()

    def directly(action):
        attempt(action)

    def in_thread(action):
        thread = threading.Thread(target=action, name="worker")
        thread.start()
        thread.join()

    def in_pool(action):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            future = pool.submit(action)
        attempt(future.result)

    def in_task(action):
        async def run():
            await asyncio.sleep(0)
            action()
        async def main():
            await asyncio.create_task(run())
        attempt(lambda: asyncio.run(main()))

    def in_fork(action):
        sys.stdout.flush()
        if not (pid := os.fork()):
            attempt(action)
            os._exit(3)
        print(os.waitpid(pid, 0)[1])

    def in_signal_handler(action):
        previous = signal.signal(signal.SIGUSR1, lambda *_: action())
        attempt(lambda: signal.raise_signal(signal.SIGUSR1))
        print(signal.signal(signal.SIGUSR1, previous).__name__)

    def in_tool(action):
        @tool
        def run(name):
            action()
        attempt(lambda: run(action.__name__))
"""
SETTINGS = "directly", "in_thread", "in_pool", "in_task", "in_fork", "in_signal_handler", "in_tool"
FUNCTIONS = (
    *(
        "time.time",
        "time.monotonic_ns",
        "time.strftime",
        "time.localtime",
        "os.urandom",
        "uuid.uuid4",
        "open",
    ),
    *("datetime.datetime.now", "datetime.date.today", "datetime.datetime.utcnow", "random.getrandbits"),
    *("os.stat", "os.listdir", "os.rename", "signal.getsignal", "shutil.copyfile", "random.random"),
)
ACTIONS = (
    "print(len(ask('{word}')))",
    "random.seed({n}); print(random.random(), random.sample(range(99), 3), random.gauss(), random.randbytes(2))",
    "random.seed({n}); time.time(), uuid.uuid4(), tempfile.mktemp(); print(hash(random.getstate()[1]))",
    "f = {function}; print(f.__name__, f.__qualname__, f.__module__, f.__doc__, inspect.isbuiltin(f), f == {function})",
    "f = {function}; print(inspect.isfunction(f), callable(f), f in {{{function}}}); print(inspect.signature(f))",
    "f = {function}; print(pickle.loads(data := pickle.dumps(f)).__name__, b'replay' in data, copy.copy(f) == f)",
    "print(type('Holder', (), dict(f={function}))().f.__class__, callable(mock.create_autospec({function})))",
    "{function}(None, [], {word}=1)",
    "{function}(-{n}j)",
    "print(type('Moment', (datetime.datetime,), {{}}).now(datetime.UTC).__class__, time.gmtime({n}))",
    "with mock.patch('time.time', return_value={n}e6): print(datetime.date.today(), time.time())",
    "with open('{word}.txt', '{mode}') as file: print(file.name, file.mode, file.tell(), type(file)); file.write('x')",
    "pathlib.Path('{word}.txt').write_text('é' * {n}); print(os.stat('{word}.txt').st_size)",
    "print(pathlib.Path('{word}.txt').read_bytes())",
    "open('{word}.txt', 'a')",
    "shutil.copy('agent.py', '{word}.txt'); os.rename('{word}.txt', '{other}.txt')",
    "os.makedirs('{word}/{other}'); print(sorted(map(str, pathlib.Path().rglob('*')))); shutil.rmtree('{word}')",
    "with tempfile.TemporaryDirectory() as folder: print(os.listdir(folder), os.stat(folder).st_mode)",
    "os.environ['{word}'] = '{n}'; print(os.getenv('{other}'), os.environ.pop('{word}')); os.environ['{other}']",
    "warnings.warn('{word}', stacklevel=1); logging.warning('{other}')",
    "print(variable.get()); variable.set('{word}')",
    "print(subprocess.run('echo {word}; echo {other} >&2; exit {n}', shell=True, capture_output=True))",
    "print(subprocess.check_output(['cat'], input=b'{word}'), os.system('exit {n}'))",
    "subprocess.run(['./{word}-missing'])",
    "print(sys.stdin.readline(), sys.stdin.isatty(), sys.stdout.write('{word}'))",
    "signal.signal(signal.SIGUSR2, signal.SIG_IGN if {n} % 2 else print)",
    "db = sqlite3.connect(':memory:'); print(db.execute('select {n}').fetchall()); db.execute('{word}')",
    "value = type('Value', (), {{}})(); ref = weakref.ref(value); time.time(); del value; print(ref())",
    "atexit.register(print, '{word}'); atexit.register(time.time)",
    "raise ExceptionGroup('{word}', [KeyError({n})]) from OSError('{other}')",
)
ENDINGS = (
    *("pass", "sys.exit({n})", "sys.exit('{word}')", "open('{word}/missing')", "os._exit({n})"),
    "signal.raise_signal(signal.SIGTERM)",
)
WORDS = "ebb", "flow", "tide"


def generate(seed):
    """Return the source of a program."""
    draw = random.Random(seed)

    def fill(template):
        words = {"word": draw.choice(WORDS), "other": draw.choice(WORDS), "n": draw.randrange(1, 99)}
        return template.format(
            function=draw.choice(FUNCTIONS), mode=draw.choice(["r", "w", "a+", "x"]), **words
        )

    parts = [textwrap.dedent(ASK), textwrap.dedent(PRELUDE)]
    for number, action in enumerate(draw.sample(ACTIONS * 3, 60)):
        parts.append(f"def action_{number}():\n    {fill(action)}")
        parts.append(f"{draw.choice(SETTINGS)}(action_{number})\nlook_at_self()")
    return "\n".join([*parts, "sys.stdout.flush()", fill(draw.choice(ENDINGS)), ""])


def behaviour(project, source, *launcher):
    shutil.rmtree(project.dir)
    project.write("agent.py", source)
    result = project.shell(*launcher, "python", "agent.py", code=None, stdin="one\ntwo\n")
    # The launcher ends with a shell's exit code for a signal, and says what it recorded.
    code = 128 - result.returncode if result.returncode < 0 else result.returncode
    stdout, stderr = (
        re.sub("0x[0-9a-f]+", "0x", text).splitlines() for text in (result.stdout, result.stderr)
    )
    return code, stdout, stderr, project.files()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAM_SEEDS", 4))))
def test_a_generated_program_does_the_same_when_recorded(project, seed):
    source = generate(seed)
    bare_code, bare_stdout, bare_stderr, bare_files = behaviour(project, source)
    code, stdout, stderr, files = behaviour(project, source, "agent-replay", "run", "--")
    assert stdout == bare_stdout
    assert stderr[: len(bare_stderr)] == bare_stderr and "Traceback" not in str(stderr[len(bare_stderr) :])
    assert (code, files) == (bare_code, bare_files)
