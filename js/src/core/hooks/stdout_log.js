"use strict";
// Records what a run and its tools print, so that a replay prints the same without running the tools, and can
// be held to it.

const { BODY_BYTES, PRINTED_CHARACTERS } = require("../config/limits.js");
const { contained, current, withoutHooks } = require("../session.js");
const { callingPackage } = require("./callers.js");
const { onFirstUse, patch } = require("./patches.js");

/**
 * Text that a tool printed, and whether it is a log record or a prompt, which a replay is not held to.
 * @typedef {[text: string, isAside: boolean]} PrintedPart
 */

/** An estimate of the memory that a write takes, besides its text. */
const WRITE_BYTES = 64;
/** A stack is slow to capture, so only text with a time or a level is looked into. */
const MAY_BE_LOGGED = /\d\d:\d\d|"time"|\b(?:trace|debug|info|warn|warning|error|get|post)\b/i;
const LOGGER =
  /^(?:winston|pino|bunyan|log4js|loglevel|tslog|consola|signale|roarr|morgan|debug)(?:-|$)|^@(?:opentelemetry|logtape)\/|logger/;

let isRepeatingALog = false;
/** The process's stdout, once something has used it. @type {NodeJS.WriteStream | undefined} */
let watched;

/** @param {{printedSize: number}} tool */
const hasPrintedTooMuch = (tool) => tool.printedSize > BODY_BYTES;

/** @param {unknown} data */
function recordOutput(data) {
  const scope = current();
  if (!scope || !(typeof data === "string" || data instanceof Uint8Array) || !data.length) return;
  const text = typeof data === "string" ? data : Buffer.from(data).toString();
  const isAside = isRepeatingALog || (MAY_BE_LOGGED.test(text) && LOGGER.test(callingPackage()));
  for (let tool = scope.tool; tool; tool = tool.outer) {
    tool.printedSize += text.length + WRITE_BYTES;
    if (hasPrintedTooMuch(tool)) tool.printed.length = 0;
    else tool.printed.push([text, isAside]);
  }
  const { session } = scope;
  const { state } = session;
  state.printed += text;
  // Keep more than the limit, so that the session can cut at a line break and never splits a secret.
  if (state.printed.length > 4 * PRINTED_CHARACTERS)
    state.printed = state.printed.slice(-2 * PRINTED_CHARACTERS);
  if (!isAside && state.output.add(text))
    contained(session, "logging stdout", () => withoutHooks(() => state.output.shrink(session.masks())));
}

/** Returns the members of a tool's outcome that hold what it printed. @param {PrintedPart[]} writes */
function printedMembers(writes) {
  /** @type {PrintedPart[]} */
  const parts = [];
  for (const [text, isAside] of writes) {
    const last = parts.at(-1);
    if (last?.[1] === isAside) last[0] += text;
    else if (text) parts.push([text, isAside]);
  }
  const printed = parts.map(([text]) => text).join("");
  return parts.some(([, isAside]) => isAside) ? { printed, printed_parts: parts } : { printed };
}

/**
 * Prints what `printedMembers` returned, for a tool that is answered and not run.
 * @param {{printed?: string, printed_parts?: PrintedPart[]}} members
 */
function printAgain({ printed = "", printed_parts: parts = [[printed, false]] }) {
  try {
    for (const [text, isAside] of parts) {
      isRepeatingALog = isAside;
      if (text) process.stdout.write(text);
    }
  } finally {
    isRepeatingALog = false;
  }
}

/** Returns the value of `agent_replay.output` for a run that is ending. @param {import("../session.js").Session} session */
const finishOutput = (session) => withoutHooks(() => session.state.output.finish(session.masks(), watched));

function install() {
  onFirstUse(process, "stdout", (stream) => {
    watched = stream;
    patch(stream, "write", (write, self, args) => {
      recordOutput(args[0]);
      return write.apply(self, args);
    });
    return stream;
  });
}

module.exports = { finishOutput, hasPrintedTooMuch, install, printAgain, printedMembers };
