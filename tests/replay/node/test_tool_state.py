"""What a tool changes, what libraries read, and tools that no hook sees, with no framework but the AI SDK."""

import json
from pathlib import Path

from support.project import outline
from support.world import call

PACKAGE = Path(__file__).parents[3] / "js" / "src" / "index.js"


def test_changes_to_variables_are_restored(project):
    project.write(
        "store.mjs",
        "export const orders = new Map([['old', 0]]);\n",
        "export function place(id) { orders.delete('old'); orders.set(id, { at: Math.random() }); }\n",
    )
    project.write(
        "agent.mjs",
        f"import sdk from {json.dumps(str(PACKAGE))};\n",
        """
        import * as store from "./store.mjs";
        class Shop { tags = new Set(); note = "new"; tag(name) { this.tags.add(name); delete this.note; } }
        const shop = new Shop(), list = ["milk", "eggs"];
        let calls = 0;
        const buy = sdk.tool("buy", async (item) => {
          console.error("RAN");
          list.splice(0, 2, item);
          shop.tag(item);
          store.place(item);
        });
        const bump = () => calls++;
        const count = sdk.tool("count", () => bump());
        await buy("tea");
        count();
        console.log(list, shop, store.orders);
        """,
    )
    run = project.record("--", "node", "agent.mjs")
    assert "[ 'tea' ] Shop { tags: Set(1) { 'tea' } } Map(1)" in run["stdout"]
    assert ["`bump.calls`" in gap for gap in run["gaps"]] == [True]
    replay = project.reproduces(run)
    assert (replay.stdout, "RAN" in replay.stderr) == (run["stdout"], False)


def test_a_change_that_cannot_be_restored_runs_the_tool_again(project, world, packages):
    names = "remember", "count", "hide", "share"
    world.turns = [*(call(name) for name in names), call("by_hand")]
    project.write(
        "agent.mjs",
        """
        import { createOpenAI } from "@ai-sdk/openai";
        import * as ai from "ai";
        import { z } from "zod";
        class Safe { #held = 0; put() { this.#held += 1; } get held() { return this.#held; } }
        const context = { notes: [] }, safe = new Safe(), stock = [{}], cart = [];
        let calls = 0;
        const inputSchema = z.object({}), ran = (name) => console.error("RAN", name);
        const tools = {
          remember: { inputSchema, execute(_, options) { ran("remember"); options.experimental_context.notes.push(Math.random()); } },
          count: { inputSchema, execute() { ran("count"); calls += 1; } },
          hide: { inputSchema, execute() { ran("hide"); safe.put(); } },
          share: { inputSchema, execute() { ran("share"); cart.push(stock[0]); } },
          by_hand: { inputSchema },
        };
        const model = createOpenAI().chat("gpt-4o-mini");
        await ai.generateText({ model, tools, experimental_context: context, stopWhen: ai.stepCountIs(9), prompt: "Go" });
        console.log(context, calls, safe.held, cart[0] === stock[0]);
        """,
    )
    run = project.record("--", "node", "agent.mjs")
    assert tuple(name for kind, name in outline(run) if kind == "tool") == names
    assert ["asked for the tool 'by_hand'" in gap for gap in run["gaps"]] == [True]
    replay = project.reproduces(run)
    assert replay.stdout == run["stdout"]
    assert [name for name in names if f"RAN {name}" in replay.stderr] == ["count", "hide", "share"]


def test_a_librarys_clock_and_ids_come_back_but_not_its_keys(project):
    project.write(
        "node_modules/framework/index.js",
        "exports.stamp = () => [Date.now(), crypto.randomUUID(), Math.random(), performance.now()];\n",
    )
    project.write(
        "node_modules/framework/auth/keys.js",
        "exports.key = () => require('node:crypto').randomBytes(16).toString('hex');\n",
    )
    project.write(
        "agent.cjs",
        """
        console.log(require("framework").stamp());
        console.error("KEY", require("framework/auth/keys.js").key());
        """,
    )
    run = project.record("--", "node", "agent.cjs")
    replay = project.reproduces(run)
    assert replay.stdout == run["stdout"]
    assert run["stderr"].partition("KEY ")[2][:32] not in replay.stderr
