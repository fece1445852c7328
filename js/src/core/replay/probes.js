"use strict";
// Reports to `verify` the watched statements that run, and every error that is thrown, even if it is caught.

const { withoutHooks } = require("../session.js");

const MAX_ERRORS = 5000;

/**
 * Defines the global function that the probes in the source call.
 * @param {import("./channel.js").Channel} channel @param {boolean} watchesErrors
 */
function installProbes(channel, watchesErrors) {
  /**
   * For each probe, the number of effects that had started when it last reported.
   * @type {Map<number, number>}
   */
  const reported = new Map();
  /** @type {number | null} */
  let last = null;
  /** @param {number} number */
  const probe = (number) => {
    last = number;
    if (reported.get(number) === channel.steps) return;
    reported.set(number, channel.steps);
    channel.tell("reached", { number });
  };
  Object.defineProperty(globalThis, "__agentReplay", { value: probe });
  if (watchesErrors) watchErrors(channel, () => last);
}

/**
 * Reports each exception through the debugger. Without the inspector this throws, and the replay has no
 * verdict.
 * @param {import("./channel.js").Channel} channel @param {() => number | null} last
 */
function watchErrors(channel, last) {
  const session = new (require("node:inspector").Session)();
  const { describeError } = require("../values.js");
  /** @type {unknown} */
  let caught;
  let count = 0;
  Object.defineProperty(globalThis, Symbol.for("otel-agent-replay.caught"), {
    value: (/** @type {unknown} */ value) => {
      caught = value;
    },
  });
  session.connect();
  session.on("Debugger.paused", ({ params }) => {
    const data = /** @type {any} */ (params.data);
    if (!data || !/exception|promiseRejection/.test(params.reason)) return;
    caught = data.value;
    if (data.objectId) {
      const functionDeclaration =
        'function () { globalThis[Symbol.for("otel-agent-replay.caught")]?.(this) }';
      session.post("Runtime.callFunctionOn", { objectId: data.objectId, functionDeclaration });
    }
    channel.tell("raised", { ...withoutHooks(() => describeError(caught)), last: last() });
    if (++count === MAX_ERRORS) {
      channel.tell("stopped_watching", {});
      session.post("Debugger.setPauseOnExceptions", { state: "none" });
    }
  });
  session.post("Debugger.enable");
  session.post("Debugger.setPauseOnExceptions", { state: "all" });
}

/** Makes probes do nothing. A worker thread's statements are not reported, so `verify` cannot check them. */
function ignoreProbes() {
  Object.defineProperty(globalThis, "__agentReplay", { value: () => {} });
}

module.exports = { ignoreProbes, installProbes };
