"use strict";

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { test } = require("node:test");
const { Settings } = require("../src/core/config/index.js");
const { redactorFor } = require("../src/core/record/index.js");
const { Redactor } = require("../src/core/redact/index.js");
const { parse, run } = require("./redact-steps.js");

const KEY = `sk-proj-${"Zq7".repeat(12)}`;

for (const each of parse(readFileSync(`${__dirname}/redact-cases.json`, "utf8"))) {
  test(`redaction: ${each.name}`, () => {
    const results = each.steps.map((/** @type {any} */ step) =>
      "gives" in step ? step.gives : step.with.at(step.do === "field" ? 1 : 0),
    );
    assert.deepEqual(run(each), { results, rules: each.rules });
  });
}

test("a child shares numbers, but not what it learns", () => {
  const parent = new Redactor({ env: { DB_PASSWORD: "hunter22" } });
  const [first, second] = [parent.child(), parent.child()];
  first.learnHeader("x-api-key", "visitor-1");
  assert.equal(first.text("hunter22 visitor-1"), "__REDACTED_1__ __REDACTED_2__");
  assert.equal(second.text("hunter22 visitor-1"), "__REDACTED_1__ visitor-1");
  assert.equal(parent.rules.size, 0);
});

test("data is returned as it is when clean, and never changed in place", () => {
  const [clean, secret] = [{ a: ["b"] }, JSON.parse(`{"__proto__": {"password": "x"}}`)];
  assert.equal(new Redactor().value(clean), clean);
  assert.equal(JSON.stringify(new Redactor().value(secret)), '{"__proto__":{"password":"__REDACTED_1__"}}');
  assert.equal(JSON.stringify(secret), '{"__proto__":{"password":"x"}}');
});

test("the environment's patterns apply, and one that cannot is refused", () => {
  const env = { AGENT_REPLAY_REDACT: "room (\\d+)\r\n\n", AGENT_REPLAY_REDACT_PERSONAL: "email" };
  assert.equal(
    redactorFor(new Settings(env)).text("room 4, bo@example.com"),
    "room __REDACTED_1__, __REDACTED_2__",
  );
  for (const pattern of ["(a)?(?(1)b|c)", "\\N{BULLET}", "(", "[a", "*"]) {
    assert.throws(() => new Redactor({ patterns: [pattern] }), /cannot be used in Node/);
  }
  assert.throws(() => redactorFor(new Settings({ AGENT_REPLAY_REDACT_PERSONAL: "names" })), /email, phone/);
});

test("a large document does not overflow the stack of regular expressions", () => {
  const document = `{"image": "€${"A".repeat(20e6)}",${" ".repeat(4e6)}"said": "${KEY}"}`;
  assert.ok(new Redactor().text(document).endsWith('"said": "__REDACTED_1__"}'));
});
