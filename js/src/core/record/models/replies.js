"use strict";
// Reads the ids, token usage and finish reasons from a model's response. The messages are not parsed here:
// Python reads them from the stored body, so that they have a single parser.

const {
  agentCall,
  asText,
  completeBlocks,
  errorMessage,
  isClientCall,
  isObject,
  objects,
} = require("./events.js");

/** @typedef {Record<string, any>} Json */
/** @typedef {{reason?: unknown, callsTool?: boolean}} Choice */

/** What the span records about a response. */
class Reply {
  /** @type {string | undefined} */ id;
  /** @type {string | undefined} */ model;
  /** @type {string | undefined} */ error;
  /** @type {{input?: number, cached?: number, written?: number, output?: number}} */
  usage = {};
  /** @type {Map<number, Choice>} */
  choices = new Map();

  /**
   * Updates one choice, keeping what earlier events said about it.
   * @param {unknown} reason @param {boolean} callsTool
   */
  choose(reason, callsTool, index = 0) {
    const before = this.choices.get(index);
    this.choices.set(index, { reason: reason || before?.reason, callsTool: callsTool || before?.callsTool });
  }
}

/** @param {any} value @returns {number | undefined} */
function count(value) {
  return Number.isSafeInteger(value) && value >= 0 ? value : undefined;
}

/** Sums the valid counts. Returns undefined if there are none. @param {unknown[]} values */
function total(...values) {
  const counts = values.flatMap((value) => count(value) ?? []);
  return counts.length ? counts.reduce((sum, each) => sum + each) : undefined;
}

/**
 * Builds the usage for a provider whose input count excludes cache reads and writes.
 * @param {unknown[]} counts
 */
function withCache(...[input, cached, written, output]) {
  return {
    input: total(input, cached, written),
    cached: count(cached),
    written: count(written),
    output: count(output),
  };
}

/** @param {Json[]} events @param {Reply} reply */
function openaiChat(events, reply) {
  for (const event of events) {
    reply.id ??= asText(event.id);
    reply.model ??= asText(event.model);
    reply.error = errorMessage(event) ?? reply.error;
    const usage = event.usage || event.x_groq?.usage;
    if (isObject(usage) && Object.keys(usage).length) reply.usage = chatUsage(usage);
    objects(event.choices).forEach((choice, position) => {
      const message = choice.message ?? choice.delta;
      const callsTool = objects(message?.tool_calls).length > 0 || isObject(message?.function_call);
      reply.choose(choice.finish_reason, callsTool, count(choice.index) ?? position);
      if (choice.error) reply.error = errorMessage(choice) ?? reply.error; // OpenRouter
    });
  }
}

/** @param {Json} usage */
function chatUsage(usage) {
  const [input, output] = [count(usage.prompt_tokens), count(usage.completion_tokens)];
  // Some compatible servers count reasoning in the total, but not in the completion.
  const withReasoning = total(output, usage.completion_tokens_details?.reasoning_tokens);
  const isReasoningSeparate = output !== undefined && usage.total_tokens === total(input, withReasoning);
  return {
    input,
    cached: count(usage.prompt_tokens_details?.cached_tokens ?? usage.prompt_cache_hit_tokens),
    written: count(usage.prompt_tokens_details?.cache_write_tokens ?? usage.cache_creation_input_tokens),
    output: isReasoningSeparate ? withReasoning : output,
  };
}

/** @param {Json[]} events @param {Reply} reply */
function openaiResponses(events, reply) {
  /** @type {Json} */
  let response = {};
  const items = [];
  for (const event of events) {
    if (isObject(event.item)) items.push(event.item);
    if (asText(event.type)?.startsWith("response.")) response = event.response ?? response;
    else {
      reply.error = errorMessage(event) ?? reply.error;
      if ("output" in event) response = event;
    }
  }
  const { status, usage } = response;
  let reason = ["completed", "failed", "cancelled"].includes(status) && status;
  if (status === "incomplete") reason = response.incomplete_details?.reason || "length";
  items.push(...objects(response.output));
  // A call whose result is in the same response was run by the provider.
  const hosted = items.filter((item) => asText(item.type)?.endsWith("_output")).map((item) => item.call_id);
  const callsTool = items.some((item) => agentCall(item) && !hosted.includes(item.call_id));
  if (reason || items.length) reply.choose(reason, callsTool);
  [reply.id, reply.model] = [asText(response.id), asText(response.model)];
  reply.error = errorMessage(response) ?? reply.error;
  reply.usage = {
    input: count(usage?.input_tokens),
    cached: count(usage?.input_tokens_details?.cached_tokens),
    written: count(usage?.input_tokens_details?.cache_write_tokens),
    output: count(usage?.output_tokens),
  };
}

/** @param {Json[]} events @param {Reply} reply */
function anthropicMessages(events, reply) {
  /** @type {Json} */
  let usage = {};
  let hasDeltas = false;
  for (const event of completeBlocks(events)) {
    if (event.type === "content_block_start") {
      const block = event.content_block;
      reply.choose("", block?.type === "tool_use");
      if (block?.type === "fallback") reply.model = asText(block.to?.model);
    } else if (event.type === "content_block_delta") hasDeltas = true;
    else if (event.type === "message_delta") {
      reply.choose(event.delta?.stop_reason, false);
      for (const [name, value] of Object.entries(event.usage ?? {})) usage[name] = value ?? usage[name];
    } else if (event.type === "message_start" || "content" in event) {
      const message = event.message ?? event;
      const types = objects(message.content).map((block) => block.type);
      [reply.id, reply.model, usage] = [asText(message.id), asText(message.model), { ...message.usage }];
      if (message.stop_reason || types.length) reply.choose(message.stop_reason, types.includes("tool_use"));
    } else reply.error = errorMessage(event) ?? reply.error;
  }
  // The tokens of a server-side compaction are billed, but appear in no other count.
  const billed = [usage, ...objects(usage.iterations).filter(({ type }) => type === "compaction")];
  const [input, read, written, output] = ["input", "cache_read_input", "cache_creation_input", "output"].map(
    (name) => total(...billed.map((each) => each[`${name}_tokens`])),
  );
  // The output count at the start of a stream is a placeholder. The real one comes with the stop reason.
  reply.usage = withCache(
    input,
    read,
    written,
    reply.choices.get(0)?.reason || !hasDeltas ? output : undefined,
  );
}

/** @param {Json[]} events @param {Reply} reply */
function gemini(events, reply) {
  for (const event of events) {
    reply.id = asText(event.responseId) ?? reply.id;
    reply.model = asText(event.modelVersion) ?? reply.model;
    reply.error = errorMessage(event) ?? reply.error;
    const usage = event.usageMetadata ?? {};
    const input = total(usage.promptTokenCount, usage.toolUsePromptTokenCount);
    const output = total(usage.candidatesTokenCount, usage.thoughtsTokenCount);
    if (total(input, output) !== undefined) {
      reply.usage = { input, output, cached: count(usage.cachedContentTokenCount) };
    }
    if (event.promptFeedback?.blockReason) reply.choose("content_filter", false);
    objects(event.candidates).forEach((candidate, position) => {
      const callsTool = objects(candidate.content?.parts).some((part) => part.functionCall);
      reply.choose(candidate.finishReason, callsTool, count(candidate.index) || position);
    });
  }
}

/** The finish reason for each status of an interaction. One with any other is still running. */
const INTERACTION_ENDS = new Map([
  ["completed", "stop"],
  ["requires_action", "stop"],
  ["incomplete", "length"],
  ["budget_exceeded", "length"],
  ["requires_continuation", "length"],
  ["failed", "error"],
  ["cancelled", "cancelled"],
]);

/** @param {Json[]} events @param {Reply} reply */
function geminiInteractions(events, reply) {
  for (const event of events) {
    const { id, model, status, steps, errors, usage } = event.interaction ?? event;
    reply.id = asText(id) ?? reply.id;
    reply.model = asText(model) ?? reply.model;
    const all = objects(steps ?? [event.step]);
    for (const each of [event, ...objects(errors).map((error) => ({ error })), ...all]) {
      reply.error ??= errorMessage(each);
    }
    const reason = INTERACTION_ENDS.get(status);
    if (reason || all.length)
      reply.choose(
        reason,
        all.some((step) => step.type === "function_call"),
      );
    if (isObject(usage) && !event.event_type?.startsWith?.("step.")) {
      reply.usage = {
        input: total(usage.total_input_tokens, usage.total_tool_use_tokens),
        cached: count(usage.total_cached_tokens),
        output: total(usage.total_output_tokens, usage.total_thought_tokens),
      };
    }
  }
}

/** @param {Json[]} events @param {Reply} reply */
function bedrockConverse(events, reply) {
  for (const event of events) {
    const update = event.contentBlockStart?.start ?? event.contentBlockDelta?.delta;
    const blocks = objects(event.output?.message?.content ?? [update]);
    const reason = (event.messageStop ?? event).stopReason;
    if (reason || blocks.length)
      reply.choose(
        reason,
        blocks.some((block) => isClientCall(block.toolUse)),
      );
    const { usage } = event.metadata ?? event;
    if (isObject(usage)) {
      const { inputTokens, cacheReadInputTokens, cacheWriteInputTokens, outputTokens } = usage;
      reply.usage = withCache(inputTokens, cacheReadInputTokens, cacheWriteInputTokens, outputTokens);
    }
    reply.error = errorMessage(event) ?? reply.error;
  }
}

/** @param {Json[]} events @param {Reply} reply */
function ollamaChat(events, reply) {
  for (const event of events) {
    reply.model = asText(event.model) ?? reply.model;
    reply.error = errorMessage(event) ?? reply.error;
    if (isObject(event.message)) reply.choose("", objects(event.message.tool_calls).length > 0);
    if (event.done) {
      reply.choose(event.done_reason || "stop", false);
      const cached = count(event.prompt_eval_cached_count);
      reply.usage = { input: count(event.prompt_eval_count), cached, output: count(event.eval_count) };
    }
  }
}

/** @type {Record<string, (events: Json[], reply: Reply) => void>} */
const READERS = {
  "openai.chat": openaiChat,
  "openai.responses": openaiResponses,
  "anthropic.messages": anthropicMessages,
  gemini,
  "gemini.interactions": geminiInteractions,
  "bedrock.converse": bedrockConverse,
  "ollama.chat": ollamaChat,
};

/** @param {string} protocol @param {Json[]} events */
function readReply(protocol, events) {
  const reply = new Reply();
  READERS[protocol]?.(events, reply);
  return reply;
}

module.exports = { readReply };
