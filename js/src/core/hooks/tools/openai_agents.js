"use strict";
// Hooks the tools and hand-offs of the OpenAI Agents SDK. Its `tool()` makes every function tool, including
// those of MCP servers and `agent.asTool()`. Only `execute` is wrapped, so parsing, guardrails, approvals and
// error handlers run in a replay as they did.

const { parsed } = require("../../record/models/events.js");
const { callTool, declare, withFields } = require("./dispatch.js");

/** @param {Function} original */
function tool(original) {
  return (/** @type {any} */ options) => {
    const body = options?.execute;
    if (typeof body !== "function") return original(options);
    /** @param {any[]} args */
    function execute(...args) {
      const [given, run, details] = args;
      return callTool(
        () => ({
          name: made.name,
          body,
          given,
          callId: details?.toolCall?.callId ?? null,
          signal: details?.signal,
          reachable: { context: run?.context },
        }),
        () => body.apply(options, args),
      );
    }
    Object.defineProperty(execute, "name", { value: body.name }); // It names a tool that has no `name`.
    const made = original(withFields(options, { execute }));
    declare(made.name);
    return made;
  };
}

/**
 * Wraps the factory of a tool whose work is done by the methods of an object that the user supplies.
 * @param {Function} original @param {string} field The option that holds the object. @param {string[]} methods
 */
function withRecordedMethods(original, field, methods) {
  return (/** @type {any} */ options) => {
    const worker = options?.[field];
    if (!worker) return original(options); // The provider runs it.
    /** @param {string} method */
    const recorded =
      (method) =>
      (/** @type {any[]} */ ...args) =>
        callTool(
          () => ({
            name: made.name,
            body: worker[method],
            given: args[0],
            callId: null,
            reachable: { this: worker },
          }),
          () => worker[method](...args),
        );
    const view = withFields(worker, Object.fromEntries(methods.map((method) => [method, recorded(method)])));
    const made = original(withFields(options, { [field]: view }));
    declare(made.name);
    return made;
  };
}

/** @param {Function} original */
function shellTool(original) {
  return withRecordedMethods(original, "shell", ["run"]);
}

/** @param {Function} original */
function applyPatchTool(original) {
  return withRecordedMethods(original, "editor", ["createFile", "updateFile", "deleteFile"]);
}

/** @param {Function} original */
function _runComputerActionAndScreenshot(original) {
  return (/** @type {any[]} */ ...args) => {
    const [computer, call, , signal] = args;
    return callTool(
      () => ({
        name: "computer",
        body: original,
        given: { actions: call.actions ?? [call.action] },
        callId: call.callId ?? null,
        signal,
        reachable: { this: computer },
      }),
      () => original(...args),
    );
  };
}

/**
 * A hand-off is a step that names the next agent. The SDK then makes it outside the step, so its callbacks and
 * filters run in a replay. Of several that a model asks for at once, the SDK takes the first.
 * @param {Function} original
 */
function executeHandoffCalls(original) {
  return (/** @type {any[]} */ ...args) => {
    const asked = args.find((each) => Array.isArray(each) && each[0]?.handoff && each[0].toolCall) ?? [];
    for (const { toolCall } of asked) declare(toolCall.name);
    if (asked.length) {
      const [{ handoff, toolCall }] = asked;
      const { name, callId } = toolCall;
      callTool(
        () => ({ name, body: original, given: parsed(toolCall.arguments) ?? {}, callId, isForModel: false }),
        () => handoff.agentName,
      );
    }
    return original(...args);
  };
}

module.exports = { _runComputerActionAndScreenshot, applyPatchTool, executeHandoffCalls, shellTool, tool };
