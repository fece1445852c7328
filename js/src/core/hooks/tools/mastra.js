"use strict";
// Hooks the tools of Mastra. `CoreToolBuilder.createExecute` prepares every tool that an agent is given: its
// own, the AI SDK's, those of memory, a workspace or an MCP server, and other agents and workflows.

const { patch } = require("../patches.js");
const { callTool, declare, runAgain, runAgainOnUse, withFields } = require("./dispatch.js");

/** Mastra names the tools that it makes of agents and workflows in this way. */
const DELEGATION = /^(agent|workflow)-/;
const MEMORY_WRITES = [
  ...["createThread", "saveThread", "updateThread", "deleteThread", "saveMessages", "deleteMessages"],
  ...["updateWorkingMemory", "__experimental_updateWorkingMemoryVNext"],
];
const STATEFUL_PARTS = ["getStorage", "getWorkflow", "getWorkflowById"];
/** Maps the `execute` that `createTool` builds to the user's function. @type {WeakMap<Function, Function>} */
const bodies = new WeakMap();

/** @param {Function} original */
function createTool(original) {
  return (/** @type {any} */ options) => {
    const made = original(options);
    if (made?.execute && typeof options.execute === "function") bodies.set(made.execute, options.execute);
    return made;
  };
}

/** @param {string} name @param {any} tool @param {unknown} given @param {any} context */
function recordedCall(name, tool, given, context) {
  // Mastra makes the context and its writer anew for each call, and knows the context by its identity.
  const { writer, memory, mastra, requestContext, agent = context } = context ?? {};
  return callTool(
    () => {
      if (memory) runAgainOnUse(Object.getPrototypeOf(memory), MEMORY_WRITES);
      if (mastra) runAgainOnUse(Object.getPrototypeOf(mastra), STATEFUL_PARTS);
      return {
        name,
        body: bodies.get(tool.execute) ?? tool.execute,
        given,
        callId: agent?.toolCallId || null,
        signal: context?.abortSignal,
        reachable: { requestContext: requestContext?.registry },
        outlets: typeof writer?.writeFn === "function" ? { writeFn: writer.writeFn } : undefined,
      };
    },
    (outlets) => {
      if (DELEGATION.test(name)) runAgain();
      if (outlets?.writeFn) writer.writeFn = outlets.writeFn;
      if (outlets && typeof context?.agent?.suspend === "function") {
        patch(context.agent, "suspend", (suspend, self, args) => {
          runAgain();
          return suspend.apply(self, args);
        });
      }
      return tool.execute(given, context);
    },
  );
}

/** @param {Function} Class */
function CoreToolBuilder(Class) {
  patch(Class.prototype, "createExecute", (real, self, [tool, options, ...rest]) => {
    if (typeof tool?.execute !== "function") return real.call(self, tool, options, ...rest);
    // A model is offered the name with other characters replaced.
    const name = String(options?.name).replace(/[^\w-]/g, "_");
    declare(name);
    /** @param {unknown} given @param {unknown} context */
    const execute = (given, context) => recordedCall(name, tool, given, context);
    return real.call(self, withFields(tool, { execute }), options, ...rest);
  });
  declare(null);
}

module.exports = { CoreToolBuilder, createTool };
