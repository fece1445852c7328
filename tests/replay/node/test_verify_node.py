"""`verify` and `fork` for a Node agent: true fixes pass, and false ones never do."""

import json
from pathlib import Path

from support.world import call, say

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
        ("order.price.net", "order.price?.net ?? 0", "cleared", "+ file: write total.txt (1 byte)"),
        ("total += net(order);", "try { total += net(order); } catch {}", "cleared", "only caught"),
        ("  let total", "  if (orders) return;\n  let total", "diverged", "totals.cjs:4, no longer runs"),
    ]:
        project.write("totals.cjs", TOTALS.replace(old, new))
        (found,) = project.json("verify", run["id"], code=None)
        assert (found["verdict"], found["red"]) == (verdict, "proved")
        assert said in str([found["changes"], found["warnings"]])
        assert found["only_catches"] == (said == "only caught")


def test_a_good_run_is_held_to_its_files_and_its_return_value(project):
    project.write(
        "agent.cjs",
        f"const {{ capture }} = require({json.dumps(PACKAGE + '/src/index.js')});\n",
        """
        const fs = require("node:fs");
        capture("job", async () => {
          fs.writeFileSync("out.txt", `${process.env.OPENAI_API_KEY} in ${process.cwd()}\\n€1`);
          await fs.promises.appendFile("log.txt", "paid\\n");
          fs.writeFileSync(`${fs.mkdtempSync("work-")}/part`, String(process.pid));
          await require("store").save("db.json", "[1]");
          return { total: 1 };
        })();
        """,
    )
    project.write(
        "node_modules/store/index.js",
        """
        const fs = require("node:fs/promises");
        exports.save = async (file, text) => {
          await fs.writeFile(`.${process.pid}`, text);
          await fs.rename(`.${process.pid}`, file);
        };
        """,
    )
    project.write("log.txt", "earlier\n")
    project.cli("run", "node", "agent.cjs")
    [run] = [run["id"] for run in project.json("ls") if run["host"]]
    project.edit("agent.cjs", '"out.txt"', '"out.tmp"')
    project.edit("agent.cjs", "  return", '  fs.renameSync("out.tmp", "out.txt");\n  return')
    project.offline("verify", run)
    project.edit("agent.cjs", "paid", "lost")
    project.edit("agent.cjs", "[1]", "[]")
    project.edit("agent.cjs", "total: 1", "total: 2")
    (found,) = project.json("verify", run, code=1)
    assert found["changes"] == [
        "- file: write db.json (3 bytes)",
        "+ file: write db.json (2 bytes)",
        "+     []",
        "- file: append log.txt (5 bytes)",
        "+ file: append log.txt (5 bytes)",
        "+     lost",
        '- returns: {"total": 1}',
        '+ returns: {"total": 2}',
    ]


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
    (live,) = json.loads(project.cli(*verify, "--live", stdin=patch, code=3).stdout)
    assert (live["verdict"], live["red"]) == ("cleared", "proved")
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
    for old, new, drops_work, said in [
        ("try {", "// try {", False, "+ stdout: undefined"),
        ("fs.rename", "// fs.rename", True, "- file: move order.txt to done.txt"),
    ]:
        project.write("agent.cjs", source.replace(".net", "?.net").replace(old, new))
        (found,) = project.json("verify", run["id"], code=None)
        assert found["drops_work"] == drops_work and said in found["changes"], found
