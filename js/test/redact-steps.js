"use strict";
// Runs a case of redact-cases.json. As a program, it runs the cases on stdin, for pytest to compare with Python.

const { readFileSync } = require("node:fs");
const { exemptNames } = require("../src/core/redact/harmless.js");
const { Redactor } = require("../src/core/redact/index.js");
const { isSecretName } = require("../src/core/redact/names.js");
const { personalPatterns } = require("../src/core/redact/user_patterns.js");

/** `~~` keeps secret scanners from taking the cases for leaks. @param {string} text */
const parse = (text) => JSON.parse(text.replaceAll("~~", ""));

/** Bytes are written as Latin-1. @param {Redactor} redactor @param {string} method @param {any[]} given */
function take(redactor, method, given) {
  const bytes = (/** @type {string} */ text) => Buffer.from(text, "latin1");
  if (method === "data") return redactor.data(bytes(given[0])).toString("latin1");
  if (method === "chunks")
    return redactor.chunks(given[0].map(bytes)).map((/** @type {any} */ chunk) => chunk.toString("latin1"));
  if (method === "names") return given[0].split(" ").filter(isSecretName).join(" ");
  if (method === "header") return redactor.learnHeader(given[0], given[1]) ?? null;
  return /** @type {any} */ (redactor)[method](...given);
}

/** @param {any} given a case */
function run({ env, patterns = [], personal = "", exempt = [], steps }) {
  exemptNames(exempt);
  const redactor = new Redactor({ env, patterns: [...patterns, ...personalPatterns(personal)] });
  const results = steps.map((/** @type {any} */ step) => take(redactor, step.do, step.with));
  return { results, rules: [...redactor.rules].sort() };
}

if (require.main === module)
  process.stdout.write(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(run)));

module.exports = { parse, run };
