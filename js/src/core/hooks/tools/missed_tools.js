"use strict";
// Adds a gap when a model's tool was run by code that the hooks cannot see.

const { remember } = require("../ambient/held_variables.js");

/** Recorded like an environment variable, in a run whose hooks started too late to see the AI SDK's tools. */
const MISSED_AI_SDK = "AGENT_REPLAY_MISSED_AI_SDK";
/** Recorded likewise, in a run whose hooks made steps of the other frameworks' tools and queries. */
const FRAMEWORKS = "AGENT_REPLAY_FRAMEWORKS";
/** A property of the functions that `tool()` returns, which record their own steps. */
const MARKED = Symbol.for("otel-agent-replay.tool");
const key = Symbol.for("otel-agent-replay.tools");
/** @type {{names: Set<string>, seesTheAiSdk: boolean, hasFramework?: boolean}} Shared by every copy of the hooks. */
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
  if (known.hasFramework) recordsFrameworks(scope);
  for (let frame = scope.tool; frame; frame = frame.outer) frame.hasCalledModel = true;
  if (scope.tool || (isAiSdk && known.seesTheAiSdk)) return;
  for (const name of answered().filter((each) => !known.names.has(each))) {
    scope.session.state.requestedTools.set(name, true);
    scope.session.gap(`The function behind the tool '${name}' was not found, so ${consequence(name)}`);
  }
}

/** @param {string} name */
function consequence(name) {
  return (
    "a replay runs that code again under the guard, with its HTTP calls and processes answered. " +
    `Wrap it in tool("${name}", ...) to have it answered instead.`
  );
}

/**
 * Notes the tools that a response asks for. One that the request forced is a way to get structured output, and
 * one that it did not offer has no function.
 * @param {import("../../session.js").Session} session @param {{name: string}[]} calls @param {any} request
 */
function noteRequestedTools({ state }, calls, request) {
  const names = calls.map(({ name }) => name).filter((name) => !known.names.has(name));
  if (!names.length) return;
  const offered = JSON.stringify(request?.tools ?? request?.toolConfig?.tools ?? null);
  const forced = JSON.stringify(request?.tool_choice ?? { ...request?.toolConfig, tools: null });
  for (const name of names.filter((each) => !state.requestedTools.has(each))) {
    const quoted = JSON.stringify(name);
    if (offered.includes(quoted) && !forced.includes(quoted)) state.requestedTools.set(name, false);
  }
}

/**
 * Adds a gap for each tool that was asked for and never seen. Call it for a run that ended without an error.
 * @param {import("../../session.js").Session} session
 */
function reportUnseenTools(session) {
  for (const [name, isReported] of session.state.requestedTools) {
    if (isReported || known.names.has(name)) continue;
    session.gap(
      `The model asked for the tool '${name}', and no function was seen to answer it. If one did, ${consequence(name)}`,
    );
  }
}

/**
 * False in the replay of a run that was recorded without the frameworks' hooks, and so has no steps for their
 * tools and queries.
 * @param {import("../../session.js").Scope} scope
 */
function recordsFrameworks(scope) {
  const { session } = scope;
  if (session.state.variables.has(FRAMEWORKS)) return true;
  const records = session.live || session.recall(scope, "variable", FRAMEWORKS) === "1";
  if (records) remember(scope, FRAMEWORKS, "1");
  return records;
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

module.exports = {
  MARKED,
  known,
  missedTheAiSdk,
  noteMissedTools,
  noteRequestedTools,
  recordsFrameworks,
  reportUnseenTools,
};
