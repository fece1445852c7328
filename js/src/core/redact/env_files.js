"use strict";
// Takes the unused values out of a `.env` file.

const { basename } = require("node:path");
const { editedBody } = require("./bodies.js");
const { UNUSED } = require("./findings.js");
const { rule } = require("./patterns.js");

/**
 * One assignment, the range of its value with any quotes, and the value without them.
 * @typedef {{name: string, start: number, end: number, value: string, isComment: boolean}} Entry
 */

const LINE = rule("env_line");

/** @param {string} file */
const isEnvFile = (file) => /^\.env|\.env$/.test(basename(file));

/**
 * Returns the assignments that have a value, with those that are commented out.
 * @param {Buffer} content @returns {Entry[]}
 */
function entries(content) {
  return [...LINE.all(content.toString("latin1"))].flatMap((line) => {
    const [start, end] = [line.startOf(3), line.end];
    const value = content.toString("utf8", start, end).replace(/^(["'`])(.*)\1$/s, "$2");
    return value ? [{ name: line.group(2) ?? "", start, end, value, isComment: Boolean(line.group(1)) }] : [];
  });
}

/** Returns the file with a placeholder for each of these values. @param {Buffer} content @param {Entry[]} unused */
const without = (content, unused) =>
  editedBody(
    content,
    unused.map(({ start, end }) => [start, end, Buffer.from(UNUSED)]),
  );

module.exports = { entries, isEnvFile, without };
