"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");
const { Outbox } = require("../src/sdk/shipper/outbox.js");

test("a spool record of the wrong types becomes a gap, and the rest can be sent", (t) => {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "outbox-"));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  const file = path.join(folder, "run.jsonl");
  const root = { start: 1, trace: "a".repeat(32), span: "b".repeat(16), name: "run" };
  for (const wrong of [{ start: "x" }, { end: {} }, { trace: null }, { span: 1.5 }, { name: [] }]) {
    const records = [root, { ...root, span: "c".repeat(16), ...wrong }];
    fs.writeFileSync(file, records.map((record) => JSON.stringify(record)).join("\n"));
    const { spans } = new Outbox(file, null, "name", {}).next(fs.statSync(file).size, false);
    assert.equal(spans.map((span) => span.name).join(), "run,note");
  }
});
