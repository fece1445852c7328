"use strict";
// Finds the string literals in JSON, JSON lines and server-sent events, even if they are truncated.

const { Pattern, rule } = require("./patterns.js");
const { patterns } = require("./rules.json");
const { ESCAPES, unescaped } = require("./spellings.js");
const { countUpTo } = require("./strings.js");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {object} Literal
 * @property {number} start
 * @property {string} raw
 * @property {string} field The key of this value, or of the list of strings that holds it.
 * @property {boolean} escaped False for a line of an event stream that is not JSON.
 * @property {boolean} [isKey]
 */

const OPENING = rule("opening", false);
// Match a limited number at a time, because a large document would overflow V8's backtracking stack.
const PARTS = new Pattern(`(?m)(?:${patterns.document_part}){1,1000}`);
const LITERAL = rule("literal");

/** @param {string} raw */
const decode = (raw) => (raw.includes("\\") ? unescaped(raw).text : raw);

/** @param {string} text */
const opensAsDocument = (text) => Boolean(OPENING.match(text));

/** True if the whole text is JSON, JSON lines or server-sent events. @param {string} text */
function isDocument(text) {
  let at = opensAsDocument(text) ? 0 : -1;
  while (at >= 0 && at < text.length) at = PARTS.match(text, at)?.end ?? -1;
  return at >= 0;
}

/** @param {string} document @returns {Generator<Literal>} */
function* literals(document) {
  let [field, separator, previousEnd] = ["", "", 0];
  for (const token of LITERAL.all(document, 0, "g")) {
    const [raw, start] = [token.group(1), token.start + 1];
    if (raw === undefined) yield { start: token.start, raw: token.text, field: "", escaped: false };
    else if (token.group(2)) {
      yield { start, raw, field: "", escaped: true, isKey: true };
      [field, separator] = [decode(raw), ""];
    } else {
      const gap = document.slice(previousEnd, token.start).replace(/[\t-\r ]+/g, "");
      if (gap === "[" && !separator) separator = ",";
      else if (gap !== separator) field = "";
      yield { start, raw, field, escaped: true };
    }
    previousEnd = token.end;
  }
}

/**
 * Converts the findings' offsets from the decoded literal to the document that holds it.
 * @param {{start: number, raw: string}} literal @param {Finding[]} findings
 */
function inDocument(literal, findings) {
  if (!findings.length) return findings;
  /** @type {number[]} */
  const positions = [];
  const surplus = [0];
  for (const found of literal.raw.matchAll(ESCAPES)) {
    const before = surplus[positions.length];
    positions.push(found.index - before);
    surplus.push(before + found[0].length - 1);
  }
  const moved = (/** @type {number} */ offset) =>
    literal.start + offset + surplus[countUpTo(positions, offset - 1)];
  return findings.map((found) => ({ ...found, start: moved(found.start), end: moved(found.end) }));
}

module.exports = { decode, inDocument, isDocument, opensAsDocument, literals };
