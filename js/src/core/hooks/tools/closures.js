"use strict";
// Reads the variables that a function has closed over. Only the inspector can see them.

const { isUserScript } = require("../../sources.js");

const KEY = "otel-agent-replay.inspected";
const HOLDER = `globalThis[Symbol.for("${KEY}")]`;
/** Values pass to and from the inspector through this object. @type {{value?: any}} */
const holder = Reflect.get(globalThis, Symbol.for(KEY)) ?? {};
Object.defineProperty(globalThis, Symbol.for(KEY), { value: holder });

/** @type {import("node:inspector").Session | null | undefined} Null if Node has no inspector, or forbids it. */
let inspector;
/** @type {WeakMap<Function, boolean | null>} */
const isUsers = new WeakMap();

/** A session in the same thread answers before `post` returns. @param {string} method @param {object} given */
function ask(method, given) {
  /** @type {any} */
  let reply;
  inspector?.post(method, given, (_, result) => {
    reply = result;
  });
  return reply;
}

/**
 * Calls `use` with one of a function's internal properties, or with undefined if it cannot be read.
 * @template T @param {Function} body @param {string} name @param {(property: any) => T} use
 */
function withInternal(body, name, use) {
  if (inspector === undefined) {
    try {
      inspector = new (require("node:inspector").Session)();
      inspector.connect();
    } catch {
      inspector = null;
    }
  }
  holder.value = body;
  try {
    const { objectId } =
      ask("Runtime.evaluate", { expression: `${HOLDER}.value`, objectGroup: KEY })?.result ?? {};
    const found = ask("Runtime.getProperties", { objectId, ownProperties: true })?.internalProperties;
    return use(found?.find((/** @type {any} */ each) => each.name === name)?.value);
  } finally {
    holder.value = undefined;
    ask("Runtime.releaseObjectGroup", { objectGroup: KEY });
  }
}

/** Says whether a function is defined in the user's code, or null if that is not known. @param {Function} body */
function isOwn(body) {
  if (!isUsers.has(body)) {
    const script = withInternal(body, "[[FunctionLocation]]", (location) => location?.value?.scriptId);
    isUsers.set(body, script === undefined ? null : isUserScript(script));
  }
  return isUsers.get(body);
}

/** @param {Function} body */
const isUserFunction = (body) => isOwn(body) === true;
/** @param {Function} body */
const isLibraryFunction = (body) => isOwn(body) === false;

/**
 * Returns the present values of those variables around a function that have one of these names.
 * @param {Function} body @param {Set<string>} names @returns {Map<string, unknown>}
 */
function closureOf(body, names) {
  /** @type {{description: string, object: object}[]} The innermost comes first, and the global one last. */
  const scopes = withInternal(body, "[[Scopes]]", (list) => {
    const functionDeclaration = `function () { ${HOLDER}.value = this; }`;
    ask("Runtime.callFunctionOn", { objectId: list?.objectId, functionDeclaration });
    return Array.isArray(holder.value) ? Array.from(holder.value).slice(0, -1) : [];
  });
  const found = new Map();
  for (const { object } of scopes.reverse())
    for (const name of names) if (Object.hasOwn(object, name)) found.set(name, Reflect.get(object, name));
  return found;
}

module.exports = { closureOf, isLibraryFunction, isUserFunction };
