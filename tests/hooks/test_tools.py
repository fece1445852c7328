"""Tools of every shape are found with no decorator, and answered without running."""

import pytest
from support.project import outline
from support.tooling import LOOP, MARKER, marks, obey, served, steps_of, tool_names


@pytest.fixture(autouse=True)
def obedient_model(world):
    obey(world)


def test_functions_of_every_shape(project):
    project.write("lazily.py", MARKER, "def lazy(x): ran('lazy'); return x")
    run = served(
        project,
        LOOP,
        """
        import asyncio, collections, dataclasses, functools, tenacity

        class Box:
            def method(self, x): ran("method"); return x
            @staticmethod
            def static(x): ran("static"); return x
            @classmethod
            def of_class(cls, x): ran("of_class"); return x
            def __call__(self, x): ran("callable_object"); return x

        use("method", Box().method, x=1)
        use("static", Box.static, x=1)
        use("of_class", Box.of_class, x=1)

        def _add(a, x, *rest, key=3, **more): ran("partial"); return a + x + key
        def _other(x): ran("renamed"); return x
        TABLE = {
            "callable_object": Box(),
            "anonymous": lambda x: ran("anonymous") or x,
            "partial": functools.partial(_add, 1),
            "renamed": _other,
        }
        for name, function in TABLE.items():
            use(name, function, x=2)

        @dataclasses.dataclass
        class Action:
            name: str
            fn: object
        Entry = collections.namedtuple("Entry", "about name handler")
        class Skill:
            name = "in_class"
            def run(self, x): ran("in_class"); return x
        @dataclasses.dataclass
        class Command:
            x: int
            def execute(self): ran("Command"); return self.x
        REGISTRY = [
            Action("in_object", lambda x: ran("in_object") or x),
            Entry("", "in_named_tuple", lambda x: ran("in_named_tuple") or x),
            ("in_pair", lambda x: ran("in_pair") or x),
            {"name": "in_dict", "function": lambda x: ran("in_dict") or x},
            Skill(),
        ]
        use("in_object", REGISTRY[0].fn, x=3)
        use("in_named_tuple", REGISTRY[1].handler, x=3)
        use("in_pair", REGISTRY[2][1], x=3)
        use("in_dict", REGISTRY[3]["function"], x=3)
        use("in_class", REGISTRY[4].run, x=3)
        turn([("Command", {"x": 3})], lambda _, given: Command(**given).execute())

        def make(n):
            def closure(x): ran("closure"); return x + n
            return closure
        for n in range(3):
            use("closure", make(n), x=4)

        def made_late(name, arguments):
            def fresh(x): ran("fresh"); return x
            return locals()[name](**arguments)
        for n in range(2):
            turn([("fresh", {"x": n})], made_late)

        async def awaited(x): ran("awaited"); await asyncio.sleep(0); return x
        use("awaited", lambda x: asyncio.run(awaited(x)), x=5)

        def counted(x):
            ran("counted")
            try:
                for n in range(x):
                    print("at", n)
                    yield n
            finally:
                print("closed")
        def first(x):
            items = counted(x)
            head = next(items)
            items.close()
            return head
        use("counted", lambda x: list(counted(x)), x=3)
        use("counted", first, x=3)

        async def flowing(x):
            ran("flowing")
            for n in range(x):
                yield n
        async def drain(x, most):
            items = flowing(x)
            taken = [await anext(items, None) for _ in range(most)]
            await items.aclose()
            return taken
        use("flowing", lambda x: asyncio.run(drain(x, 4)), x=3)
        use("flowing", lambda x: asyncio.run(drain(x, 1)), x=3)

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs): print("calling"); return function(*args, **kwargs)
            return wrapper
        def careless(function):
            def wrapper(*args, **kwargs): return function(*args, **kwargs)
            return wrapper
        def blocking(function):
            @functools.wraps(function)
            def wrapper(**kwargs): return asyncio.run(function(**kwargs))
            return wrapper
        @logged
        def wrapped(x): ran("wrapped"); return x
        @careless
        def unwrapped(x): ran("unwrapped"); return x
        @tenacity.retry(stop=tenacity.stop_after_attempt(2))
        def stubborn(x): ran("stubborn"); return x
        @functools.lru_cache
        def cached(x): ran("cached"); return x
        @blocking
        async def bridged(x): ran("bridged"); return x
        for name in "wrapped", "unwrapped", "stubborn", "cached", "bridged":
            use(name, globals()[name], x=6)

        def is_risky(name, arguments):
            return name in ("by_match", "by_if")
        def match_it(name, arguments):
            match name:
                case "by_match": ran("by_match"); return arguments["x"]
        def if_it(name, arguments):
            if name == "by_if":
                ran("by_if"); return arguments["x"]
        turn([("by_match", {"x": 7})], lambda *call: is_risky(*call) and match_it(*call))
        turn([("by_if", {"x": 7})], if_it)

        def streamed(x): ran("streamed"); return x
        turn([("streamed", {"x": "a long argument"})], lambda _, given: streamed(**given), stream=True)

        def tidied(city): ran("tidied"); return city
        use("tidied", lambda city: tidied(city.strip().upper()), city=" oslo")

        import lazily
        use("lazy", lazily.lazy, x=8)
        """,
        bare=True,
    )
    assert tool_names(run) == marks(run["stderr"])
    assert next(step for step in run["steps"] if step["name"] == "counted")["output"] == [0, 1, 2]


def test_which_calls_answer_the_model(project):
    run = served(
        project,
        LOOP,
        """
        from concurrent.futures import ThreadPoolExecutor

        class Index:
            def search(self, word): return f"index {word}"
        def search(query): ran("search"); return query
        print(Index().search("before"))
        use("search", lambda query: (Index().search("other"), search(query)), query="tides")
        print(Index().search("after"))

        tries = []
        def flaky(x):
            ran("flaky")
            tries.append(x)
            return 1 / (len(tries) - 1) and len(tries) > 2
        def insist(x):
            while True:
                try:
                    if flaky(x): return len(tries)
                except ZeroDivisionError:
                    pass
        use("flaky", insist, x=1)

        def roll(sides): ran("roll"); return os.urandom(4).hex()
        turn([("roll", {"sides": 6})] * 3, lambda _, given: roll(**given))
        with ThreadPoolExecutor() as pool:
            turn([("roll", {"sides": 6})] * 2, lambda _, given: pool.submit(roll, **given).result())

        def price(item): ran("price"); return 3
        def quote(item): ran("quote"); return price(item) * 2
        turn([("quote", {"item": "tea"}), ("price", {"item": "tea"})], lambda n, given: globals()[n](**given))
        """,
    )
    assert tool_names(run) == ["search", *["flaky"] * 3, *["roll"] * 5, "quote", "price"]
    assert len({step["call_id"] for step in run["steps"] if step["name"] == "roll"}) == 5


def test_tools_that_are_handed_on_cut_short_or_inherited(project):
    run = served(
        project,
        LOOP,
        """
        import asyncio, functools, inspect, queue, threading

        jobs, results = queue.SimpleQueue(), queue.SimpleQueue()
        threading.Thread(target=lambda: results.put(jobs.get()()), daemon=True).start()
        def on_worker(function):
            @functools.wraps(function)
            def wrapper(**given):
                jobs.put(functools.partial(function, **given))
                return results.get()
            return wrapper
        @on_worker
        def queued(x): ran("queued"); return x
        use("queued", queued, x=1)

        async def slow(x): ran("slow"); await asyncio.sleep(60)
        async def impatient(x):
            try:
                await asyncio.wait_for(slow(x), 0.3)
            except TimeoutError:
                return "too slow"
        use("slow", lambda x: asyncio.run(impatient(x)), x=1)

        class Base:
            def greet(self, x): return x
        class Child(Base):
            def greet(self, x, /, *, loud=False):
                "Say hello."
                ran("greet"); return super().greet(x)
        use("greet", lambda x: Child().greet(x), x=1)
        print(inspect.getsource(Child.greet), inspect.signature(Child.greet), Child.greet.__doc__)

        def leave(code): ran("leave"); raise SystemExit(code)
        try:
            use("leave", leave, code=3)
        except SystemExit as error:
            print(error.code)
        """,
        bare=True,
    )
    assert tool_names(run) == ["queued", "slow", "greet", "leave"]


def test_a_recursive_loop_is_not_taken_for_a_dispatcher(project):
    run = served(
        project,
        LOOP,
        """
        def chat(messages):
            tools = [{"type": "function", "function": {"name": "inline"}}]
            reply = client.chat.completions.create(model="m", messages=messages, tools=tools)
            message = reply.choices[0].message
            for call in message.tool_calls or ():
                if call.function.name == "inline":
                    ran("inline")
                    result = {"role": "tool", "tool_call_id": call.id, "content": "ok"}
                    return chat([*messages, message.model_dump(), result])
        chat([{"role": "user", "content": '[["inline", {}]]'}])
        """,
        reruns=["inline"],
        gaps=1,
    )
    assert outline(run) == [("model", "m"), ("model", "m")]


def test_results_come_back_as_they_were(project):
    run = served(
        project,
        LOOP,
        r"""
        import collections, dataclasses, datetime as dt, decimal, enum, pathlib, typing, uuid, zoneinfo
        import httpx, pydantic, requests

        class Colour(enum.Enum):
            RED = 1
        @dataclasses.dataclass(frozen=True, slots=True)
        class Point:
            x: int
            colour: Colour
        class Doubled(pydantic.BaseModel, extra="allow"):
            n: int
            other: str = "unset"
            _private: int = 7
            @pydantic.field_validator("n")
            def double(cls, n): return n * 2
        T = typing.TypeVar("T")
        class Page(pydantic.BaseModel, typing.Generic[T]):
            items: list[T]
        class Row(typing.NamedTuple):
            key: str
        URL = os.environ["SERVICE_URL"] + "/data/tides"
        MAKERS = {
            "data": lambda: [Point(1, Colour.RED), Row("k"), collections.Counter("aab")],
            "model": lambda: Doubled(n=1, more=2),
            "generic": lambda: Page[Doubled](items=[{"n": 2}]),
            "times": lambda: (dt.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")), dt.timedelta(1)),
            "numbers": lambda: [decimal.Decimal("1.10"), float("nan"), -0.0, 7 ** 2000, {1: 2, (3,): None}],
            "texts": lambda: ["a\0b", "\ud800", "\ud83d" + "\ude00", b"\xff\0"],
            "names": lambda: [uuid.UUID(int=1), pathlib.Path("a")],
            "requests": lambda: requests.get(URL),
            "httpx": lambda: httpx.get(URL),
        }
        def fetch(what): ran("fetch"); return MAKERS[what]()
        def described(what):
            result = fetch(what)
            if isinstance(result, pydantic.BaseModel):
                return result, result.model_dump_json(exclude_unset=True), getattr(result, "_private", None)
            return result, result.status_code, result.json()
        for what in MAKERS:
            use("fetch", described if what in ("model", "generic", "requests", "httpx") else fetch, what=what)
        """,
        bare=True,
    )
    assert "Traceback" not in run["stdout"]
    assert steps_of(run, "tool")[1]["output"] == {"n": 2, "other": "unset", "more": 2}


def test_exceptions_come_back_with_their_tracebacks(project):
    run = served(
        project,
        LOOP,
        """
        import asyncio, subprocess, urllib.request, httpx, pydantic, requests

        class Refused(Exception):
            def __init__(self, code, *, why):
                super().__init__(f"{code}: {why}")
                self.code = code
        class Order(pydantic.BaseModel):
            count: int = pydantic.Field(gt=0)
            note: str
            size: int = 1
            @pydantic.field_validator("note")
            def polite(cls, note): raise ValueError("rude")
        URL = os.environ["SERVICE_URL"] + "/data/none"

        def risky(how):
            ran("risky")
            print("trying", how)
            if how == "custom": raise Refused(7, why="no")
            if how == "os": open("/no/such/file")
            if how == "key": {}["missing"]
            if how == "json": json.loads("{")
            if how == "unicode": bytes([255]).decode()
            if how == "syntax": compile("1 +", "<given>", "eval")
            if how == "group": raise ExceptionGroup("both", [ValueError(1), Refused(2, why="x")])
            if how == "validation": Order(count=0, note="", size="big")
            if how == "requests": requests.get(URL).raise_for_status()
            if how == "httpx": httpx.get(URL).raise_for_status()
            if how == "urllib": urllib.request.urlopen(URL)
            if how == "process": subprocess.run(["false"], check=True)
            try:
                1 / 0
            except ZeroDivisionError as error:
                error.add_note("a note")
                if how == "cause": raise RuntimeError("wrapped") from error
                if how == "hidden": raise RuntimeError("wrapped") from None
                raise RuntimeError("while handling")

        def careful(how):
            try:
                risky(how)
            except Refused as error:
                print(error.code); raise
            except (requests.HTTPError, httpx.HTTPStatusError) as error:
                print(error.response.status_code, error.response.text); raise
            except urllib.error.HTTPError as error:
                print(error.code, error.reason); raise
            except OSError as error:
                print(error.errno, error.filename); raise
            except pydantic.ValidationError as error:
                print(error.errors(), error.json()); raise

        for how in (
            "custom os key json unicode syntax group validation "
            "requests httpx urllib process cause hidden context"
        ).split():
            use("risky", careful, how=how)

        async def later(x): ran("later"); raise TimeoutError(x)
        async def wait(x):
            try:
                await later(x)
            except TimeoutError:
                return traceback.format_exc()
        use("later", lambda x: asyncio.run(wait(x)), x=1)
        """,
        bare=True,
    )
    errors = [step["error"]["type"] for step in steps_of(run, "tool")]
    assert errors[:3] == ["Refused", "FileNotFoundError", "KeyError"] and len(errors) == 16


def test_a_sub_agent_nests_under_its_tool(project):
    run = served(
        project,
        LOOP,
        """
        def look_up(word): ran("look_up"); return word
        def delegate(depth):
            ran("delegate")
            if depth:
                use("delegate", delegate, depth=depth - 1)
            else:
                use("look_up", look_up, word="tide")
            return depth
        use("delegate", delegate, depth=1)
        """,
    )
    tools = steps_of(run, "tool")
    assert [(step["name"], step["parent"]) for step in tools] == [
        ("delegate", None),
        ("delegate", tools[0]["step"]),
        ("look_up", tools[1]["step"]),
    ]
    assert [step["parent"] for step in steps_of(run, "model")] == [None, 2, 4, 4, 2, None]


def test_what_cannot_be_answered_is_a_gap_and_runs_under_the_guard(project):
    run = served(
        project,
        LOOP,
        """
        import threading, requests

        def locked(x): ran("locked"); return threading.Lock()
        use("locked", lambda x: locked(x).locked(), x=1)

        def hidden(x):
            ran("hidden")
            return requests.post(os.environ["SERVICE_URL"] + "/send").json()
        turn([("nowhere", {"x": 1})], lambda _, given: hidden(**given))
        """,
        reruns=["locked", "hidden"],
        gaps=2,
    )
    assert "locked returned a _thread.lock" in run["gaps"][0]
    assert "'nowhere' was not found" in run["gaps"][1]


def test_an_edited_or_named_tool_runs_with_its_inner_effects_answered(project, world):
    run = served(
        project,
        LOOP,
        """
        import requests

        PATH = "/send"
        def post(text): return requests.post(os.environ["SERVICE_URL"] + PATH, json=text).json()
        def send(text):
            ran("send")
            with open("sent.log", "a") as log:
                log.write(text)
            return post(text)
        use("send", send, text="hello")
        """,
    )
    assert outline(run) == [("model", "m"), ("tool", "send"), ("model", "m")]
    assert marks(project.reproduces(run, "--run-tool", "send").stderr) == ["send"]

    project.edit("agent.py", "json=text)", "json=text, timeout=9)")
    assert marks(project.reproduces(run).stderr) == ["send"]

    project.edit("agent.py", '"/send"', '"/other"')
    assert project.diverges(run)["step"] == 2
    assert len(world.received("/send")) == 1
