"use strict";
// Records how the process ends. It patches instead of adding listeners, which would change what Node prints
// and its exit code.

const { setImmediate } = require("node:timers");
const { types } = require("node:util");
const { hideOurFrames } = require("../errors.js");
const { contained, processSession } = require("../session.js");
const { patch } = require("./patches.js");

/** The error to blame if the process now exits with a failure. @type {unknown} */
let lastError;
let isExiting = false;

/**
 * Blames this error if the process fails before the next turn of the event loop, or has set an exit code by
 * then.
 * @param {unknown} error
 */
function blame(error) {
  lastError = error;
  setImmediate(() => {
    if (lastError === error && !process.exitCode) lastError = undefined;
  }).unref();
}

function install() {
  // `main().catch((error) => { console.error(error); process.exit(1); })` is how most scripts fail.
  patch(console, "error", (real, self, args) => {
    const session = processSession();
    if (session) {
      contained(session, "looking at a logged error", () => {
        const error = args.find(types.isNativeError);
        if (error) blame(hideOurFrames(error));
      });
    }
    return real.apply(self, args);
  });
  // Wrap `emit` to run after the agent's own exit listeners, which may still print, read and set the exit
  // code.
  patch(process, "emit", (emit, self, args) => {
    if (args[0] === "uncaughtExceptionMonitor") {
      blame(hideOurFrames(args[1]) ?? null);
      if (isExiting) end(1); // An exit listener threw it.
    }
    if (args[0] !== "exit") return emit.apply(self, args);
    isExiting = true;
    let isOver = lastError !== undefined;
    try {
      const result = emit.apply(self, args);
      isOver = true;
      return result;
    } finally {
      if (isOver) end(args[1]);
    }
  });
  // An exit listener that calls process.exit never returns.
  patch(process, "reallyExit", (exit, self, args) => {
    end(args[0]);
    return exit.apply(self, args);
  });
}

/** @param {unknown} code */
function end(code) {
  const session = processSession();
  if (!session || session.ended) return;
  const exitCode = Number(process.exitCode ?? code ?? 0) & 0xff;
  contained(session, "ending the recording", () =>
    session.end(exitCode ? lastError : undefined, { exitCode }),
  );
}

module.exports = { install };
