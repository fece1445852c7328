"use strict";
// Records what a run and its tools print, so that a replay prints the same without running the tools.

const { PRINTED_CHARACTERS } = require("../config/limits.js");
const { current } = require("../session.js");
const { onFirstUse, patch } = require("./patches.js");

const MAX_WRITES = 100_000;

/** @param {unknown} data */
function recordOutput(data) {
  const scope = current();
  if (!scope || !(typeof data === "string" || data instanceof Uint8Array)) return;
  const text = typeof data === "string" ? data : Buffer.from(data).toString();
  for (let tool = scope.tool; tool; tool = tool.outer) {
    if (tool.printed.length < MAX_WRITES) tool.printed.push(text);
  }
  const { state } = scope.session;
  state.printed += text;
  // Keep more than the limit, so that the session can cut at a line break and never splits a secret.
  if (state.printed.length > 4 * PRINTED_CHARACTERS)
    state.printed = state.printed.slice(-2 * PRINTED_CHARACTERS);
}

function install() {
  onFirstUse(process, "stdout", (stream) => {
    patch(stream, "write", (write, self, args) => {
      recordOutput(args[0]);
      return write.apply(self, args);
    });
    return stream;
  });
}

module.exports = { install };
