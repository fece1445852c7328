"use strict";
// Hooks child processes. A recording starts the real process, and a replay uses a stand-in.

const processes = require("node:child_process");
const { hideOurFrames } = require("../../errors.js");
const { WRAP_IN_TOOL, withoutHooks, contained, current } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");

const HANDOVER = "AGENT_REPLAY_SESSION";

/**
 * Returns the current scope. Null for a compiler's own process, or for arguments that Node will reject.
 * @param {unknown} file
 */
function scopeFor(file) {
  const scope = current();
  return scope && typeof file === "string" && file && !callers.isCompiling() ? scope : null;
}

/**
 * Handles spawn, exec, execFile and fork, which all call ChildProcess.prototype.spawn with normalised
 * options.
 * @param {import("../../session.js").Scope} scope
 * @param {Function} real
 * @param {any} child
 * @param {any} options
 */
function spawn(scope, real, child, options) {
  const { file, args = [], shell, cwd } = options;
  const stdio = Array.isArray(options.stdio) ? options.stdio : Array(3).fill(options.stdio ?? "pipe");
  const words = shell ? [args.at(-1)] : [file, ...args.slice(1)];
  const call = require("./effect.js").begin(
    scope,
    words,
    { shell, cwd },
    stdio[1] === "inherit" || stdio[1] === 1,
  );
  const hasExtraChannels = stdio.some(
    (/** @type {any} */ each, /** @type {number} */ at) => each === "ipc" || (at > 2 && each === "pipe"),
  );
  if (hasExtraChannels && !scope.tool) {
    if (call.answer) scope.session.refuse(`exchange messages with ${words.join(" ")}`, WRAP_IN_TOOL);
    scope.session.gap(
      `Messages to and from a forked process were not recorded, so a replay stops there. ${WRAP_IN_TOOL}`,
    );
  }
  let result = 0;
  if (call.answer) {
    Object.assign(child, { spawnfile: file, spawnargs: args });
    require("./stand_in.js").standIn(child, call.answer, stdio);
  } else {
    const handover = call.childEnvironment()[HANDOVER];
    /** @param {string} pair */
    const joined = (pair) =>
      handover !== undefined && pair.startsWith(`${HANDOVER}=`) ? `${HANDOVER}=${handover}` : pair;
    try {
      result = call.perform(() => real.call(child, { ...options, envPairs: options.envPairs?.map(joined) }));
    } catch (error) {
      call.finish(null, { error: hideOurFrames(error) });
      throw error;
    }
  }
  contained(scope.session, "following a process", () => require("./watch.js").follow(scope, call, child));
  return result;
}

function install() {
  patch(processes.ChildProcess.prototype, "spawn", (real, child, args) => {
    const scope = scopeFor(args[0]?.file);
    return scope ? spawn(scope, real, child, args[0]) : withoutHooks(() => real.apply(child, args));
  });
  for (const name of ["spawnSync", "execFileSync", "execSync"]) {
    patch(processes, name, (real, self, args) => {
      const scope = scopeFor(args[0]);
      return scope
        ? require("./spawn_sync.js").runBlocking(scope, name, real.bind(self), args)
        : real.apply(self, args);
    });
  }
}

module.exports = { install };
