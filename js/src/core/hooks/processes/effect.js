"use strict";
// Builds the effect and the outcome of a child process, for both the sync and the async functions.

const { constants } = require("node:os");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { BODY_BYTES, MIB } = require("../../config/limits.js");
const { Call, contained } = require("../../session.js");
const callers = require("../callers.js");

const STREAMS = ["stdin", "stdout", "stderr"];

/**
 * Starts the effect for a child process.
 * @param {import("../../session.js").Scope} scope @param {unknown[]} words
 * @param {{shell?: unknown, cwd?: unknown}} options
 * @param {boolean} prints The child writes straight to the agent's stdout.
 */
function begin(scope, words, { shell, cwd }, prints) {
  const { session } = scope;
  const call = contained(session, "describing a process", () => {
    const command = words.map((word) => (word === process.execPath ? "node" : String(word)));
    const folder = cwd instanceof URL ? fileURLToPath(cwd) : cwd;
    const request = {
      command,
      ...(shell ? { shell: true } : null),
      ...(folder ? { cwd: callers.relative(String(folder), session.root) } : null),
    };
    // The child may write to any file, so no file has a single known writer any more.
    for (const file of session.state.written.keys()) session.state.written.set(file, "a process");
    const name = path.basename(command[0].trim().split(/\s/)[0]);
    const details = { python: false, prints };
    return session.begin(scope, {
      kind: "process",
      name,
      request,
      site: callers.site(session.root),
      details,
    });
  });
  return call ?? new Call();
}

/**
 * Combines an exit code and a signal into one number, which is negative for a signal.
 * @param {number | null} code @param {string | null} signal
 */
function exitCodeOf(code, signal) {
  return signal ? -Reflect.get(constants.signals, signal) : code;
}

/**
 * @param {number | null | undefined} exitCode
 * @returns {[number | null, string | null]} The code and the signal.
 */
function codeAndSignal(exitCode = null) {
  if (exitCode === null || exitCode >= 0) return [exitCode, null];
  return [null, Object.entries(constants.signals).find(([, number]) => number === -exitCode)?.[0] ?? null];
}

/**
 * Ends the effect. If a pipe carried too much, only the exit code is recorded, with a gap.
 * @param {import("../../session.js").Scope} scope @param {Call} call @param {Record<string, any>} value
 * @param {import("../../session.js").Ending} [ending]
 */
function finish(scope, call, value, ending = {}) {
  const code = value.exit_code;
  const failure =
    code > 0 ? ["ExitCode", `exit code ${code}`] : ["Signal", `killed by ${codeAndSignal(code)[1]}`];
  const attributes = {
    "process.exit.code": code,
    ...(code && { "error.type": failure[0], "error.message": failure[1] }),
  };
  if (STREAMS.every((name) => !(value[name]?.length > BODY_BYTES)))
    return call.finish(value, { ...ending, attributes });
  scope.session.gap(
    `More than ${BODY_BYTES / MIB} MiB went through a pipe of a child process, which was not recorded. ` +
      "Start it inside a tool() function that returns only what the agent needs.",
    { blocksReplay: !scope.tool },
  );
  call.finish({ exit_code: code }, { end: "lost", attributes });
}

module.exports = { STREAMS, begin, codeAndSignal, exitCodeOf, finish };
