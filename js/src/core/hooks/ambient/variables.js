"use strict";
// Hooks `process.env`, to record the variables that the user's code reads, and SDKs' settings and keys.

const { UNUSED } = require("../../redact/findings.js");
const { isSecretName } = require("../../redact/names.js");
const { MISSING, contained, current } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");
const { heldBy, recordedNames, remember, visibleTo } = require("./held_variables.js");
const { sourceNames } = require("./variable_mentions.js");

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
/** The names that a replay has listed from the recording. @type {Set<string>} */
const servedNames = new Set();
/**
 * The latest listing, until the program next awaits. The first read of each name by the same file is part of a
 * copy or a walk, and so are reads that repeat it at once.
 * @type {{file: string | null | undefined, unread: Set<string>, last: string} | undefined}
 */
let walk;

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
 * Returns the value that the agent should see, and records it if needed.
 * @param {Function} hook The proxy trap that was called. @param {string | symbol} name
 * @param {boolean} [isListing] The caller may only be checking that the variable exists.
 * @returns {any}
 */
function lookUp(hook, name, isListing = false) {
  const scope = current();
  const actual = Reflect.get(realEnv, name);
  if (!scope || !isRecordable(name)) return actual;
  const { session } = scope;
  if (!assigned.has(name) && session.state.variables.has(name)) {
    const recorded = recall(scope, "variable", name);
    return recorded === MISSING ? actual : (recorded ?? undefined);
  }
  if (assigned.has(name) && session.live && !visibleTo(session).length) return actual;
  const found = contained(session, "recording a variable", () => {
    const [reader] = callers.readers(hook);
    if (reader && callers.originOf(reader).kind === "node") return { value: actual };
    const isListed = walk?.file === reader?.getFileName() && (walk?.unread.has(name) || walk?.last === name);
    if (walk) walk.last = isListed ? name : "";
    if (isListed && !isListing) walk?.unread.delete(name);
    const isRecorded = !assigned.has(name) && (callers.isUser(reader) || isSdkVariable(name));
    const recorded = assigned.has(name)
      ? MISSING
      : recall(scope, isRecorded ? "variable" : "library variable", name);
    // Of a variable that was only listed, the recording has only the name.
    const today = actual ?? (servedNames.has(name) && !assigned.has(name) ? "" : undefined);
    const value = recorded === MISSING ? today : (recorded ?? undefined);
    if (isListed) {
      if (isRecorded && !isListing && value !== undefined) heldBy(session).addValue(name, value);
      return { value };
    }
    if (value === UNUSED && !session.live) return {}; // A recorded `.env` file has set it.
    if (isRecorded) remember(scope, name, value);
    // Before it sets a variable from a file, dotenv checks whether there is one.
    if (value !== undefined && !isListing && (isRecorded || assigned.has(name)))
      for (const held of visibleTo(session)) held.use(name);
    return { value };
  });
  return found ? found.value : actual;
}

/**
 * Notes the start of a copy or a walk. In a replay, returns the recorded names, and then those of today that
 * the recording cannot have depended on.
 * @param {Scope} scope @param {string[]} actual @param {NodeJS.CallSite | undefined} reader
 */
function listNames(scope, actual, reader) {
  let listed = actual;
  if (reader && callers.isUser(reader)) {
    const held = heldBy(scope.session);
    sourceNames.addFile(callers.originOf(reader).file);
    const { names, isWhole } = recordedNames((kind, key) => recall(scope, kind, key));
    if (names) {
      const others = actual.filter(
        (name) => assigned.has(name) || !isRecordable(name) || !(isWhole || sourceNames.has(name)),
      );
      for (const name of names) servedNames.add(name);
      listed = [...new Set([...names.filter((name) => !assigned.has(name)), ...others])];
    }
    held.addNames(listed.filter((name) => isRecordable(name) && !assigned.has(name)));
  }
  if (!walk) queueMicrotask(endWalk);
  walk = { file: reader?.getFileName(), unread: new Set(listed), last: "" };
  return listed;
}

function endWalk() {
  walk = undefined;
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
    if (!scope) return actual;
    const [reader] = callers.readers(traps.ownKeys);
    return (
      contained(scope.session, "listing the variables", () => listNames(scope, actual, reader)) ?? actual
    );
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

module.exports = { cloneable, install, isRecordable, isSdkVariable };
