"""Captured jobs that run side by side in one program."""

import pytest
from support.agents import ASK

JOBS = """
    import asyncio
    from otel_agent_replay import capture

    @capture()
    async def job(text, seconds):
        await asyncio.sleep(seconds)
        return 1 / (ask(text) and text != "crash")  # the call blocks the loop

    @capture()
    async def other(lock):
        async with lock:
            ask("other")
        await asyncio.sleep(600)

    async def main():
        await asyncio.gather(job("quick", 0), job("crash", 0.3), job("slow", 0.1), other(asyncio.Lock()))

    asyncio.run(main())
    """


@pytest.mark.parametrize(
    "start",
    [("agent-replay", "run"), pytest.param(("python",), marks=pytest.mark.thorough)],
    ids=["launcher", "alone"],
)
def test_each_job_under_gather_replays_whatever_the_others_do(project, start):
    project.write("agent.py", ASK, JOBS)
    project.shell(*start, "agent.py", code=1)
    runs = project.json("ls")
    assert runs[0]["error"]["type"] == "CancelledError"
    for name in "last", *(run["trace_id"] for run in runs[1 : 1 + 2 * len(start)]):
        project.offline("replay", name)
