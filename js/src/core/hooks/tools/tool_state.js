"use strict";
// Finds what a tool changes in the data that it can reach, and makes those changes again in a replay.
//
// The data is a graph of containers: arrays, maps, sets, plain objects, objects of the user's classes, and the
// closures of the user's functions. A container is named by the path of keys that first leads to it.

const { types } = require("node:util");
const { STATE_NODES } = require("../../config/limits.js");
const { Encoder, NotRebuildableError, decode, encode } = require("../../values.js");
const { closureOf, isUserFunction } = require("./closures.js");
const { outerVariableChanged, wordsOf } = require("./function_source.js");

/** @typedef {{path: unknown, set: unknown, removed: unknown}} Change Each field is a tagged value. */

/** What reading one closure counts for, in entries. */
const CLOSURE_COST = 200;

/** @param {unknown} value */
const isPrimitive = (value) => Object(value) !== value;

/** @param {object} value @returns {Function | undefined} */
function classOf(value) {
  return Object.getOwnPropertyDescriptor(Object.getPrototypeOf(value) ?? {}, "constructor")?.value;
}

/** @param {any} value */
function sizeOf(value) {
  if (types.isMap(value) || types.isSet(value)) return value.size;
  if (Array.isArray(value)) return value.length;
  return Object.getPrototypeOf(value) === Object.prototype ? Object.keys(value).length : 0;
}

/** True for a module's exports, which tsx gives getters. @param {object} value */
function isModule(value) {
  return types.isModuleNamespaceObject(value) || Object.hasOwn(value, "__esModule");
}

/**
 * Returns a copy of a container's entries, or null for any other value. It runs none of the agent's code.
 * @param {any} value @param {Set<string>} words Those of the function through which the value was reached.
 * @returns {Map<any, any> | null}
 */
function entriesOf(value, words) {
  if (isPrimitive(value) || types.isProxy(value)) return null;
  if (typeof value === "function") return isUserFunction(value) ? closureOf(value, wordsOf(value)) : null;
  if (types.isMap(value)) return new Map(Map.prototype.entries.call(value));
  if (types.isSet(value)) return new Map(Set.prototype.entries.call(value));
  if (isModule(value)) return exportsOf(value, words);
  const Class = classOf(value);
  if (Class && Class !== Object && Class !== Array && !isUserFunction(Class)) return null;
  const entries = new Map();
  for (const key of Array.isArray(value) ? [...Object.keys(value), "length"] : Object.keys(value)) {
    const field = Object.getOwnPropertyDescriptor(value, key);
    if (field && "value" in field) entries.set(key, field.value);
  }
  return entries;
}

/** @param {any} module @param {Set<string>} words */
function exportsOf(module, words) {
  try {
    return new Map(
      [...words].filter((word) => Object.hasOwn(module, word)).map((word) => [word, module[word]]),
    );
  } catch {
    return null; // It has not finished loading.
  }
}

/** True if a method that is named may change one of the object's private fields, which cannot be read. */
function mayChangePrivateFields(/** @type {object} */ value, /** @type {Set<string>} */ words) {
  const prototype = Object.getPrototypeOf(value) ?? {};
  return [...words].some((word) => {
    const method = word !== "constructor" && Object.getOwnPropertyDescriptor(prototype, word)?.value;
    const source = typeof method === "function" ? Function.prototype.toString.call(method) : "";
    return source.includes("this.#") && outerVariableChanged(source) === "this";
  });
}

/** The containers that a tool can reach, as they are before it runs. */
class Snapshot {
  /** @type {Map<object, {path: unknown[], entries: Map<any, any>, words: Set<string>}>} */
  #containers = new Map();
  /** The name of something that has changed, or may have, in a way that cannot be restored. */
  lost = "";
  /** False if there was too much to look at. */
  isComplete = true;

  /** @param {Record<string, unknown>} roots @param {Function} body */
  constructor(roots, body) {
    let entriesLeft = STATE_NODES;
    /** @type {[any, unknown[], Set<string>][]} */
    const waiting = Object.entries(roots).map(([label, root]) => [root, [label], wordsOf(body)]);
    for (const [value, path, outerWords] of waiting) {
      if (isPrimitive(value) || types.isProxy(value) || this.#containers.has(value)) continue;
      const fits = sizeOf(value) < entriesLeft;
      this.isComplete &&= fits;
      const entries = fits && entriesOf(value, outerWords);
      if (!entries) continue;
      const isClosure = typeof value === "function";
      const words = isClosure ? wordsOf(value) : outerWords;
      entriesLeft -= isClosure ? CLOSURE_COST : entries.size;
      this.#containers.set(value, { path, entries, words });
      if (!isClosure && !Array.isArray(value) && mayChangePrivateFields(value, words)) this.#lose(path);
      for (const [key, item] of entries) {
        const isFollowed = typeof item === "function" ? words.has(key) : !isPrimitive(item);
        if (isFollowed) waiting.push([item, [...path, key], words]);
      }
    }
  }

  /** True if any change through this variable of a function would be noticed. */
  follows(/** @type {Function} */ body, /** @type {string} */ name) {
    if (!this.isComplete) return false;
    if (name === "this") return [...this.#containers.values()].some(({ path }) => path[0] === "this");
    const variables = this.#containers.get(body)?.entries;
    const value = variables?.get(name);
    return Boolean(variables?.has(name)) && (isPrimitive(value) || this.#containers.has(value));
  }

  /** @param {unknown[]} path */
  #lose(path) {
    this.lost ||= path
      .filter((key, at) => isPrimitive(key) && (at || key !== "closure"))
      .map(String)
      .join(".");
  }

  /** Returns the changes that can be restored, and notes any other in `lost`. @returns {Change[]} */
  changes() {
    const found = [];
    for (const [container, { path, entries, words }] of this.#containers) {
      const now = entriesOf(container, words) ?? entries;
      const set = [...now].filter(([key, item]) => !entries.has(key) || !Object.is(entries.get(key), item));
      const removed = [...entries.keys()].filter((key) => !now.has(key));
      if (!set.length && !removed.length) continue;
      // Nothing outside a function or a module can assign to its variables.
      if (typeof container === "function" || isModule(container)) this.#lose([...path, set[0]?.[0]]);
      else if ([...path, ...removed].every(isPrimitive) && this.#isNewData(set))
        found.push({ path: encode(path), set: encode(new Map(set)), removed: encode(removed) });
      else this.#lose(path);
    }
    return found;
  }

  /** True if a copy can stand for a value: it is plain data, and nothing else in the state refers to it. */
  #isNewData(/** @type {unknown} */ value) {
    const encoder = new Encoder({ isOpaque: (each) => this.#containers.has(each) });
    try {
      encoder.encode(value);
      return !encoder.opaque.length;
    } catch {
      return false;
    }
  }
}

/**
 * Returns a function that makes the recorded changes. Throws NotRebuildableError if a container is gone.
 * @param {Change[]} changes @param {Record<string, unknown>} roots @param {Function} body
 */
function prepareChanges(changes, roots, body) {
  const prepared = changes.map(({ path, set, removed }) => {
    /** @type {any} */
    let container = roots;
    let words = wordsOf(body);
    for (const key of decode(path)) {
      const entries = entriesOf(container, words);
      if (typeof container === "function") words = wordsOf(container);
      container = entries?.get(key);
    }
    if (typeof container !== "object" || !entriesOf(container, words) || isModule(container))
      throw new NotRebuildableError("change of state");
    return { container, set: decode(set), removed: decode(removed) };
  });
  return () => {
    for (const { container, set, removed } of prepared) {
      const isCollection = types.isMap(container) || types.isSet(container);
      for (const key of removed)
        isCollection ? container.delete(key) : Reflect.deleteProperty(container, key);
      for (const [key, value] of set) {
        if (types.isMap(container)) container.set(key, value);
        else if (types.isSet(container)) container.add(key);
        else if (Object.hasOwn(container, key)) Reflect.set(container, key, value);
        else
          Reflect.defineProperty(container, key, {
            value,
            writable: true,
            enumerable: true,
            configurable: true,
          });
      }
    }
  };
}

module.exports = { Snapshot, prepareChanges };
