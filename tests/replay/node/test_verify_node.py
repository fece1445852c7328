"""`verify` and `fork` for a Node agent: true fixes pass, and false ones never do."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.world import call, say

from otel_agent_replay.edits.javascript.definitions import changed_tools
from otel_agent_replay.edits.tracebacks import TracebackFrame
from otel_agent_replay.replay.policy import AttemptRules
from otel_agent_replay.verify import node
from otel_agent_replay.verify.code import CodeVersions
from otel_agent_replay.verify.watch import watch

PACKAGE = str(Path(__file__).parents[3] / "js")
TOTALS = """\
const fs = require("node:fs");
const LEAST = 0;
function net(order) {
  const value = order.price.net;
  if (value < LEAST) throw new RangeError("negative");
  return value;
}
const save = (total) => fs.writeFileSync("total.txt", String(total));
async function main() {
  const { orders } = await (await fetch(`${process.env.SERVICE_URL}/data/orders`)).json();
  let total = 0;
  for (const order of orders) total += net(order);
  console.log("Total", total);
  save(total);
}
main().catch((error) => { console.error(error.message); process.exit(1); });
"""


def test_true_and_false_fixes(project, world):
    world.data["orders"] = {"orders": [{"price": {"net": 2}}, {}]}
    project.write("totals.cjs", TOTALS)
    run = project.record("node", "totals.cjs", code=1)
    for old, new, verdict, said in [
        ("order.price.net", "order.price?.net ?? 0", "passed", "finishes cleanly"),
        ("total += net(order);", "try { total += net(order); } catch {}", "cleared", "only caught"),
    ]:
        project.write("totals.cjs", TOTALS.replace(old, new))
        (found,) = project.json("verify", run["id"], code=None)
        assert (found["verdict"], found["red"]) == (verdict, "proved")
        assert said in found["summary"]


@pytest.mark.parametrize(
    ("line", "old", "new", "said"),
    [
        (4, "order.price.net", "order.price?.net ?? 0", None),
        (4, "total += net(order);", "if (order.price) total += net(order);", None),
        (5, "order.price.net", "Math.abs(order.price.net)", None),
        (4, "order.price.net", "order.price.net?.()", "skipped by `?.()`"),
        (4, "order.price.net", "order.price.net?.() ?? order.price.net", None),
        (4, "order.price.net", "2", "A constant has taken"),
        (4, "of orders", "of orders.slice(0, 1)", "leaves out the last"),
        (4, "total += net(order);", "{ total += net(order); break; }", "after one turn"),
        (4, "let total = 0;", "let total = 0;\n  process.exit(0);", "no longer can: `for (const order"),
        (4, "  const value", "  order = { price: { net: 2 } };\n  const value", "A constant has taken"),
        (4, "  const value", "  if (order.id === 7) return 3;\n  const value", "One input"),
        (4, "  save(total);\n", "", "taken out: `save(total);`"),
        (5, "value < LEAST", "value < LEAST && false", "check that failed has been changed"),
        (5, "LEAST = 0", "LEAST = -9", "goes by `LEAST`"),
    ],
)
def test_the_rules_read_javascript(line, old, new, said):
    frames = [
        TracebackFrame("a.cjs", "a.cjs", 12, "main", ""),
        TracebackFrame("a.cjs", "a.cjs", line, "net", ""),
    ]
    today = {"a.cjs": TOTALS.replace(old, new)}
    found = watch({"a.cjs": TOTALS}, today, frames, [], exact=True, folder=".").shortcuts
    assert any(said in each.sentence for each in found) if said else not found


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ("rows.filter((row) => row.a)", None),
        ("[rows[0]]", "leaves out some"),
        ("rows.slice(0, -1)", "leaves out some"),
        ("rows.filter((_, at) => at < 1)", "leaves out some"),
        ("rows @@", "cannot be read"),
    ],
)
def test_a_list_that_is_cut_or_source_that_cannot_be_read_is_doubted(new, said):
    before = "const all = rows.map((row) => row.a.b);"
    today = before.replace("rows", new)
    watched = watch(
        {"a.js": before},
        {"a.js": today},
        [TracebackFrame("a.js", "a.js", 1, "", "")],
        [],
        exact=True,
        folder=".",
    )
    crashed = SimpleNamespace(run=SimpleNamespace(status="failed", error=None, exit_code=None))
    node.add_doubts(watched, crashed, [("a.js", today)])
    found = watched.shortcuts + watched.spelled_out
    assert any(said in each.sentence for each in found) if said else not found


def test_an_expected_output_that_is_written_in_is_noticed():
    today = TOTALS.replace('console.log("Total", total)', "console.log(`Total 89.5`)")
    assert watch(
        {"a.cjs": TOTALS}, {"a.cjs": today}, None, [re.compile(r"Total 89\.5")], exact=True, folder="."
    ).spelled_out


def test_probes_change_neither_lines_nor_behaviour(project):
    source = """#!/usr/bin/env node
        "use strict"
        class A { n = 1; static { console.log("é") } twice = (x) => x * 2; get one() { return this.n } }
        const made = () => ({ a: 1 }), { a } = made()
        outer: for (let i = 0; i < 3; i++) for (;;) if (i) continue outer; else if (a) break
          else throw new Error()
        switch (a) { case 1: console.log(new A().twice(2)); default: console.log(new A().one); break }
        do console.log(`${[1].map((x) => x + a)}`); while (!a)
        ;[1].forEach(function (x) { try { x.y.z } catch { console.log(new Error().stack.split(":")[1]) } })
    """
    path, policy = str(project.dir / "a.cjs"), AttemptRules()
    project.write("a.cjs", source)
    plain = project.shell("node", "a.cjs").stdout
    node.put_probes(
        policy,
        watch({path: ""}, {path: source}, None, [], exact=True, folder="."),
        CodeVersions([], {}, is_exact=True, folder="."),
    )
    Path(path).write_bytes(policy.supplied[path])
    project.write("probe.cjs", "globalThis.__agentReplay = (number) => console.error(number);")
    probed = project.shell("node", "-r", "./probe.cjs", "a.cjs")
    assert probed.stdout == plain
    assert len(set(probed.stderr.split())) > 15


TOOLS = {
    "rates.ts": "export const RATE = 2;\nexport default function round(x: number) { return x; }",
    "agent.ts": """
        import whole, { RATE as rate } from "./rates";
        const price = tool("price", (id: string) => id.length * rate);
        const tools = { total: tool({ description: "Adds", execute: async ({ n }) => whole(n) }) };
        const result = await generateText({ prompt: "Hello", tools });
    """,
}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("RATE = 2", "RATE = 3", {"price"}),
        ("return x;", "return -x;", {"total"}),
        ("whole(n)", "whole(-n)", {"total"}),
        ('"Adds"', '"Sums"', set()),
        ('"Hello"', '"Hi" /* a comment */', set()),
    ],
)
def test_a_tool_changes_with_what_it_uses(old, new, changed):
    today = {path: text.replace(old, new) for path, text in TOOLS.items()}
    found = changed_tools(TOOLS, today, {"price", "total"})
    assert {name for name in ("price", "total") if f"tool {name}" in found} == changed


def test_typescript_with_a_patch_that_goes_on_live_and_a_fork(project, world, packages):
    world.turns = [call("count", name="a"), say("Done {nonce}")]
    project.write("count.ts", "export const count = ({ items }: { items?: string[] }) => items!.length;\n")
    project.write(
        "agent.ts",
        f"import {{ tool }} from {json.dumps(PACKAGE + '/src/index.js')};\n",
        """
        import { count } from "./count";
        async function ask(messages: object[]) {
          const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
          const request = { method: "POST", headers, body: JSON.stringify({ model: "gpt-4o-mini", messages }) };
          return (await (await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, request)).json()).choices[0].message;
        }
        async function main() {
          const messages: object[] = [{ role: "user", content: `Count ${Math.random()}` }];
          const asked = await ask(messages);
          const [{ id, function: { arguments: given } }] = asked.tool_calls;
          const content = String(await tool("count", async (it: object) => count(it))(JSON.parse(given)));
          console.log((await ask([...messages, asked, { role: "tool", tool_call_id: id, content }])).content);
        }
        main();
        """,
    )
    run = project.record("tsx", "agent.ts", code=1)
    patch = """\
--- a/count.ts
+++ b/count.ts
@@ -1 +1,2 @@
-export const count = ({ items }: { items?: string[] }) => items!.length;
+import { size } from "./size";
+export const count = ({ items }: { items?: string[] }) => size(items);
--- /dev/null
+++ b/size.ts
@@ -0,0 +1 @@
+export const size = (items?: string[]) => items?.length ?? 0;
"""
    before = project.files()
    verify = "verify", run["id"], "--json", "--patch", "-"
    (live,) = json.loads(project.cli(*verify, "--live", stdin=patch).stdout)
    assert (live["verdict"], live["red"]) == ("passed", "proved")
    assert world.requests[-1].body["messages"][-1]["content"] == "0"
    assert project.files() == before

    changes = "--tool-result", "7", "--model", "gpt-4.1", "--system", "Be brief."
    project.cli("fork", run["id"], "--at", 2, *changes)
    sent = world.requests[-1].body
    assert (sent["model"], sent["messages"][0]["content"], sent["messages"][-1]["content"]) == (
        "gpt-4.1",
        "Be brief.",
        "7",
    )


def test_a_fix_that_drops_a_streamed_write_is_not_green(project):
    source = """
        const fs = require("node:fs");
        fs.createWriteStream("log.txt").end("begun");
        fs.writeSync(fs.openSync("rows.txt", "a"), "row");
        console.log(JSON.parse(process.argv[2]).price.net);
    """
    project.write("agent.cjs", source)
    run = project.record("node", "agent.cjs", "{}", code=1)
    project.write("agent.cjs", source.replace(".net", "?.net").replace("fs.", "// fs."))
    (found,) = project.json("verify", run["id"], code=None)
    assert found["verdict"] != "passed" and "log.txt" in str(found), found


def test_a_fix_that_drops_a_move_is_not_green(project):
    source = """
        const fs = require("node:fs");
        try { fs.unlinkSync("lock"); } catch {}
        fs.renameSync("order.txt", "done.txt");
        console.log(JSON.parse(process.argv[2]).price.net);
    """
    project.write("order.txt", "one")
    project.write("agent.cjs", source)
    run = project.record("node", "agent.cjs", "{}", code=1)
    for old, new, verdict, said in [
        ("try {", "// try {", "passed", "finishes cleanly"),
        ("fs.rename", "// fs.rename", "cleared", "no longer moves order.txt to done.txt"),
    ]:
        project.write("agent.cjs", source.replace(".net", "?.net").replace(old, new))
        (found,) = project.json("verify", run["id"], code=None)
        assert found["verdict"] == verdict and said in found["summary"], found
