"use strict";
// Hooks `process.env`, to record the variables that the user's code reads, and SDKs' settings and keys.

const { isSecretName } = require("../../redact/names.js");
const { MISSING, contained, current } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");

/** @typedef {import("../../session.js").Scope} Scope */

/** Variables that control the runtime or this package, and are never recorded or replayed. */
const NEVER_RECORDED = /^(PYTHON|LD_|DYLD_|AGENT_REPLAY_|NODE_(?!ENV$))/;
const SDK_SETTING = new RegExp(
  "^(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|GOOGLE_GENAI|GOOGLE_CLOUD|OLLAMA)_(?!.*(FILE|PATH|DIR|CONFIG))" +
    "|_(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\\w*|MODEL|REGION|API_VERSION)$",
);

const realEnv = process.env;
/** The variables that the program has set or deleted itself. @type {Set<string | symbol>} */
const assigned = new Set();
/**
 * Caches each replay's recorded values, because asking the helper is slow.
 * @type {WeakMap<object, Map<string, any>>}
 */
const recalled = new WeakMap();

/** True if the variable is recorded even when only a library reads it. @param {string} name */
function isSdkVariable(name) {
  return name === "NODE_ENV" || SDK_SETTING.test(name) || isSecretName(name);
}

/** @param {string | symbol} name @returns {name is string} */
function isRecordable(name) {
  return (
    typeof name === "string" && !NEVER_RECORDED.test(name) && !(name in Object.prototype) && name !== "toJSON"
  );
}

/** @param {Scope} scope @param {string} kind @param {string} name */
function recall(scope, kind, name) {
  if (scope.session.live) return MISSING;
  const known = recalled.get(scope.session) ?? new Map();
  recalled.set(scope.session, known);
  const key = `${kind} ${name}`;
  if (!known.has(key)) known.set(key, scope.session.recall(scope, kind, name));
  return known.get(key);
}

/**
 * Records a variable's value, the first time it is read.
 * @param {Scope} scope @param {string} name @param {any} value
 */
function remember({ session }, name, value, kind = "variable") {
  if (session.state.variables.has(name)) return;
  session.state.variables.add(name);
  session.remember({ session }, kind, name, value ?? null);
}

/**
 * Returns the value that the agent should see, and records it if needed.
 * @param {Function} hook The proxy trap that was called. @param {string | symbol} name
 * @param {boolean} [isListing] The caller may only be checking that the variable exists.
 * @returns {any}
 */
function lookUp(hook, name, isListing = false) {
  const scope = current();
  const actual = Reflect.get(realEnv, name);
  if (!scope || !isRecordable(name) || assigned.has(name)) return actual;
  const { session } = scope;
  if (session.state.variables.has(name)) {
    const recorded = recall(scope, "variable", name);
    return recorded === MISSING ? actual : (recorded ?? undefined);
  }
  const found = contained(session, "recording a variable", () => {
    const [reader] = callers.readers(hook);
    if (reader && callers.originOf(reader).kind === "node") return { value: actual };
    const isListed = isListing && session.state.variables.has("");
    const isRecorded = !isListed && (callers.isUser(reader) || isSdkVariable(name));
    const recorded = recall(scope, isRecorded ? "variable" : "library variable", name);
    const names = isListed ? recall(scope, "variable names", "") : MISSING;
    const fallback = names !== MISSING && names.includes(name) ? (actual ?? "") : actual;
    const value = recorded === MISSING ? fallback : (recorded ?? undefined);
    if (isRecorded) remember(scope, name, value);
    return { value };
  });
  return found ? found.value : actual;
}

/**
 * Records the list of variable names. In a replay, returns the recorded names and those that the program set.
 * @param {Scope} scope @param {string[]} actual
 */
function listNames(scope, actual) {
  const recorded = recall(scope, "variable names", "");
  remember(scope, "", recorded === MISSING ? actual.filter(isRecordable) : recorded, "variable names");
  if (recorded === MISSING) return actual;
  const own = actual.filter((name) => assigned.has(name) || !isRecordable(name));
  return [...new Set([...recorded.filter((/** @type {string} */ name) => !assigned.has(name)), ...own])];
}

/** @param {string | symbol} name @param {unknown} value */
function noteAssignment(name, value) {
  assigned.add(name);
  const session = current()?.session;
  // The value may be a key that was loaded from a .env file.
  if (typeof name === "string" && typeof value === "string") session?.learnHeader(name, value);
}

/**
 * @type {Required<Pick<ProxyHandler<NodeJS.ProcessEnv>, "get" | "has" | "ownKeys" | "getOwnPropertyDescriptor">> & ProxyHandler<NodeJS.ProcessEnv>}
 */
const traps = {
  get: (_, name) => lookUp(traps.get, name),
  has: (_, name) => lookUp(traps.has, name) !== undefined,
  getOwnPropertyDescriptor(_, name) {
    if (!isRecordable(name)) return Reflect.getOwnPropertyDescriptor(realEnv, name);
    const value = lookUp(traps.getOwnPropertyDescriptor, name, true);
    return value === undefined ? undefined : { value, writable: true, enumerable: true, configurable: true };
  },
  ownKeys() {
    const scope = current();
    const actual = Object.keys(realEnv);
    if (!scope || !callers.isUser(callers.readers(traps.ownKeys)[0])) return actual;
    return contained(scope.session, "listing the variables", () => listNames(scope, actual)) ?? actual;
  },
  set(_, name, value) {
    noteAssignment(name, value);
    return Reflect.set(realEnv, name, value);
  },
  defineProperty(_, name, descriptor) {
    noteAssignment(name, descriptor.value);
    return Reflect.defineProperty(realEnv, name, descriptor);
  },
  deleteProperty(_, name) {
    noteAssignment(name, undefined);
    return Reflect.deleteProperty(realEnv, name);
  },
};
const envProxy = new Proxy(realEnv, traps);

/**
 * Replaces `process.env` with a copy in a value that is about to be cloned, since a proxy cannot be.
 * @param {any} value @returns {any}
 */
function cloneable(value, depth = 3) {
  if (value === envProxy) return { ...envProxy };
  if (!depth || !value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  let result = value;
  for (const [name, { value: field }] of Object.entries(Object.getOwnPropertyDescriptors(value))) {
    const copy = cloneable(field, depth - 1);
    if (!Object.is(copy, field)) result = { ...result, [name]: copy };
  }
  return result;
}

function install() {
  if (process.env !== realEnv) return;
  process.env = envProxy;
  const { MessagePort, Worker } = require("node:worker_threads");
  /** @type {import("../patches.js").Wrapper} */
  const withCloneableArgument = (original, self, args) =>
    original.apply(
      self,
      args.map((arg, at) => (at ? arg : cloneable(arg))),
    );
  patch(globalThis, "structuredClone", withCloneableArgument);
  patch(MessagePort.prototype, "postMessage", withCloneableArgument);
  patch(Worker.prototype, "postMessage", withCloneableArgument);
}

module.exports = { cloneable, install, isRecordable, remember, isSdkVariable };
