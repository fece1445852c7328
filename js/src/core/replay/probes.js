"use strict";
// Reports to `verify` whether the line of a recorded failure runs, and every error that is thrown, even if it
// is caught.

const { realpathSync } = require("node:fs");
const { pathToFileURL } = require("node:url");
const { describeError } = require("../errors.js");
const { withoutHooks } = require("../session.js");

const MAX_ERRORS = 5000;

/**
 * Watches through the debugger. Without the inspector this throws, and the replay has no verdict.
 * @param {import("./channel.js").Channel} channel @param {{file: string, line: number}} failure
 */
function watchFailure(channel, { file, line }) {
  const session = new (require("node:inspector").Session)();
  /** @type {unknown} */
  let caught;
  let count = 0;
  let isAsWritten = false;
  Object.defineProperty(globalThis, Symbol.for("otel-agent-replay.caught"), {
    value: (/** @type {unknown} */ value) => {
      caught = value;
    },
  });
  session.connect();
  session.on("Debugger.paused", ({ params }) => {
    const data = /** @type {any} */ (params.data);
    for (const breakpointId of params.hitBreakpoints ?? []) {
      channel.tell("reached", {});
      session.post("Debugger.removeBreakpoint", { breakpointId });
    }
    if (!data || !/exception|promiseRejection/.test(params.reason)) return;
    caught = data.value;
    if (data.objectId) {
      const functionDeclaration =
        'function () { globalThis[Symbol.for("otel-agent-replay.caught")]?.(this) }';
      session.post("Runtime.callFunctionOn", { objectId: data.objectId, functionDeclaration });
    }
    channel.tell("raised", { ...withoutHooks(() => describeError(caught)) });
    if (++count === MAX_ERRORS) session.post("Debugger.setPauseOnExceptions", { state: "none" });
  });
  const url = line && urlOf(file);
  session.on("Debugger.scriptParsed", ({ params }) => {
    // A compiler such as tsx moves the lines, and leaves a source map.
    if (url && params.url === url && !params.sourceMapURL) isAsWritten = true;
  });
  session.on("Debugger.breakpointResolved", ({ params }) => {
    if (isAsWritten && params.location.lineNumber === line - 1) channel.tell("watching", {});
  });
  session.post("Debugger.enable");
  session.post("Debugger.setPauseOnExceptions", { state: "all" });
  if (url) session.post("Debugger.setBreakpointByUrl", { url, lineNumber: line - 1 });
}

/** Returns the name that V8 has for a plain JavaScript file, or "". @param {string} file */
function urlOf(file) {
  try {
    return /\.[cm]?js$/.test(file) ? pathToFileURL(realpathSync(file)).href : "";
  } catch {
    return "";
  }
}

module.exports = { watchFailure };
