"""The tools of OpenAI Agents, LangGraph and Mastra are steps, and what they do to the framework comes back.

These packages are too heavy for js/package.json. Install them in any folder, and name its node_modules in
NODE_FRAMEWORKS. Mastra needs Node 22.
"""

import os
from pathlib import Path

import pytest
from support.project import outline
from support.world import call, say

pytestmark = pytest.mark.thorough

RAN = 'const ran = (name) => console.error("RAN", name);\n'


@pytest.fixture
def needs(project):
    modules = Path(os.environ.get("NODE_FRAMEWORKS", "node_modules")).absolute()
    (project.dir.parent / "node_modules").symlink_to(modules)
    project.env |= {"MASTRA_TELEMETRY_DISABLED": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

    def needs(*names):
        if missing := [name for name in names if not (modules / name).is_dir()]:
            pytest.skip(f"NODE_FRAMEWORKS names no node_modules that holds {', '.join(missing)}")

    return needs


def tools_of(run):
    return [name for kind, name in outline(run) if kind == "tool"]


def run_again(replay):
    return [line.split()[1] for line in replay.stderr.splitlines() if line.startswith("RAN ")]


def test_openai_agents(project, world, needs):
    needs("@openai/agents")
    world.turns = [call("buy", item="tea") + call("broken"), call("transfer_to_clerk"), say("Done {nonce}")]
    project.write(
        "agent.cjs",
        RAN,
        """
        const { Agent, handoff, run, setOpenAIAPI, shellTool, tool } = require("@openai/agents");
        const { z } = require("zod");
        setOpenAIAPI("chat_completions");
        const buy = tool({ name: "buy", description: "", parameters: z.object({ item: z.string() }),
          execute({ item }, { context }) { ran("buy"); context.cart.push(item, Math.random()); return "ok"; } });
        const broken = tool({ description: "", parameters: z.object({}),
          execute: function broken() { ran("broken"); throw new RangeError("no"); } });
        const clerk = handoff(new Agent({ name: "clerk" }), { onHandoff: () => ran("handoff") });
        const shell = shellTool({ shell: { async run() { ran("shell"); return { output: [Math.random()] }; } } });
        async function main() {
          const context = { cart: [] };
          const result = await run(new Agent({ name: "shop", tools: [buy, broken], handoffs: [clerk] }), "Go", { context });
          console.log(result.finalOutput, context, await shell.shell.run({ commands: ["ls"] }));
        }
        main();
        """,
    )
    run = project.record("--", "node", "agent.cjs")
    assert (tools_of(run), run["gaps"]) == (["buy", "broken", "transfer_to_clerk", "shell"], [])
    assert run_again(project.reproduces(run)) == ["handoff"]


def test_langgraph(project, world, needs):
    needs("langchain", "@langchain/openai")
    names = ["report", "subclass", "note", "command", "ask"]
    world.turns = [*(call(name) for name in names), say("Done {nonce}")]
    project.write(
        "agent.mjs",
        RAN,
        """
        import { StructuredTool } from "@langchain/core/tools";
        import { Command, InMemoryStore, MemorySaver, interrupt } from "@langchain/langgraph";
        import { ChatOpenAI } from "@langchain/openai";
        import { ToolMessage, createAgent, tool } from "langchain";
        import { z } from "zod";
        const schema = z.object({}), store = new InMemoryStore();
        const make = (name, body) => tool((_, config) => { ran(name); return body(config); }, { name, schema });
        class Counter extends StructuredTool {
          name = "subclass"; description = ""; schema = schema; calls = 0;
          async _call() { ran("subclass"); return ++this.calls; }
        }
        const counter = new Counter();
        const tools = [
          make("report", (config) => { config.writer({ done: Math.random() }); return "ok"; }),
          counter,
          make("note", (config) => config.store.put(["notes"], "a", { n: Math.random() })),
          make("command", ({ toolCall }) =>
            new Command({ update: { messages: [new ToolMessage("set", toolCall.id)] } })),
          make("ask", () => interrupt("Sure?")),
        ];
        const agent = createAgent({ model: new ChatOpenAI("gpt-4o-mini"), tools, store, checkpointer: new MemorySaver() });
        const config = { configurable: { thread_id: "1" } };
        for await (const part of await agent.stream({ messages: "Go" }, { ...config, streamMode: "custom" })) console.log(part);
        const { messages } = await agent.invoke(new Command({ resume: "yes" }), config);
        console.log(messages.map(({ id, content }) => [id, content]), counter.calls, await store.get(["notes"], "a"));
        """,
    )
    run = project.record("--", "node", "agent.mjs")
    assert (tools_of(run), run["gaps"]) == ([*names, "ask"], [])
    assert "{ done: 0." in run["stdout"]
    assert run_again(project.reproduces(run)) == ["note", "command", "ask", "ask"]


def test_mastra(project, world, needs):
    needs("@mastra/core", "@mastra/memory", "@mastra/libsql", "@ai-sdk/openai")
    world.turns = [call("report"), call("updateWorkingMemory", memory="Likes tea"), say("Done {nonce}")]
    project.write(
        "agent.mjs",
        RAN,
        """
        import { createOpenAI } from "@ai-sdk/openai";
        import { Agent } from "@mastra/core/agent";
        import { RequestContext } from "@mastra/core/request-context";
        import { createTool } from "@mastra/core/tools";
        import { LibSQLStore } from "@mastra/libsql";
        import { Memory } from "@mastra/memory";
        import { z } from "zod";
        const report = createTool({ id: "report", description: "", inputSchema: z.object({}),
          async execute(_, { writer, requestContext }) {
            ran("report");
            requestContext.set("seen", Math.random());
            await writer.custom({ type: "data-progress", data: Math.random() });
            return "ok";
          } });
        const storage = new LibSQLStore({ id: "store", url: "file:memory.db" });
        const memory = new Memory({ storage, options: { workingMemory: { enabled: true } } });
        const agent = new Agent({ id: "a", instructions: "", model: createOpenAI().chat("gpt-4o-mini"), tools: { report }, memory });
        const requestContext = new RequestContext();
        const stream = await agent.stream("Go", { requestContext, memory: { thread: "t", resource: "r" } });
        for await (const part of stream.fullStream) if (part.type === "data-progress") console.log(part.data);
        console.log(await stream.text, requestContext.get("seen"), await memory.getWorkingMemory({ threadId: "t", resourceId: "r" }));
        """,
    )
    run = project.record("--", "node", "agent.mjs")
    assert (tools_of(run), run["gaps"]) == (["report", "updateWorkingMemory"], [])
    assert "Likes tea" in run["stdout"]
    assert run_again(project.reproduces(run)) == []


def test_libsql(project, needs):
    needs("@libsql/client")
    project.write(
        "agent.cjs",
        """
        const { LibsqlError, createClient } = require("@libsql/client");
        async function main() {
          const db = createClient({ url: "file:notes.db", intMode: "bigint" });
          await db.executeMultiple("CREATE TABLE notes (id INTEGER PRIMARY KEY, body, password)");
          const args = [new Uint8Array([0, 255]), "hunter2-".repeat(2)];
          console.log(await db.batch([{ sql: "INSERT INTO notes (body, password) VALUES (?, ?)", args }]));
          console.log(await db.execute({ sql: "SELECT id, body, random() / 3.0 FROM notes WHERE id = :id", args: { id: 1 } }));
          await db.execute("SELECT * FROM nothing").catch((error) => console.log(error instanceof LibsqlError, error.code));
        }
        main();
        """,
    )
    run = project.record("--", "node", "agent.cjs")
    assert "true SQLITE_ERROR" in run["stdout"]
    assert b"hunter2-hunter2" not in project.stored_bytes()
    project.reproduces(run)
