"use strict";
// Hooks the tools of the Vercel AI SDK. Versions 6 and 7 run every tool through `executeToolCall`.

const { current } = require("../../session.js");
const { withFields } = require("./dispatch.js");
const { MARKED, known, missedTheAiSdk } = require("./missed_tools.js");
const { invoke } = require("./tool_call.js");

/**
 * Returns a view of the tool whose `execute` is recorded.
 * @param {import("../../session.js").Scope} scope @param {string} name @param {any} tool
 */
function recordedTool(scope, name, tool) {
  /** @param {unknown} input @param {any} options */
  function execute(input, options) {
    return invoke(current() ?? scope, {
      name,
      body: tool.execute,
      run: () => tool.execute(input, options),
      given: input,
      callId: options?.toolCallId ?? null,
      signal: options?.abortSignal,
      reachable: { context: options?.context ?? options?.experimental_context },
      isForModel: true,
      isDispatched: true,
    });
  }
  return withFields(tool, { execute });
}

/** @param {Function} original */
function executeToolCall(original) {
  known.seesTheAiSdk = true;
  return (/** @type {any} */ given) => {
    const scope = current();
    const name = given?.toolCall?.toolName;
    const tool = given?.tools?.[name];
    if (!scope || typeof tool?.execute !== "function" || tool.execute[MARKED]) return original(given);
    if (missedTheAiSdk(scope)) return original(given);
    return original({ ...given, tools: { ...given.tools, [name]: recordedTool(scope, name, tool) } });
  };
}

/** The SDK parses every call, including one that it then does not run for want of approval. */
function parseToolCall(/** @type {Function} */ original) {
  return (/** @type {any} */ given) => {
    const name = given?.toolCall?.toolName;
    if (known.seesTheAiSdk && given?.tools?.[name]?.execute) known.names.add(name);
    return original(given);
  };
}

module.exports = { executeToolCall, parseToolCall };
