"use strict";
// Finds secrets by their format alone, such as API keys with a known prefix.

const { finding } = require("./findings.js");
const { Pattern, rule } = require("./patterns.js");
const { shapes } = require("./rules.json");
const { basicPassword, unquote } = require("./spellings.js");

const STARTS = shapes.flatMap((shape) => {
  const pattern = new Pattern(shape.pattern);
  return shape.starts.map((start) => ({ start, pattern, name: shape.rule }));
});
const PREFIXES = STARTS.map(({ start }) => start.replaceAll(".", "\\."));
// Searching for `-` or `_` and looking behind it is quicker than searching for all the prefixes.
const MARKED = new RegExp(`[-_](?<=${PREFIXES.filter((start) => /[-_]$/.test(start)).join("|")})`);
const UNMARKED = new RegExp(PREFIXES.filter((start) => !/[-_]$/.test(start)).join("|"));
const URL_PASSWORD = rule("url_password");
// Matches inside a word or a run of base64, where any short prefix can appear by chance.
const MIDWORD = rule("midword");

/**
 * Returns the secrets with a known format. Each must start a word, or start at one of `breaks`, where another
 * secret ends.
 * @param {string} text @param {Set<number>} [breaks]
 */
function findShapes(text, breaks) {
  const findings = [];
  for (const { start, pattern, name } of MARKED.test(text) || UNMARKED.test(text) ? STARTS : []) {
    for (let at = text.indexOf(start); at >= 0; at = text.indexOf(start, at + 1)) {
      const midword = name !== "private key" && !breaks?.has(at) && MIDWORD.match(text, at);
      const found = midword ? null : pattern.matchWithOffsets(text, at);
      if (found) {
        const group = found.lastGroup();
        const written = found.group(group) ?? "";
        // Only decoding tells Basic credentials from the next word of a sentence.
        if (name !== "Basic credentials" || basicPassword(written))
          findings.push(finding(found.startOf(group), written, name, group > 0));
        at = found.end - 1;
      }
    }
  }
  for (const found of text.includes("@") ? URL_PASSWORD.all(text) : []) {
    const written = found.group(1) ?? "";
    findings.push(finding(found.startOf(1), written, "URL password", true, unquote(written)));
  }
  return findings;
}

module.exports = { findShapes };
