"""A tool that is answered leaves behind the same changes as one that ran."""

import pytest
from support.tooling import LOOP, obey, served


@pytest.fixture(autouse=True)
def obedient_model(world):
    obey(world)


def test_a_tool_that_leaves_a_task_or_a_future_runs_again(project):
    run = project.round_trip(
        """
        import asyncio, concurrent.futures, subprocess, uuid
        from otel_agent_replay import tool

        tasks, futures = [], []
        pool = concurrent.futures.ThreadPoolExecutor()

        def work():
            return subprocess.check_output("echo $$; echo ran >> log.txt", shell=True), uuid.uuid4()

        async def work_later():
            await asyncio.sleep(0.01)
            return work()

        @tool
        async def start_task():
            tasks.append(asyncio.create_task(work_later()))

        @tool
        def submit():
            futures.append(pool.submit(work))

        async def main():
            await start_task()
            print(await tasks[0])
            submit()
            print(futures[0].result())

        asyncio.run(main())
        """
    )
    assert run["gaps"] == []


def test_changes_inside_the_process_are_made_again(project):
    project.write(
        "shelf.py",
        "BOOKS = []\nCOUNT = 0\ndef add(book):\n    global COUNT\n    COUNT += 1; BOOKS.append(book)",
    )
    served(
        project,
        LOOP,
        """
        import asyncio, collections, dataclasses, pydantic, shelf

        TOTAL, GONE = 0, 1
        LOG, SEEN, BY_KEY = [], set(), collections.defaultdict(list)
        RECENT = collections.deque(maxlen=2)
        def on_globals(x):
            global TOTAL, FRESH
            ran("on_globals")
            TOTAL += x; FRESH = x
            LOG.insert(0, x); SEEN.add(x); BY_KEY["k"].append(x); RECENT.append(x)
            shelf.add(x)
        for x in 1, 2, 3:
            use("on_globals", on_globals, x=x)
        print(TOTAL, FRESH, LOG, SEEN, BY_KEY, RECENT, shelf.BOOKS, shelf.COUNT)

        class Profile(pydantic.BaseModel):
            name: str = ""
        class Cart:
            made = 0
            def __init__(self): self.items, self.profile, self.coupon = {}, Profile(), "x"
            def put(self, item):
                ran("put")
                Cart.made += 1
                self._store(item)
                self.profile.name = item
                del self.coupon
                return self
            def _store(self, item): self.items[item] = 1
        cart = Cart()
        use("put", lambda item: cart.put(item) is cart, item="tea")
        print(vars(cart), Cart.made, cart.profile.model_dump(exclude_unset=True))

        def on_argument(notes, text): ran("on_argument"); notes["all"].append(text); notes.pop("old")
        notes = {"all": [], "old": 1}
        use("on_argument", lambda text: on_argument(notes, text), text="hi")
        print(notes)

        def counter():
            count = 0
            def bump(by):
                nonlocal count
                ran("bump"); count += by
            use("bump", bump, by=2)
            return count
        print(counter(), counter())

        @dataclasses.dataclass
        class Todo:
            title: str
            done: bool = False
        TODOS, INDEX = [], {}
        def create(title):
            ran("create")
            TODOS.append(todo := Todo(title)); INDEX[title] = todo
            return todo
        def complete(title): ran("complete"); INDEX[title].done = True
        use("create", lambda title: create(title) is TODOS[0], title="a")
        use("complete", complete, title="a")
        print(TODOS, INDEX)

        PROGRESS = []
        def stages(count):
            ran("stages")
            for n in range(count):
                PROGRESS.append(n)
                yield n
        use("stages", lambda count: (list(stages(count)), PROGRESS), count=3)

        ORDER = []
        async def overlapping(n):
            ran("overlapping")
            await asyncio.sleep(0)
            while n == 2 and not ORDER:
                await asyncio.sleep(0)
            ORDER.append(n)
        async def both():
            await asyncio.gather(overlapping(2), overlapping(1))
        turn([("overlapping", {"n": 2}), ("overlapping", {"n": 1})], lambda *_: ORDER or asyncio.run(both()))
        print(ORDER)
        """,
        bare=True,
    )


def test_changes_that_cannot_be_made_again_are_gaps(project):
    run = served(
        project,
        LOOP,
        """
        import queue, threading

        JOBS, HELD, HUGE = queue.Queue(), {}, list(range(30_000))
        def enqueue(x): ran("enqueue"); JOBS.put(x)
        def hold(x): ran("hold"); HELD[x] = threading.Lock()
        def grow(x): ran("grow"); HUGE.append(x)
        for tool in enqueue, hold, grow:
            use(tool.__name__, tool, x=1)
        """,
        gaps=3,
    )
    for gap, name in zip(run["gaps"], ["enqueue", "hold", "grow"], strict=True):
        assert f"--run-tool {name}" in gap
