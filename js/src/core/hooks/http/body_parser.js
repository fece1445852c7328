"use strict";
// Parses request bodies. Most repeat an earlier body and add a few messages, and then only those are parsed.

const HISTORY_FIELDS = ["messages", "input", "contents"];
const MIN_CACHED_CHARACTERS = 4096;
const MAX_CACHED = 4;

/**
 * An earlier body. `head` is its text up to the end of the last message, and `before` has the fields before
 * the list.
 * @typedef {{head: string, field: string, before: object, history: any[]}} CachedBody
 */

/** @type {WeakMap<object, CachedBody[]>} By run, the latest first. */
const recent = new WeakMap();

/**
 * Like JSON.parse for an object. The result shares parts with earlier results, so callers must not change it.
 * @param {object} run @param {string} text
 */
function parseBody(run, text) {
  const known = recent.get(run) ?? [];
  // Comparing a slice is much quicker than startsWith.
  const earlier = known.find(
    ({ head }) => text.startsWith(",{", head.length) && text.slice(0, head.length) === head,
  );
  let body;
  if (earlier) {
    const { head, field, before, history } = earlier;
    const rest = JSON.parse(`{"${field}":[${text.slice(head.length + 1)}`);
    body = { ...before, ...rest, [field]: history.concat(rest[field]) };
  } else body = JSON.parse(text);
  const cached = text.length > MIN_CACHED_CHARACTERS && describe(text, body);
  if (cached) recent.set(run, [cached, ...known.filter((each) => each !== earlier)].slice(0, MAX_CACHED));
  return body;
}

/**
 * Finds where a body's message list ends. Returns null unless the text ends as JSON.stringify would write it.
 * @param {string} text @param {Record<string, any>} body
 */
function describe(text, body) {
  const fields = Object.entries(body);
  const at = fields.findIndex(
    ([name, value]) => HISTORY_FIELDS.includes(name) && Array.isArray(value) && value.length,
  );
  if (at < 0 || !fields.every(([name]) => /^[a-z]/i.test(name))) return null;
  const [field, history] = fields[at];
  const after = JSON.stringify(Object.fromEntries(fields.slice(at + 1))).slice(1);
  const tail = after === "}" ? "]}" : `],${after}`;
  if (!text.endsWith(JSON.stringify(history.at(-1)) + tail)) return null;
  return {
    head: text.slice(0, -tail.length),
    field,
    history,
    before: Object.fromEntries(fields.slice(0, at)),
  };
}

module.exports = { parseBody };
