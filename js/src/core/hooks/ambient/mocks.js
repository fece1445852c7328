"use strict";
// Leaves the agent's mocks of the clock and random numbers alone. A mock that is set after the hooks simply
// replaces one for a while. If it came first, its function is hooked at the first run after it has ended.

const { patch } = require("../patches.js");

/** @type {Set<{isReal: () => boolean, hook: () => void}>} */
const waiting = new Set();

/** True for a mock of node:test, Jest or Vitest (`mock`), sinon, or fake-timers (`clock`). @param {any} value */
function isMock(value) {
  return Boolean(value.mock ?? value.isSinonProxy ?? value.clock);
}

/** Calls `hook` now, or else once `isReal`. @param {() => boolean} isReal @param {() => void} hook */
function whenReal(isReal, hook) {
  if (isReal()) hook();
  else waiting.add({ isReal, hook });
}

/** Installs the hooks that were waiting for a mock to end. */
function hookRestored() {
  for (const each of waiting) {
    if (!each.isReal()) continue;
    waiting.delete(each);
    each.hook();
  }
}

/**
 * Like `patch`, but waits for a mock to end.
 * @param {any} owner @param {string} name
 * @param {(hook: Function, real: Function, self: any, args: any[]) => any} wrapper
 * @param {(value: any, name: string) => boolean} isReal
 */
function patchReal(owner, name, wrapper, isReal = (value) => !isMock(value)) {
  whenReal(
    () => isReal(owner[name], name),
    () => {
      const hook = patch(owner, name, (real, self, args) => wrapper(hook, real, self, args));
    },
  );
}

module.exports = { hookRestored, isMock, patchReal, whenReal };
