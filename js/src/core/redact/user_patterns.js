"use strict";
// The redaction that the user configures: their own patterns, and kinds of personal data.

const { finding } = require("./findings.js");
const { Pattern } = require("./patterns.js");
const { personal } = require("./rules.json");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {(text: string, ranges: [number, number][]) => Finding[]} Search
 */

/**
 * Checksums that rule out false matches: Luhn for cards, and mod 97 for IBANs.
 * @type {Record<string, (text: string) => boolean>}
 */
const CHECKS = {
  card(text) {
    const digits = [...text.replace(/\D/g, "")].reverse().map(Number);
    const doubled = digits.map((digit, index) => (index % 2 ? 2 * digit - (digit > 4 ? 9 : 0) : digit));
    return doubled.reduce((sum, digit) => sum + digit) % 10 === 0;
  },
  iban(text) {
    const plain = text.replaceAll(" ", "");
    const digits = [...plain.slice(4), ...plain.slice(0, 4)].map((each) => Number.parseInt(each, 36));
    return plain.length >= 15 && BigInt(digits.join("")) % 97n === 1n;
  },
};

/**
 * Returns the patterns for the `redact_personal` setting, which is "all" or names of kinds.
 * @param {string | string[]} setting
 */
function personalPatterns(setting) {
  const names =
    String(setting)
      .toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  if (names.some((name) => name !== "all" && !Object.hasOwn(personal, name))) {
    throw new RangeError(`redact_personal must be all, or some of ${Object.keys(personal).join(", ")}`);
  }
  const chosen = Object.entries(personal).filter(([name]) =>
    names.some((each) => each === name || each === "all"),
  );
  return chosen.map(([, kind]) => kind.pattern);
}

/**
 * Compiles a configured pattern. Throws if it is unusable, because the recording would then keep what it
 * should remove.
 * @param {string} source @returns {Search}
 */
function searchFor(source) {
  const pattern = new Pattern(source, false);
  const [name, kind] = Object.entries(personal).find(([, each]) => each.pattern === source) ?? [
    "",
    undefined,
  ];
  try {
    if (!kind) pattern.search("");
  } catch (error) {
    const reason = String(/** @type {Error} */ (error).message.split(": ").at(-1));
    throw new SyntaxError(`a pattern of the redact setting cannot be used in Node (${reason}). Rewrite it.`);
  }
  /** @param {import("./patterns.js").Match} found */
  const read = (found) => {
    if (kind)
      return (CHECKS[name]?.(found.text) ?? true) ? [finding(found.start, found.text, kind.rule)] : [];
    const group = found.group(1) === undefined ? 0 : 1;
    const secret = found.group(group);
    return secret ? [finding(found.startOf(group), secret, "your pattern", group > 0)] : [];
  };
  return (text, ranges) =>
    text.includes(kind?.needs ?? "")
      ? ranges.flatMap(([start, end]) => [...pattern.all(text.slice(0, end), start)].flatMap(read))
      : [];
}

module.exports = { personalPatterns, searchFor };
