"use strict";
// Hooks the tools of LangChain and LangGraph. `StructuredTool.call` parses the input, tells the callbacks, and
// then calls the subclass's `_call`. Only `_call` is wrapped, so the rest runs in a replay as it did.

const { current } = require("../../session.js");
const { patch } = require("../patches.js");
const { callTool, declare, runAgain, runAgainOnUse } = require("./dispatch.js");

const STORE_METHODS = ["get", "search", "put", "delete", "batch", "listNamespaces"];
/** Maps the `func` that `tool()` builds to the user's function. @type {WeakMap<Function, Function>} */
const bodies = new WeakMap();
/** The objects whose `_call` is wrapped. @type {WeakSet<object>} */
const hooked = new WeakSet();
/** The run managers or configs of the calls in progress. @type {WeakSet<object>} */
const running = new WeakSet();

/** @param {Function} original */
function tool(original) {
  return (/** @type {any[]} */ ...args) => {
    const made = original(...args);
    if (typeof made?.func === "function" && typeof args[0] === "function") bodies.set(made.func, args[0]);
    declare(made?.name);
    return made;
  };
}

/**
 * LangGraph counts a task's calls of `interrupt()`, of tasks and of subgraphs, and a resumed graph relies on it.
 * @param {any} config
 */
function graphCounters(config) {
  const scratchpad = config?.configurable?.__pregel_scratchpad;
  return `${scratchpad?.interruptCounter} ${scratchpad?.callCounter} ${scratchpad?.subgraphCounter}`;
}

/** True for a `Command` or a message, which the framework knows by its class. @param {any} value */
function isFrameworkObject(value) {
  return Boolean(value?.lc_direct_tool_output || value?.lc_serializable || value?.is_bubble_up);
}

/** @param {Function} real @param {any} self @param {any[]} args */
function recordedCall(real, self, args) {
  const [given, manager, config] = args;
  // A subclass may call `super._call`.
  if (!current() || Object(config) !== config || running.has(manager ?? config))
    return real.apply(self, args);
  return callTool(
    () => {
      if (config.store) runAgainOnUse(Object.getPrototypeOf(config.store), STORE_METHODS);
      return {
        name: self.name,
        body: bodies.get(self.func) ?? (typeof self.func === "function" ? self.func : real),
        given: Object(given) === given ? given : { input: given },
        callId: config.toolCall?.id ?? null,
        signal: config.signal,
        reachable: { this: self, context: config.context },
        outlets: typeof config.writer === "function" ? { writer: config.writer } : undefined,
      };
    },
    async (outlets) => {
      const own = outlets?.writer ? { ...config, writer: outlets.writer } : config;
      const counters = graphCounters(config);
      running.add(manager ?? own);
      try {
        const result = await real.call(self, given, manager, own);
        if ([result].flat(2).some(isFrameworkObject)) runAgain();
        return result;
      } catch (error) {
        if (isFrameworkObject(error)) runAgain();
        throw error;
      } finally {
        running.delete(manager ?? own);
        if (graphCounters(config) !== counters) runAgain();
      }
    },
  );
}

/** @param {Function} Class */
function StructuredTool(Class) {
  patch(Class.prototype, "call", (real, self, args) => {
    let owner = self;
    while (owner && !Object.hasOwn(owner, "_call")) owner = Object.getPrototypeOf(owner);
    if (owner && !hooked.has(owner) && !Object.isFrozen(owner)) {
      hooked.add(owner);
      patch(owner, "_call", recordedCall);
    }
    return real.apply(self, args);
  });
  declare(null);
}

/** @param {Function} Class */
function CallbackManager(Class) {
  runAgainOnUse(Class.prototype, ["handleCustomEvent"]);
}

module.exports = { CallbackManager, StructuredTool, tool };
