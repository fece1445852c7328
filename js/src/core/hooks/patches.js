"use strict";
// Helpers that replace functions and globals without changing how they look to the agent.

/** @typedef {(original: Function, self: any, args: any[]) => any} Wrapper */

/**
 * Wraps a function, keeping its name, length and other properties.
 * @param {any} owner @param {string} name @param {Wrapper} wrapper
 * @returns {Function} The replacement, which is the frame that callers see in a stack.
 */
function patch(owner, name, wrapper) {
  const original = owner[name];
  /** @this {any} @param {any[]} args */
  function patched(...args) {
    return wrapper(original, this, args);
  }
  const { prototype: _, ...properties } = Object.getOwnPropertyDescriptors(original);
  Object.defineProperties(patched, properties);
  if (Object.hasOwn(owner, name)) owner[name] = patched;
  else Object.defineProperty(owner, name, { value: patched, writable: true, configurable: true });
  return patched;
}

/**
 * Patches a global that Node loads lazily, without forcing it to load.
 * @param {any} owner
 * @param {string} name
 * @param {(value: any) => any} prepare Returns the value to use instead.
 */
function onFirstUse(owner, name, prepare) {
  const descriptor = Object.getOwnPropertyDescriptor(owner, name);
  if (!descriptor?.configurable) return;
  const { get } = descriptor;
  if (!get) {
    owner[name] = prepare(descriptor.value);
    return;
  }
  /** @type {any} */
  let prepared;
  const lazy = () => {
    prepared ??= prepare(get.call(owner));
    if (Object.getOwnPropertyDescriptor(owner, name)?.writable) owner[name] = prepared;
    return prepared;
  };
  Object.defineProperty(owner, name, { ...descriptor, get: lazy });
}

/**
 * Calls `hook` with each CommonJS module that has loaded, and with each one that loads from now on.
 * @param {(loaded: NodeJS.Module) => void} hook
 */
function onEachModule(hook) {
  for (const loaded of Object.values(require.cache)) if (loaded?.loaded) hook(loaded);
  // `load` is the private method that runs a module's file.
  patch(require("node:module").prototype, "load", (load, loaded, args) => {
    const result = load.apply(loaded, args);
    hook(loaded);
    return result;
  });
}

module.exports = { onEachModule, onFirstUse, patch };
