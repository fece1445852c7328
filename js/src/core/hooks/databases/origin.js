"use strict";
// Remembers who asked for a query. A driver sends it, and calls back, in the asynchronous context of whoever
// opened or last used the connection, which may be another run or tool.

const { WRAP_IN_TOOL, current, shared, withoutHooks } = require("../../session.js");
const callers = require("../callers.js");
const { noteUnrecorded } = require("../unrecorded.js");

const MAX_FRAMES = 32;

class Origin {
  #store = shared.scopes.getStore();

  static frames() {
    return callers.stack(MAX_FRAMES, Origin.frames);
  }

  /** @param {NodeJS.CallSite[]} [frames] */
  constructor(frames = []) {
    this.frames = frames;
  }

  /** Runs a function in the asker's scope. @template T @param {() => T} run @returns {T} */
  run(run) {
    return shared.scopes.run(/** @type {any} */ (this.#store), run);
  }

  /** Returns a function that calls `callback` in the asker's scope. @param {Function} callback */
  bind(callback) {
    const origin = this;
    /** @this {any} @param {any[]} args */
    return function bound(...args) {
      return origin.run(() => callback.apply(this, args));
    };
  }

  get scope() {
    return this.run(current);
  }

  /** The nearest line of the user's code. */
  get site() {
    const root = shared.session?.root ?? "";
    return withoutHooks(() => callers.siteIn(this.frames, root));
  }
}

/**
 * Notes a gap for what cannot be recorded. A replay stops there, or outside its job is left waiting.
 * @param {import("../../session.js").Scope | null} scope @param {string} action Completes "The agent tried to".
 */
function unsupported(scope, action) {
  if (!scope) return;
  shared.scopes.run(scope, () => {
    noteUnrecorded(
      () => `The agent went on to ${action}. That was not recorded, so a replay stops there. ${WRAP_IN_TOOL}`,
    );
    scope.session.refuse(action, WRAP_IN_TOOL, true);
  });
}

/**
 * Runs our own code, where a fault must not reach the driver. The hooks stay on, so that scopes can be seen.
 * @param {string} activity @param {() => void} run
 */
function guarded(activity, run) {
  try {
    run();
  } catch (error) {
    const session = current()?.session ?? shared.session;
    if (session) withoutHooks(() => session.fault(activity, error));
  }
}

module.exports = { Origin, guarded, unsupported };
