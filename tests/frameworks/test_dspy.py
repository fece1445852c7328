"""DSPy's model calls, tools and cache."""

import json
import shutil
from importlib.util import find_spec

import pytest
from support.world import say

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(not find_spec("dspy"), reason="needs dspy")]

PRELUDE = """
    import asyncio, os, dspy
    lm = dspy.LM("openai/gpt-4o-mini", api_base=os.environ["OPENAI_BASE_URL"])
    dspy.configure(lm=lm, adapter=dspy.JSONAdapter())
"""

TOOLS = """
    from dspy.utils.callback import BaseCallback
    basket = []

    class Printer(BaseCallback):
        def on_tool_end(self, call_id, outputs, exception=None):
            print("callback", outputs, repr(exception))

    def add(item: str):
        basket.append(item)
        with open(os.environ["RAN"], "a") as file:
            file.write("ran")
        return os.getpid()

    async def fail(item: str):
        raise ValueError(os.getpid())

    dspy.configure(callbacks=[Printer()])
    print(dspy.Tool(add)(item="tea"), asyncio.run(dspy.Tool(add).acall(item="milk")))
    call = dspy.ToolCalls.ToolCall(name="add", args={"item": "jam"})
    print(call.execute(), call.execute([dspy.Tool(add)]), call.execute({"add": dspy.Tool(add)}), basket)
    try:
        asyncio.run(dspy.Tool(fail).acall(item="x"))
    except ValueError as error:
        print(error)
"""


@pytest.fixture(autouse=True)
def cache(project, tmp_path):
    project.env |= {"DSPY_CACHEDIR": str(tmp_path / "cache"), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return tmp_path / "cache"


def test_each_call_of_a_tool_is_one_step(project, tmp_path):
    project.env["RAN"] = str(tmp_path / "ran")
    run = project.round_trip(PRELUDE, TOOLS)
    assert [step["name"] for step in run["steps"]] == [*["add"] * 5, "fail"]
    assert run["gaps"] == []


def test_the_disk_cache_may_be_on_either_side(project, world, cache):
    world.turns = [say(json.dumps({"answer": "Paris {nonce}"}))]
    work = 'for _ in range(2):\n    print(dspy.Predict("question -> answer")(question="Where?").answer)'
    project.write("agent.py", PRELUDE, work)
    cold, warm = project.record("agent.py"), project.record("agent.py")
    assert (cold["model_calls"], warm["model_calls"]) == (1, 0)
    project.reproduces(cold)
    shutil.rmtree(cache)
    project.reproduces(warm)
