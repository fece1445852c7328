"use strict";
// Describes thrown errors, rebuilds them in a replay, and removes our frames from their stacks.

const { inspect, types } = require("node:util");

const CAPTURE = require("node:path").join(__dirname, "..", "sdk", "capture.js");
const MAX_CAUSES = 10;
const MAX_LINKED_ERRORS = 100;
const OUR_FRAMES = 16;
/** A stack frame that Node 20 adds to callbacks once AsyncLocalStorage is in use. */
const TRAMPOLINE = ".callbackTrampoline (node:internal/async_hooks:";
/**
 * The names of the recorded class and its bases, for each rebuilt error.
 * @type {WeakMap<object, string[]>}
 */
const recordedClasses = new WeakMap();

/** @param {unknown} value @returns {value is Error} */
function isError(value) {
  return types.isNativeError(value) || value instanceof Error;
}

/** Returns the names of an object's class and its base classes, without Object. @param {object} value */
function classNames(value) {
  const names = [];
  for (
    let at = Object.getPrototypeOf(value);
    at && Object.getPrototypeOf(at);
    at = Object.getPrototypeOf(at)
  ) {
    names.push(String(at.constructor?.name));
  }
  return recordedClasses.get(value) ?? names;
}

/** Returns the name of a value's class, or its `typeof`. @param {any} value */
function classOf(value) {
  return (typeof value === "object" && value && classNames(value)[0]) || typeof value;
}

/**
 * Returns an error's name, or its class if the name is just "Error", as many libraries leave it.
 * @param {Error} error
 */
function typeOf(error) {
  return typeof error.name === "string" && error.name !== "Error" ? error.name : classOf(error);
}

/**
 * Returns an error's stack without side effects. Normally, reading `stack` makes V8 drop the source line that
 * Node prints above an uncaught error. It keeps that line if the stack formatter throws, so ours does.
 * @param {Error} error
 */
function stackOf(error) {
  const { prepareStackTrace } = Error;
  let text = "";
  Reflect.set(Error, "prepareStackTrace", (/** @type {Error} */ given, /** @type {any[]} */ frames) => {
    text =
      prepareStackTrace?.(given, frames) ??
      [Error.prototype.toString.call(given), ...frames].join("\n    at ");
    throw text;
  });
  try {
    return String(error.stack ?? error);
  } catch {
    return String(text);
  } finally {
    Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  }
}

/**
 * Returns the type, message and stack trace, with causes, for an `exception` event.
 * @param {unknown} thrown
 */
function describeError(thrown) {
  if (!isError(thrown)) {
    return { type: "Thrown", message: typeof thrown === "string" ? thrown : inspect(thrown), stacktrace: "" };
  }
  const stacks = [];
  /** @type {unknown} */
  let link = thrown;
  for (; isError(link) && stacks.length < MAX_CAUSES; link = link.cause)
    stacks.push(stackOf(link).replace(/^Error\b/, () => typeOf(/** @type {Error} */ (link))));
  return { type: typeOf(thrown), message: String(thrown.message), stacktrace: stacks.join("\nCaused by: ") };
}

/** Returns a thrown value, and then its causes and the errors that it groups, nearest first. @param {any} thrown */
function withCauses(thrown) {
  const links = [thrown];
  for (const link of links) {
    const causes = [link?.cause, ...(Array.isArray(link?.errors) ? link.errors : [])].filter(Boolean);
    links.push(...causes.slice(0, MAX_LINKED_ERRORS - links.length));
  }
  return links;
}

/**
 * Returns an error's own fields, split into the enumerable ones, which printing shows, and the rest.
 * @param {Error} error
 */
function errorFields(error) {
  /** @type {{shown: Record<string, any>, hidden: Record<string, any>}} */
  const fields = { shown: {}, hidden: {} };
  for (const name of Object.getOwnPropertyNames(error).filter((each) => each !== "stack")) {
    const field = Object.getOwnPropertyDescriptor(error, name);
    if (field && "value" in field) fields[field.enumerable ? "shown" : "hidden"][name] = field.value;
  }
  return fields;
}

/**
 * Makes `instanceof` recognise rebuilt errors. JavaScript cannot look up a class by name, so they are matched
 * by name when the agent tests them.
 */
function patchInstanceof() {
  if (Object.hasOwn(Error, Symbol.hasInstance)) return;
  /** @this {Function} @param {any} value */
  function hasInstance(value) {
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    const names = recordedClasses.get(value);
    if (names?.[0] === this.name) Object.setPrototypeOf(value, this.prototype);
    return Boolean(names?.includes(this.name));
  }
  Object.defineProperty(Error, Symbol.hasInstance, {
    value: hasInstance,
    configurable: true,
    writable: true,
  });
}

/**
 * Returns the built-in error class with this name, if there is one.
 * @param {string} name @returns {ErrorConstructor | undefined}
 */
function builtIn(name) {
  const kind = /^\w*Error$/.test(name) ? Reflect.get(globalThis, name) : undefined;
  return kind === Error || kind?.prototype instanceof Error ? kind : undefined;
}

/**
 * Rebuilds a recorded error, with a class of the same name.
 * @param {any} data A tagged exception. @param {object} shown @param {object} hidden
 */
function rebuildError(data, shown, hidden) {
  const names = [data.class, ...(data.bases ?? [])].map((name) => String(name).replace(/^.*:/, ""));
  let error;
  if (names[0] === "DOMException") {
    error = new DOMException(data.text, data.name);
  } else {
    const Base = names.map(builtIn).find(Boolean) ?? Error;
    const ErrorClass = Base.name === names[0] ? Base : { [names[0]]: class extends Base {} }[names[0]];
    error = Reflect.construct(Error, "message" in shown ? [] : [data.text], ErrorClass);
    if (ErrorClass !== Base) {
      Object.defineProperty(ErrorClass.prototype, "name", { value: data.name ?? names[0], writable: true });
      recordedClasses.set(error, names);
      patchInstanceof();
    }
  }
  const stack = data.stack ?? `${error.name}: ${data.text}`;
  for (const [name, value] of Object.entries({ stack, ...hidden, ...shown })) {
    Object.defineProperty(error, name, {
      value,
      enumerable: name in shown,
      writable: true,
      configurable: true,
    });
  }
  return error;
}

/** @param {string} text */
function hasOurFrames(text) {
  return text.includes(__dirname) || text.includes(CAPTURE) || text.includes(TRAMPOLINE);
}

/**
 * Removes our frames from an error's stack, so that it prints as it would without the hooks.
 * @param {any} error
 */
function hideOurFrames(error, causes = MAX_CAUSES) {
  if (isError(error) && causes)
    hideOurFrames(Object.getOwnPropertyDescriptor(error, "cause")?.value, causes - 1);
  const stack = isError(error) ? stackOf(error) : "";
  if (!hasOurFrames(stack)) return error;
  let framesLeft = Error.stackTraceLimit;
  /** @param {string} line */
  const isKept = (line) =>
    !/^\s+at /.test(line) ||
    (!hasOurFrames(line) && !line.includes("(node:async_hooks:") && framesLeft-- > 0);
  Reflect.set(error, "stack", stack.split("\n").filter(isKept).join("\n"));
  return error;
}

/**
 * Calls Node's own code with a higher stack trace limit, to make up for the frames that will be removed.
 * @template T @param {() => T} run
 */
function withDeeperStack(run) {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit + OUR_FRAMES);
  try {
    return run();
  } finally {
    Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  }
}

/**
 * Throws the error without our frames. The comment on the `throw` stops Node from quoting that line.
 * @param {unknown} error @returns {never}
 */
function rethrow(error) {
  throw hideOurFrames(error); // node-do-not-add-exception-line
}

module.exports = {
  classOf,
  describeError,
  errorFields,
  hideOurFrames,
  isError,
  classNames,
  rebuildError,
  rethrow,
  stackOf,
  withCauses,
  withDeeperStack,
};
