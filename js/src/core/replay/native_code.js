"use strict";
// Where the kernel does not hold native code, asks the user before the agent loads an addon.
// otel_agent_replay/replay/native_code.py describes the files in the scratch folder.

const { closeSync, existsSync, openSync, readFileSync, readSync, writeSync } = require("node:fs");
const { join } = require("node:path");
const { stop } = require("./channel.js");
const { replace } = require("./guard.js");

// The addons of these packages only compute.
const HARMLESS = /[\\/]node_modules[\\/](bcrypt|bufferutil|fsevents|utf-8-validate|@?msgpackr-extract)[\\/]/;

/** @param {string} scratch */
function guardAddons(scratch) {
  if (existsSync(join(scratch, "held"))) return;
  replace(process, "dlopen", function (args, original) {
    if (!HARMLESS.test(String(args[1])) && !existsSync(join(scratch, "agreed"))) {
      const warning =
        `The agent uses native code (${args[1]}), which could change files or use the network for real, ` +
        `since ${readFileSync(join(scratch, "reason"), "utf8")}.`;
      if (!agrees(scratch, `${warning}\nGo on all the same? [y/N] `)) {
        stop(scratch, `${warning} The replay was stopped.\nIf that can do no harm here, add --unconfined.`);
      }
      closeSync(openSync(join(scratch, "agreed"), "w"));
    }
    return original.apply(this, args);
  });
}

/** Asks at the terminal. Without one, the answer is no. @param {string} scratch @param {string} question */
function agrees(scratch, question) {
  try {
    const terminal = openSync(readFileSync(join(scratch, "terminal"), "utf8"), "r+");
    const answer = Buffer.alloc(1024);
    writeSync(terminal, question);
    const length = readSync(terminal, answer);
    closeSync(terminal);
    return /^y(es)?$/i.test(answer.toString("utf8", 0, length).trim());
  } catch {
    return false;
  }
}

module.exports = { guardAddons };
