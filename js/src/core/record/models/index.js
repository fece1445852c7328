"use strict";
// Builds the GenAI attributes of a model call. They match those of Python's `providers` package.

const { requestedCalls } = require("./pending_calls.js");
const { asText, events } = require("./events.js");
const { readReply } = require("./replies.js");

/** @type {Record<string, string>} */
const VENDORS = {
  "openai.chat": "openai",
  "openai.responses": "openai",
  "anthropic.messages": "anthropic",
  gemini: "gcp.gemini",
  "gemini.interactions": "gcp.gemini",
  "bedrock.converse": "aws.bedrock",
  "ollama.chat": "ollama",
};
const OWNERS = invert({
  openai: "openai.com",
  anthropic: "anthropic.com",
  "azure.ai.openai": "openai.azure.com cognitiveservices.azure.com",
  "azure.ai.inference": "ai.azure.com",
  "gcp.gemini": "generativelanguage.googleapis.com",
  cerebras: "cerebras.ai",
  cohere: "cohere.ai cohere.com",
  deepseek: "deepseek.com",
  fireworks: "fireworks.ai",
  groq: "groq.com",
  huggingface: "huggingface.co",
  mistral_ai: "mistral.ai",
  ollama: "ollama.com",
  openrouter: "openrouter.ai",
  perplexity: "perplexity.ai",
  together: "together.ai together.xyz",
  x_ai: "x.ai",
});
const SETTINGS = invert({
  temperature: "temperature",
  top_p: "top_p topP",
  top_k: "top_k topK",
  max_tokens: "max_tokens max_completion_tokens max_output_tokens maxOutputTokens maxTokens num_predict",
  seed: "seed",
  frequency_penalty: "frequency_penalty frequencyPenalty",
  presence_penalty: "presence_penalty presencePenalty",
});
const FINISH_REASONS = invert({
  stop: "end_turn stop_sequence pause_turn compaction eos completed",
  length:
    "max_tokens max_output_tokens max_messages reasoning_deadline_exceeded model_length " +
    "model_context_window_exceeded continuation",
  tool_call: "tool_calls tool_use function_call",
  content_filter:
    "refusal safety recitation language blocklist prohibited_content spii image_safety image_recitation " +
    "image_prohibited_content guardrail_intervened content_filtered model_armor escalation " +
    "pup_limited_disabled",
  error:
    "failed malformed_function_call malformed_response malformed_model_output malformed_tool_use " +
    "unexpected_tool_call too_many_tool_calls missing_thought_signature schema_enforcement_failed server_timeout",
});

/**
 * Inverts a table of space-separated words, so that each word maps to its row's name.
 * @param {Record<string, string>} table
 * @returns {Map<string, string>}
 */
function invert(table) {
  return new Map(Object.entries(table).flatMap(([name, row]) => row.split(" ").map((word) => [word, name])));
}

/**
 * Returns the owner of a well-known host, or else the protocol's vendor.
 * @param {string} protocol @param {string} host
 */
function providerName(protocol, host) {
  if (host.endsWith(".googleapis.com") && host.includes("aiplatform.")) return "gcp.vertex_ai";
  if (/\.(amazonaws\.com|api\.aws)$/.test(host) && host.includes("bedrock")) return "aws.bedrock";
  const domains = host.split(".").map((_, at, labels) => labels.slice(at).join("."));
  return domains.map((domain) => OWNERS.get(domain)).find(Boolean) ?? VENDORS[protocol];
}

/** Returns the gen_ai.* attributes of a model request. @param {import("../../session.js").Effect} effect */
function requestAttributes({ name, request, details }) {
  const protocol = String(details?.protocol);
  const body = request.json ?? {};
  const url = URL.canParse(request.url) ? new URL(request.url) : undefined;
  const host = url?.hostname.replace(/\.$/, "") ?? "";
  /** @type {import("../../session.js").Attributes} */
  const attributes = {
    "gen_ai.operation.name": protocol === "gemini" ? "generate_content" : "chat",
    "gen_ai.provider.name": providerName(protocol, host),
    "gen_ai.request.model": name,
  };
  const stream = body.stream === undefined ? protocol === "ollama.chat" : body.stream;
  if (stream === true || /stream/i.test(url?.pathname.split(/[/:]/).at(-1) ?? ""))
    attributes["gen_ai.request.stream"] = true;
  const choices = body.n ?? body.generationConfig?.candidateCount;
  if (Number.isInteger(choices) && choices > 1) attributes["gen_ai.request.choice.count"] = choices;
  if (protocol.startsWith("openai"))
    attributes["user.id"] = asText(body.user) ?? asText(body.safety_identifier);
  if (protocol.startsWith("anthropic")) attributes["user.id"] = asText(body.metadata?.user_id);
  for (const [spelling, setting] of SETTINGS) {
    for (const owner of [
      body,
      body.generationConfig,
      body.generation_config,
      body.inferenceConfig,
      body.options,
    ]) {
      if (typeof owner?.[spelling] === "number") attributes[`gen_ai.request.${setting}`] ??= owner[spelling];
    }
  }
  return attributes;
}

/**
 * Returns a response's gen_ai.* attributes, and the tool calls that it requests.
 * @param {string} protocol @param {Buffer} body Decompressed, and whole or as much as arrived.
 */
function readResponse(protocol, body) {
  const found = events(body);
  return {
    attributes: responseAttributes(readReply(protocol, found)),
    asked: requestedCalls(protocol, found),
  };
}

/** @param {ReturnType<typeof readReply>} reply */
function responseAttributes({ id, model, error, usage, choices }) {
  const reasons = [...choices]
    .sort(([one], [other]) => one - other)
    .flatMap(([, { reason, callsTool }]) => {
      const wire = asText(reason)?.toLowerCase() ?? (error ? "error" : "");
      const normal = FINISH_REASONS.get(wire) ?? wire;
      return normal === "stop" && callsTool ? "tool_call" : normal || [];
    });
  return {
    "gen_ai.response.id": id,
    "gen_ai.response.model": model,
    "gen_ai.response.finish_reasons": reasons.length ? reasons : undefined,
    "gen_ai.usage.input_tokens": usage.input,
    "gen_ai.usage.cache_read.input_tokens": usage.cached,
    "gen_ai.usage.cache_creation.input_tokens": usage.written,
    "gen_ai.usage.output_tokens": usage.output,
    ...(error && { "error.type": "ModelError", "error.message": error }),
  };
}

module.exports = { readResponse, requestAttributes };
