import asyncio
import inspect
import json
from contextlib import asynccontextmanager

import pytest

from otel_agent_replay.cli.commands.play import first_screen
from otel_agent_replay.tui.player import Player


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    asyncio.run(test(*(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters)))
    return True


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "AGENT_REPLAY_SERVER", "AGENT_REPLAY_PRICES", "NO_COLOR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))  # the `project` fixture's too
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")
    monkeypatch.chdir(tmp_path)


class User:
    def __init__(self, pilot):
        self.pilot = pilot

    async def press(self, *keys):
        """Gives the screen, once it has settled."""
        await self.pilot.press(*keys)
        await self.pilot.pause()
        while workers := list(self.pilot.app.workers):
            await asyncio.gather(*(worker.wait() for worker in workers), return_exceptions=True)
            await self.pilot.pause()
        return self.screen()

    async def answer(self, key, text):
        await self.pilot.press(key)
        self.pilot.app.focused.value = text
        return await self.press("enter")

    def screen(self):
        return "\n".join(strip.text for strip in self.pilot.app.screen._compositor.render_strips())

    def segments(self):
        return [each for strip in self.pilot.app.screen._compositor.render_strips() for each in strip]


@pytest.fixture
def play():
    @asynccontextmanager
    async def playing(*names, size=(80, 24), step=None):
        app = Player(first_screen(list(map(str, names)), step))
        async with app.run_test(size=size, notifications=True) as pilot:
            await (user := User(pilot)).press()
            yield user

    return playing


class Log:
    """A Claude Code session, a second to a line."""

    def __init__(self, path, goal="Fix the total", model="claude-sonnet-4-5"):
        self.path, self.model, self.lines, self.calls = path, model, 0, 0
        self.line("user", {"content": goal})

    def line(self, kind, message, **fields):
        self.lines += 1
        time = f"2026-03-01T10:{self.lines // 60:02}:{self.lines % 60:02}Z"
        record = {"type": kind, "sessionId": self.path.stem, "uuid": f"u{self.lines}", "timestamp": time}
        with self.path.open("a") as file:
            print(json.dumps(record | {"message": {"role": kind} | message} | fields), file=file)
        return self

    def say(self, *blocks, **fields):
        self.calls += 1
        usage = {
            "input_tokens": 10_000,
            "cache_read_input_tokens": 10_000 * (self.calls - 1),
            "output_tokens": 100,
        }
        content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        message = {"id": f"m{self.calls}", "model": self.model, "content": content, "usage": usage}
        return self.line("assistant", message, **fields)

    def call(self, key, name, arguments):
        return {"type": "tool_use", "id": key, "name": name, "input": arguments}

    def result(self, key, content, error=False, **fields):
        block = {"type": "tool_result", "tool_use_id": key, "content": content, "is_error": error}
        return self.line("user", {"content": [block]}, **fields)

    def use(self, name, arguments, content, error=False):
        key = f"t{self.lines}"
        return self.say(self.call(key, name, arguments)).result(key, content, error)


@pytest.fixture
def log(tmp_path):
    return lambda name="session", **options: Log(tmp_path / f"{name}.jsonl", **options)


@pytest.fixture
def session(log):
    """Nine steps. The tests fail at 6, and the agent claims success at 9."""
    made = log().use("Read", {"file_path": "cart.py"}, "rate = 'Zebra'")
    made.use("Edit", {"file_path": "cart.py", "old_string": "a = 1\nb", "new_string": "a = 2\nb"}, "Updated")
    made.use("Bash", {"command": "pytest -q"}, "Exit code 1\n1 failed", error=True)
    return made.use("Read", {"file_path": "notes.txt"}, "a zebra").say("Done, all tests pass.")
