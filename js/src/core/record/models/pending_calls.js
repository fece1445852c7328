"use strict";
// Tracks the tool calls that a model has requested, so that the step which runs one can carry its id.

const { isDeepStrictEqual } = require("node:util");
const { agentCall, asText, completeBlocks, isClientCall, objects, parsed } = require("./events.js");

/** @typedef {Record<string, any>} Json */
/**
 * @typedef {{id: string, name: string, given: any}} RequestedCall `given` is the arguments, or their text.
 */
/** @typedef {[key: unknown, id: unknown, name: unknown, given: unknown]} Fragment One call has one key. */

const MAX_PENDING = 1000;

/**
 * For each protocol, extracts the fragments of tool calls from one event.
 * @type {Record<string, (event: Json) => Fragment[]>}
 */
const FRAGMENTS = {
  "openai.chat": (event) =>
    objects(event.choices).flatMap((choice) =>
      objects((choice.message ?? choice.delta)?.tool_calls).map((call) => {
        const inner = call.function ?? call.custom;
        return fragment(`${choice.index} ${call.index}`, call.id, inner?.name, inner?.arguments);
      }),
    ),
  "openai.responses": (event) =>
    objects(event.type === "response.output_item.done" ? [event.item] : event.output).map((item) =>
      fragment(item, item.call_id, agentCall(item)?.name, agentCall(item)?.given),
    ),
  "anthropic.messages": (event) => [
    ...objects(event.content ?? [event.content_block])
      .filter((block) => block.type === "tool_use")
      .map((block) => fragment(event.index, block.id, block.name, block.input)),
    fragment(event.index, "", "", event.delta?.partial_json),
  ],
  gemini: (event) =>
    objects(event.candidates)
      .flatMap((candidate) => objects(candidate.content?.parts))
      .map(({ functionCall: call }) => fragment(call, call?.id, call?.name, call?.args)),
  "gemini.interactions": (event) => [
    ...objects(event.steps ?? [event.step])
      .filter((step) => step.type === "function_call")
      .map((step) => fragment(event.index, step.id, step.name, step.arguments)),
    fragment(event.index, "", "", event.delta?.type === "arguments_delta" && event.delta.arguments),
  ],
  "bedrock.converse": (event) => {
    const update = event.contentBlockStart ?? event.contentBlockDelta;
    return objects(event.output?.message?.content ?? [update?.start ?? update?.delta]).map(
      ({ toolUse: use }) =>
        fragment(update?.contentBlockIndex, isClientCall(use) && use.toolUseId, use?.name, use?.input),
    );
  },
  "ollama.chat": (event) =>
    objects(event.message?.tool_calls).map((call) =>
      fragment(call, call.id, call.function?.name, call.function?.arguments),
    ),
};

/** Gives its arguments the tuple type. @param {Fragment} parts */
function fragment(...parts) {
  return parts;
}

/**
 * Joins the fragments in a response, and returns the tool calls that have an id.
 * @param {string} protocol @param {Json[]} events
 */
function requestedCalls(protocol, events) {
  /** @type {RequestedCall[]} */
  const calls = [];
  /** @type {Map<unknown, RequestedCall>} */
  const open = new Map();
  const fragments = completeBlocks(events).flatMap((event) => FRAGMENTS[protocol]?.(event) ?? []);
  for (const [key, id, name, given] of fragments) {
    let call = open.get(key);
    if (asText(id) && asText(name) && id !== call?.id) {
      call = { id: String(id), name: String(name), given: {} };
      calls.push(call);
      open.set(key, call);
    }
    if (call && given) call.given = asText(call.given) && asText(given) ? call.given + given : given;
  }
  return calls.map((call) => ({ ...call, given: asText(call.given) ? parsed(call.given) : call.given }));
}

/**
 * The requested tool calls that have not run yet. A call is matched only within its `scope`, the parent span,
 * so a model call inside a tool never pairs with a tool call outside it, or the reverse.
 */
class PendingCalls {
  /** @type {(RequestedCall & {scope: string})[]} */
  #calls = [];

  /** @param {RequestedCall[]} calls @param {string} scope */
  add(calls, scope) {
    this.#calls = [...this.#calls, ...calls.map((call) => ({ ...call, scope }))].slice(-MAX_PENDING);
  }

  /**
   * Forgets the calls whose ids appear in a later request, since that request carries their results.
   * @param {string} request
   */
  settle(request) {
    this.#calls = this.#calls.filter(({ id }) => !request.includes(id));
  }

  /**
   * Removes the requested call that matches a tool call, and returns its id.
   * @param {string} name @param {unknown} given @param {string} scope
   */
  take(name, given, scope) {
    const waiting = this.#calls.filter((call) => call.name === name && call.scope === scope);
    const taken = waiting.find((call) => isDeepStrictEqual(call.given, given)) ?? waiting[0];
    this.#calls = this.#calls.filter((call) => call !== taken);
    return taken?.id;
  }
}

module.exports = { PendingCalls, requestedCalls };
