"use strict";
// Applies redaction to each kind of data that the recorder writes.

const { describeError } = require("../errors.js");
const { pack } = require("../values.js");
const names = require("./names.js");

/** @typedef {import("../redact/index.js").Redactor} Redactor */
/** @typedef {import("../session.js").Attributes} Attributes */

/** The kinds of read whose values are numbers or random bytes, and need no redaction. */
const NO_TEXT = /^(time|monotonic|perf_counter|random|integer|bytes|uuid)( |$)/;
const ALWAYS_JSON = "gen_ai.tool.call.result";
/** The attributes that stay arrays of strings. Any other array is stored as JSON text. */
const STRING_LISTS = ["gen_ai.response.finish_reasons", names.RERUN];

/**
 * Redacts JSON data. Its top level may also hold raw bytes, and `headers` as name and value pairs.
 * @param {Redactor} redactor @param {any} value
 */
function payload(redactor, value) {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return redactor.value(value);
  /** @type {Record<string, any>} */
  const clean = {};
  const rest = { ...value };
  for (const [name, item] of Object.entries(value)) {
    if (Buffer.isBuffer(item)) clean[name] = pack(redactor.data(item), { searchable: false });
    else if (name === "headers" && Array.isArray(item)) {
      clean[name] = item.map(([header, text]) => [header, redactor.field(header, text)]);
    }
    if (Object.hasOwn(clean, name)) rest[name] = null;
  }
  return { ...redactor.value(rest), ...clean };
}

/**
 * Redacts span attributes, and turns structured values into JSON text.
 * @param {Redactor} redactor @param {Attributes} given
 */
function attributes(redactor, given = {}) {
  /** @type {Attributes} */
  const clean = {};
  for (const [name, value] of Object.entries(given)) {
    if (value === null || value === undefined) continue;
    const isJson = name === ALWAYS_JSON || (typeof value === "object" && !STRING_LISTS.includes(name));
    if (isJson) clean[name] = JSON.stringify(redactor.value(value));
    else clean[name] = typeof value === "string" ? redactor.text(value) : redactor.value(value);
  }
  return clean;
}

/**
 * Redacts the values recorded for one read, such as of a variable or a file.
 * @param {Redactor} redactor @param {string} kind @param {string} key @param {any[]} values
 */
function read(redactor, kind, key, values) {
  if (NO_TEXT.test(kind)) return values;
  if (kind === "variable") return values.map((value) => value && redactor.field(key, value));
  return values.map((value) => payload(redactor, value));
}

/**
 * Returns the redacted attributes of an `exception` event.
 * @param {Redactor} redactor @param {unknown} error
 */
function exception(redactor, error) {
  const { type, message, stacktrace } = describeError(error);
  return {
    "exception.type": type,
    "exception.message": redactor.text(message),
    // Source keeps short secrets, so the message in the stack trace is replaced first.
    "exception.stacktrace": redactor.source(stacktrace.replace(message, (said) => redactor.text(said))),
  };
}

module.exports = { attributes, exception, payload, read };
