"use strict";
// Tells what a SQL statement does from its words.

const FIRST_WORD = /^(?:\s|\(|--[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*(\w+)/;
const READING_VERBS = new Set(["SELECT", "WITH", "VALUES", "TABLE", "SHOW", "DESCRIBE", "EXPLAIN", "FETCH"]);
const WRITING_WORD = /\b(?:insert|(?<!for )update|delete|merge|into)\b/i;

/** Returns the statement's first word in capitals, or "". @param {string} statement */
function operationOf(statement) {
  return FIRST_WORD.exec(statement)?.[1].toUpperCase() ?? "";
}

/** @param {string} statement */
function writesData(statement) {
  return !READING_VERBS.has(operationOf(statement)) || WRITING_WORD.test(statement);
}

module.exports = { operationOf, writesData };
