"""Tools are steps, which a replay answers without running them."""

import json
from pathlib import Path

import pytest
from support.project import outline
from support.world import call, say

PACKAGE = Path(__file__).parents[3] / "js" / "src" / "index.js"
AGENT = """
const tools = {
  lookup: ai.tool({
    inputSchema: z.object({ name: z.string() }),
    async execute({ name }) {
      console.error("RAN");
      console.log("looking at", Math.random());
      return { at: new Date(), ...(await (await fetch(`${process.env.SERVICE_URL}/data/${name}`)).json()) };
    },
  }),
  broken: { inputSchema: z.object({}), execute() { console.error("RAN"); throw new RangeError("no"); } },
  progress: { inputSchema: z.object({}), async *execute() { console.error("RAN"); yield 1; yield Date.now(); } },
};
const settings = { model: createOpenAI().chat("gpt-4o-mini"), tools, stopWhen: ai.stepCountIs(4) };
async function main() {
  const whole = await ai.generateText({ ...settings, prompt: `Tides at ${Date.now()}?` });
  console.log(whole.text, whole.steps[0].toolResults[0].output);
  for await (const text of ai.streamText({ ...settings, prompt: "Again" }).textStream) console.log(text);
  console.log((await new ai.ToolLoopAgent(settings).generate({ prompt: "Once more" })).text);
}
main();
"""
IMPORTS = """
import { createOpenAI } from "@ai-sdk/openai";
import * as ai from "ai";
import { z } from "zod";
"""
REQUIRES = """
const { createOpenAI } = require("@ai-sdk/openai");
const ai = require("ai");
const { z } = require("zod");
"""


@pytest.mark.parametrize(
    ("name", "head", "command"),
    [
        ("agent.cjs", REQUIRES, ["node", "agent.cjs"]),
        ("agent.mjs", IMPORTS.replace('"ai"', '"ai7"'), ["node", "agent.mjs"]),
        ("agent.mts", IMPORTS + "type Name = string;\n", ["npm", "--silent", "start"]),
    ],
    ids=["6 in commonjs", "7", "6 through npm and tsx"],
)
def test_the_tools_of_the_ai_sdk(project, world, packages, name, head, command):
    world.turns = [call("lookup", name="tides") + call("broken"), call("progress"), say("Done {nonce}")]
    project.write(name, head, AGENT)
    project.write("package.json", json.dumps({"scripts": {"start": f"tsx {name}"}}))
    run = project.record("--", *command)
    model = "model", "gpt-4o-mini"
    assert outline(run) == 3 * [
        model,
        ("tool", "lookup"),
        ("tool", "broken"),
        model,
        ("tool", "progress"),
        model,
    ]
    assert (run["stderr"].count("RAN"), run["gaps"]) == (9, [])
    assert (run["steps"][1]["input"], run["steps"][2]["error"]["type"]) == ({"name": "tides"}, "RangeError")
    if name == "agent.cjs":  # its own request and random number are answered beneath it
        assert project.reproduces(run, "--run-tool", "lookup").stderr.count("RAN") == 3
    else:
        assert "RAN" not in project.reproduces(run).stderr


def test_marked_tools_and_approvals(project):
    project.write(
        "agent.cjs",
        f"const {{ approval, tool }} = require({json.dumps(str(PACKAGE))});\n",
        """
        class Missing extends Error { code = 404; }
        class Till { open() {} }
        const cart = [];
        const ran = () => console.error("RAN");
        const values = tool("values", (id, count = 1) => {
          ran();
          return [new Map([[id, new Set([2n])]]), Buffer.from([255]), { $: undefined }, NaN, new URL("a:b"), Math.random()];
        });
        const find = tool("find", async ({ id }) => { ran(); throw new Missing(`no ${id}`, { cause: new Error("why") }); });
        const count = tool("count", function* () { ran(); yield Math.random(); yield 2; });
        const add = tool("add", (item) => { cart.push(item); });
        const till = tool("till", () => new Till());
        const rows = tool("rows", () => new (class Query { then(done) { ran(); done([Math.random()]); } })());
        async function main() {
          console.log(values("a"));
          await find({ id: 7 }).catch((error) => console.log(error instanceof Missing, error.code, error.message, error.cause.message));
          for (const number of count()) { console.log(number); break; }
          add("tea");
          till().open();
          console.log(await approval("refund", { risk: "high" }), await approval("delete", { decide: () => ran() }));
          console.log(await rows({}, { toolCallId: "c1" }));
          await find({ id: 8 });
        }
        main();
        """,
    )
    run = project.record("--", "node", "agent.cjs", stdin="yes\n", code=1)
    assert [name for _, name in outline(run)] == [
        "values",
        "find",
        "count",
        "add",
        "till",
        "refund",
        "delete",
        "rows",
        "find",
    ]
    assert "Allow refund (risk: high)? [y/N] true false" in run["stdout"]
    assert (run["steps"][0]["input"], run["error"]["type"], run["error"]["step"]) == (
        {"id": "a"},
        "Missing",
        9,
    )
    assert str(PACKAGE.parent) not in run["error"]["traceback"]
    assert ["a Till" in gap for gap in run["gaps"]] == [True]
    assert "RAN" not in project.reproduces(run).stderr
