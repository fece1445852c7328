"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const { handedConfig } = require("../src/core/config/handed_config.js");
const { Settings } = require("../src/core/config/index.js");
const { redactorFor } = require("../src/core/record/index.js");
const { checkStore, configuredKey } = require("../src/core/record/encryption.js");
const { checkKeys, loadSettings } = require("../src/sdk/config_file.js");
const { configuredServer } = require("../src/sdk/shipper/address.js");
const { scratch } = require("./support.js");

const KEY = `arkey1_${"0f".repeat(32)}`;

function settingsOf(t, content, env = {}) {
  const file = path.join(scratch(t), "config.toml");
  fs.writeFileSync(file, content);
  return loadSettings({ AGENT_REPLAY_CONFIG: file, ...env });
}

test("values are found by dotted key, whatever else the file holds", (t) => {
  const text = "redact = ['a\\d', 'b']\nbig = 9007199254740993\n[thresholds]\n[prices.'gpt-4.1']\ninput = 2";
  const settings = settingsOf(t, text);
  checkKeys(settings);
  assert.deepEqual(settings.list("redact", /\n/), ["a\\d", "b"]);
  assert.equal(settings.values.get("prices.gpt-4.1.input"), 2);
});

test("a withheld value is fetched only when no variable replaces it, and a failure is an error", () => {
  const handed = { file: "/c.toml", values: { strict: true }, withheld: ["redact"], reader: ["/no/python"] };
  const settingsFor = (env) => new Settings(env, handedConfig(handed, env));
  assert.equal(settingsFor({}).switch("strict"), true);
  assert.equal(settingsFor({ AGENT_REPLAY_CONFIG: "" }).switch("strict"), false);
  assert.deepEqual(settingsFor({ AGENT_REPLAY_REDACT: "a" }).list("redact", /\n/), ["a"]);
  assert.throws(() => redactorFor(settingsFor({})), /could not be run to read \/c.toml/);
});

test("a file reads alike however it was saved, and a variable wins over it", (t) => {
  const text = "actor = 'Zoë'\r\nkey_file = 'key'\r\n";
  const wide = Buffer.from(`\ufeff${text}`, "utf16le");
  for (const content of [`\ufeff${text}`, wide, Buffer.from(wide).swap16()]) {
    const settings = settingsOf(t, content);
    assert.equal(settings.text("actor"), "Zoë");
    assert.equal(settings.path("key_file"), path.join(path.dirname(settings.file), "key"));
  }
  assert.throws(() => settingsOf(t, Buffer.from(text, "latin1")).text("actor"), /not valid UTF-8 at line 1/);
  assert.equal(settingsOf(t, text, { AGENT_REPLAY_ACTOR: "" }).text("actor"), "");
});

test("a setting that protects data is obeyed or refused, and never skipped", (t) => {
  const check = (content) => {
    const settings = settingsOf(t, content);
    checkKeys(settings);
    redactorFor(settings);
    configuredKey(settings);
    if (settings.text("server")) configuredServer(settings);
  };
  for (const [content, complaint] of [
    ['token = "hush"\nredact = "\\d+"', /not valid TOML \(line 2\)/],
    ["redact = 'a'\nredact = 'b'", /not valid TOML \(line 2\)/],
    ["redact = ['a'", /not valid TOML/],
    ["redcat = 'a'", /Did you mean `redact`/],
    ["redaction_patterns = 'a'", /Did you mean `redact`/],
    ["redact-personal = 'all'", /Did you mean `redact_personal`/],
    ["keyfile = 'a'", /Did you mean `key_file`/],
    ["[thresholds]\nredact = 'a'", /inside a table/],
    ["redact = {}", /`redact` in .* a list of texts/],
    ["[redact]\nmine = 'a'", /Did you mean `redact`/],
    ["redact = 3", /`redact` in .* a list of texts/],
    ["redact = '('", /`redact` in .* is not valid/],
    ["redact_personal = 'shoes'", /`redact_personal` in .* some of email/],
    ["key = 'hush'", /does not hold a key/],
    [`key = '${KEY}'\nkey_file = 'k'`, /both set/],
    ["key_file = 'missing'", /cannot be read \(no such file or directory\)/],
    ["server = 'localhost:4318'", /is not an address/],
    ["server = 'http://me:hush@localhost'", /cannot hold a user/],
  ]) {
    assert.throws(
      () => check(content),
      ({ message }) => complaint.test(message) && !message.includes("hush"),
      content,
    );
  }
  check("host = 'h'\ntls_key = 'k'\ntls_cert = 'c'\naudit_key_file = 'a'\n[retention_by_agent]\nsupport = 3");
});

test("a store takes only its own key", (t) => {
  const [fresh, inClear] = [scratch(t), scratch(t)];
  const [key, other] = [KEY, KEY.replace(/f$/, "e")].map((text) =>
    configuredKey(settingsOf(t, `key = '${text}'`)),
  );
  checkStore(fresh, key);
  checkStore(fresh, key);
  assert.throws(() => checkStore(fresh, other), /another key/);
  assert.throws(() => checkStore(fresh, null), /needs its key/);
  fs.mkdirSync(`${inClear}/spool`);
  assert.throws(() => checkStore(inClear, key), /is not encrypted/);
  fs.mkdirSync(`${inClear}/segments/spans`, { recursive: true });
  fs.writeFileSync(`${inClear}/segments/spans/empty.parquet`, "PARE");
  assert.throws(() => checkStore(inClear, null), /is missing, damaged/);
});
