"""Tasks, threads and streams get their own answers, in the recorded order. Changed code never deadlocks."""

import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

PRELUDE = """
    import asyncio, os, threading, urllib.request
    from concurrent.futures import ThreadPoolExecutor, as_completed
    import aiohttp, httpx2

    URL = os.environ["SERVICE_URL"]

    def get(path="/any"):
        return urllib.request.urlopen(URL + path).read().decode()
"""

TASKS = """
    async def main():
        client, session = httpx2.AsyncClient(base_url=URL), aiohttp.ClientSession(URL)

        async def fetch(name, path="/any"):
            if through is client:
                text = (await client.get(path)).text
            else:
                text = await (await session.get(path)).text()
            print(name, text)
            return text

        async def twice(name):
            return await fetch(name) + await fetch(name + 1)

        async def listen(name):
            async with client.stream("GET", "/stream") as response:
                async for line in response.aiter_lines():
                    print(name, line)

        # One client at a time: they take different numbers of the loop's turns to hand an answer over.
        for through in client, session:
            print(await asyncio.gather(*map(twice, range(4))))
            tasks = [asyncio.create_task(fetch(name)) for name in range(3)]
            print([await done for done in asyncio.as_completed(tasks)])
        async with asyncio.TaskGroup() as group:
            for name in range(4):
                group.create_task(listen(name))
        for name, through in enumerate([session, client]):
            try:
                await asyncio.wait_for(fetch(name, "/slow"), 0.2)
            except TimeoutError:
                print("gave up")
        racers = [asyncio.create_task(fetch(name, path)) for name, path in enumerate(["/slow", "/slow", "/any"])]
        done, pending = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        print([task.cancel() for task in pending], await asyncio.gather(*racers, return_exceptions=True))
        print(await asyncio.gather(*(asyncio.to_thread(get) for _ in range(3))))
        await session.close()
"""

THREADS = r"""
    def work(name):
        for _ in range(2):
            seen.append((name, get()))
        return name

    def listen(name):
        for line in urllib.request.urlopen(URL + "/stream"):
            seen.append((name, line))

    seen = []
    with ThreadPoolExecutor(4) as pool:
        print(list(pool.map(work, range(6))))
    threads = [threading.Thread(target=target, args=(name,)) for name, target in zip("abcd", [work, listen] * 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(sorted(seen, key=lambda item: str(item[0])))
    with ThreadPoolExecutor(4) as pool:
        print([done.result() for done in as_completed([pool.submit(get, f"/after?{n}") for n in (3, 0, 2, 1)])])
"""


@pytest.fixture(autouse=True)
def routes(world):
    def token():
        time.sleep(random.random() * 0.03)
        return secrets.token_hex(3).encode()

    def after(seconds):
        return lambda handler: (time.sleep(seconds(handler)), handler.send(200, token()))

    world.routes |= {
        "/any": after(lambda _: 0),
        "/slow": after(lambda _: 20),
        "/after": after(lambda handler: 0.1 + 0.15 * int(handler.path[-1])),
        "/stream": lambda handler: handler.stream(token() + b"\n" for _ in range(4)),
    }


@pytest.mark.parametrize(
    "source",
    [(TASKS, "asyncio.run(main())"), (TASKS, "import uvloop\nuvloop.run(main())"), (THREADS,)],
    ids=["asyncio", "uvloop", "threads"],
)
def test_replays_keep_the_recorded_order_while_they_compete_for_the_machine(project, source):
    run = project.round_trip(PRELUDE, *source)
    assert run["gaps"] == []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(project.reproduces, [run] * 3))


@pytest.mark.parametrize(
    "together",
    [
        "list(ThreadPoolExecutor(4).map(get, paths))",
        "asyncio.run(gathered(paths))",
    ],
    ids=["threads", "tasks"],
)
def test_changed_code_never_deadlocks(project, together):
    helpers = """
        async def gathered(paths, most=9):
            client, limit = httpx2.AsyncClient(base_url=URL), asyncio.Semaphore(most)
            async def fetch(path):
                async with limit:
                    return (await client.get(path)).text
            return await asyncio.gather(*map(fetch, paths))

        paths = ["/after?2", "/after?1", "/after?0"]
    """
    run = project.round_trip(PRELUDE, helpers, f"print({together})")
    in_turn = together.replace("(4)", "(1)").replace("(paths)", "(paths, 1)")
    for changed in (
        in_turn,
        together.replace("paths", "paths[::-1]") + "[::-1]",
        "[get(path) for path in paths]",
    ):
        project.write("agent.py", PRELUDE, helpers, f"print({changed})")
        project.reproduces(run)
    project.write("agent.py", PRELUDE, helpers, together.replace("paths", "paths[:2]"))
    assert project.diverges(run)["reason"] == "skipped"
