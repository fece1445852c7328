"use strict";
// What the frameworks' hooks share: making a step of a tool that a framework runs.

const { contained, current } = require("../../session.js");
const { patch } = require("../patches.js");
const { MARKED, known, recordsFrameworks } = require("./missed_tools.js");
const { invoke } = require("./tool_call.js");

/** @typedef {import("./tool_call.js").Invocation} Invocation */

/** Notes that a hook will see every call of this tool. @param {unknown} name */
function declare(name) {
  known.hasFramework = true;
  if (typeof name === "string") known.names.add(name);
}

/**
 * Runs a tool as a step. `run` is called as it is if the tool records its own step, or if the recording was
 * made without this hook.
 * @param {() => Omit<Invocation, "run"> | null} describe @param {Invocation["run"]} run
 */
function callTool(describe, run) {
  const scope = current();
  const call =
    scope &&
    contained(scope.session, "describing a tool call", () => {
      const described = describe();
      declare(described?.name);
      return described && !Reflect.get(described.body, MARKED) && recordsFrameworks(scope) && described;
    });
  if (!scope || !call) return run();
  return invoke(scope, { isForModel: true, isDispatched: true, sharesAgents: true, ...call, run });
}

/**
 * Has a replay run the current tool and those around it, with their inner effects answered. Call it when a tool
 * does something to a framework that cannot be restored. Outside a tool it does nothing.
 */
function runAgain() {
  for (let frame = current()?.tool; frame; frame = frame.outer) frame.runAgain?.();
}

/** @type {WeakSet<object>} */
const watched = new WeakSet();

/**
 * Has a replay run any tool that calls one of these methods.
 * @param {any} prototype @param {string[]} methods Those that the class lacks are skipped.
 */
function runAgainOnUse(prototype, methods) {
  if (!prototype || prototype === Object.prototype || watched.has(prototype)) return;
  watched.add(prototype);
  for (const method of methods.filter((each) => typeof prototype[each] === "function")) {
    patch(prototype, method, (real, self, args) => {
      runAgain();
      return real.apply(self, args);
    });
  }
}

/**
 * Returns a view of an object in which some fields are replaced. The object may be frozen, or have getters that
 * use private fields.
 * @param {any} object @param {Record<string | symbol, unknown>} fields
 */
function withFields(object, fields) {
  return new Proxy(
    {},
    {
      get: (_, field) => (Object.hasOwn(fields, field) ? fields[field] : object[field]),
      set: (_, field, value) => Reflect.set(object, field, value),
      has: (_, field) => field in object,
      getPrototypeOf: () => Object.getPrototypeOf(object),
      ownKeys: () => Reflect.ownKeys(object),
      getOwnPropertyDescriptor(_, field) {
        const found = Object.getOwnPropertyDescriptor(object, field);
        return found && { ...found, configurable: true };
      },
    },
  );
}

module.exports = { callTool, declare, runAgain, runAgainOnUse, withFields };
