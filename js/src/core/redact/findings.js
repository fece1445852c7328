"use strict";
// The location of a secret in a text, and the placeholder that replaces it.

const { hasSpace } = require("./strings.js");

/**
 * @typedef {object} Finding
 * @property {number} start
 * @property {number} end
 * @property {string} secret The decoded value. Empty for the rest of a secret that began in an earlier
 *   event.
 * @property {string} rule
 * @property {boolean} contextual Only its context shows that it is secret, so it must be remembered.
 */

const PLACEHOLDERS = /__REDACTED_(?:TEXT_)?[0-9]{1,18}__|9090909(?<![0-9]{8})[0-9]{7}(?![0-9])/g;
/** Takes the place of every value in a `.env` file that the agent did not use. */
const UNUSED = "__REDACTED_0__";
/** The rules whose secrets the vault treats in a way of their own. */
const [PAIR, NUMBER, TYPED] = ["secret-named pair", "secret-named number", "typed at a prompt"];

/** Returns the spelling of a placeholder that is a valid number. @param {string} name */
const asDigits = (name) =>
  name.replace(/^__REDACTED_(?:TEXT_)?([0-9]+)__$/, (_, number) => `9090909${number.padStart(7, "0")}`);

/** @param {number} number @param {string} secret */
const placeholder = (number, secret) => `__REDACTED_${hasSpace(secret) ? "TEXT_" : ""}${number}__`;

/** @param {string} text */
const hasPlaceholder = (text) => text.search(PLACEHOLDERS) >= 0;

/**
 * @param {number} start @param {string} written The secret as the text spells it. @param {string} rule
 * @returns {Finding}
 */
function finding(start, written, rule, contextual = false, secret = written) {
  return { start, end: start + written.length, secret, rule, contextual };
}

/** @param {Finding[]} findings @param {number} offset @returns {Finding[]} */
const shifted = (findings, offset) =>
  findings.map((found) => ({ ...found, start: found.start + offset, end: found.end + offset }));

/**
 * Sorts the findings and merges those that overlap. Of two with the same range, the earlier is kept.
 * @param {Finding[]} findings @param {string} text
 */
function mergeOverlaps(findings, text) {
  /** @type {Finding[]} */
  const settled = [];
  for (const found of findings.sort((a, b) => a.start - b.start || b.end - a.end)) {
    const last = settled.at(-1);
    if (!last || found.start >= last.end) settled.push(found);
    else if (found.end > last.end) {
      const secret = last.secret + text.slice(last.end, found.end);
      settled[settled.length - 1] = { ...last, end: found.end, secret, contextual: false };
    }
  }
  return settled;
}

module.exports = {
  NUMBER,
  PAIR,
  PLACEHOLDERS,
  TYPED,
  UNUSED,
  asDigits,
  finding,
  hasPlaceholder,
  placeholder,
  mergeOverlaps,
  shifted,
};
