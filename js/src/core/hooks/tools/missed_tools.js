"use strict";
// Adds a gap when a model's tool was run by code that the hooks cannot see.

const { remember } = require("../ambient/variables.js");

/** Recorded like an environment variable, in a run whose hooks started too late to see the AI SDK's tools. */
const MISSED_AI_SDK = "AGENT_REPLAY_MISSED_AI_SDK";
const key = Symbol.for("otel-agent-replay.tools");
/** @type {{names: Set<string>, seesTheAiSdk: boolean}} Shared by every copy of the hooks. */
const known = Reflect.get(globalThis, key) ?? { names: new Set(), seesTheAiSdk: false };
Object.defineProperty(globalThis, key, { value: known });

/**
 * Adds a gap for each tool that has a result in this request but no known function.
 * @param {import("../../session.js").Scope} scope
 * @param {string | undefined} userAgent The request's user agent.
 * @param {() => string[]} answered The tools whose results the request carries.
 */
function noteMissedTools(scope, userAgent, answered) {
  const isAiSdk = /(^| )ai(-sdk)?[/-]/.test(userAgent ?? "");
  if (isAiSdk && !known.seesTheAiSdk) remember(scope, MISSED_AI_SDK, "1");
  if (scope.tool || (isAiSdk && known.seesTheAiSdk)) return;
  for (const name of answered().filter((each) => !known.names.has(each))) {
    scope.session.gap(
      `The function behind the tool '${name}' was not found, so a replay runs that code again under the guard, ` +
        `with its HTTP calls and processes answered. Wrap it in tool("${name}", ...) to have it answered instead.`,
    );
  }
}

/**
 * True if the recording missed the AI SDK's tools. The replay must then run them, as it has no steps for
 * them.
 * @param {import("../../session.js").Scope} scope
 */
function missedTheAiSdk(scope) {
  const missed = scope.session.recall(scope, "variable", MISSED_AI_SDK) === "1";
  if (missed) remember(scope, MISSED_AI_SDK, "1");
  return missed;
}

module.exports = { known, missedTheAiSdk, noteMissedTools };
