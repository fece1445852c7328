"use strict";
// `capture()`, which records each call of a function as one run.

const { types } = require("node:util");
const { hideOurFrames } = require("../core/errors.js");
const { withoutHooks, contained, current, processSession, within } = require("../core/session.js");
const { NotRebuildableError, decode, encode } = require("../core/values.js");
const { hostSession } = require("./standalone.js");
const { labelsOf } = require("./marks.js");

/** @typedef {import("../core/session.js").Session} Session */
/** @typedef {import("../index.js").CaptureOptions} Options */

/** @param {any[]} given `fn, options?` or `name, fn, options?` */
function capture(...given) {
  const [givenName, fn, options = {}] = typeof given[0] === "string" ? given : [undefined, ...given];
  if (typeof fn !== "function") {
    throw new TypeError("capture() takes a function: const handle = capture(async (job) => { ... })");
  }
  if (types.isGeneratorFunction(fn)) {
    throw new TypeError("capture() cannot wrap a generator. Wrap the function that consumes it.");
  }
  const name = givenName || fn.name || "agent";

  /** @this {unknown} @param {any[]} args */
  function captured(...args) {
    const run = begin(name, args, options);
    if (!run) return fn.apply(this, args);
    return within({ session: run.session }, () => callAndEnd(run.session, () => fn.apply(this, run.args)));
  }
  Object.defineProperties(captured, { name: { value: fn.name }, length: { value: fn.length } });
  // Register it with a replay, which calls it directly if the program never reaches the recorded call.
  Reflect.get(processSession() ?? {}, "offer")?.call(processSession(), name, captured);
  return captured;
}

/**
 * Starts a run, and returns its session and arguments. Null if the call is not a run of its own.
 * @param {string} name @param {any[]} args @param {Options} options
 */
function begin(name, args, options) {
  const host = hostSession();
  if (!host) return null;
  const scope = current();
  return contained(host, "starting a run", () => {
    require("../core/hooks/ambient/mocks.js").hookRestored();
    const labels = labelsOf(options);
    if (scope && (scope.session !== host || scope.tool)) {
      if (Object.keys(labels).length) scope.session.note(labels); // The call is part of the run around it.
      return null;
    }
    /** @type {import("../core/session.js").Entry & {isRecorded?: boolean}} */
    const entry = { kind: "function", name, data: { args: args.map(encodeArgument), kwargs: {} } };
    const session = host.enter(entry, labels, { failuresOnly: Boolean(options.failuresOnly) });
    return { session, args: entry.isRecorded ? rebuildArguments(entry.data.args, args) : args };
  });
}

/**
 * Calls the function, and ends the run when it returns or its promise settles.
 * @param {Session} session @param {() => any} call
 */
function callAndEnd(session, call) {
  /** @template T @param {T} value */
  const succeeded = (value) => {
    withoutHooks(() => {
      const returned = session.keepsSuccess && value !== undefined ? encodeArgument(value) : undefined;
      session.end(undefined, { returned });
    });
    return value;
  };
  /** @param {unknown} error */
  const failed = (error) =>
    withoutHooks(() => session.end(error === undefined ? "undefined" : hideOurFrames(error)));
  /** @param {unknown} error @returns {never} */
  const rethrow = (error) => {
    failed(error);
    throw error;
  };
  let result;
  try {
    result = call();
  } catch (error) {
    rethrow(error);
  }
  if (typeof result?.then !== "function") return succeeded(result);
  // Return a chained promise, so that an unhandled rejection stays unhandled. A subclass, such as an SDK's,
  // is returned as it is, because chaining would lose its methods.
  if (!types.isPromise(result) || result.constructor.name === "Promise") {
    return Promise.resolve(result).then(succeeded, rethrow);
  }
  result.then(succeeded, failed);
  return result;
}

/** @param {unknown} value */
function encodeArgument(value) {
  try {
    return encode(value);
  } catch {
    return { $: "opaque", class: "argument" };
  }
}

/**
 * Decodes the recorded arguments. A part that could not be recorded, such as a client, keeps its current
 * value.
 * @param {any} recorded @param {any} currentValue @returns {any}
 */
function rebuildArguments(recorded, currentValue) {
  if (Array.isArray(recorded)) return recorded.map((item, at) => rebuildArguments(item, currentValue?.[at]));
  if (typeof recorded === "object" && recorded !== null && !("$" in recorded)) {
    return Object.fromEntries(
      Object.entries(recorded).map(([key, item]) => [key, rebuildArguments(item, currentValue?.[key])]),
    );
  }
  try {
    return decode(recorded);
  } catch (error) {
    if (error instanceof NotRebuildableError) return currentValue;
    throw error;
  }
}

module.exports = { capture };
