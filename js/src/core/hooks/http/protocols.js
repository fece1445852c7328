"use strict";
// Recognises a model call by its path and body on any host, as Python's `providers` package does.

/** @param {unknown} value */
const text = (value) => (typeof value === "string" ? value : "");

/** @param {string} path */
function routeOf(path) {
  return require("node:querystring").unescape(path).replace(/\/+$/, "");
}

/**
 * Returns the protocol and model of a POST, or null if it is not a model call.
 * @param {string} path @param {any} body @returns {{protocol: string, model: string} | null}
 */
function detect(path, body) {
  const route = routeOf(path);
  const hasMessages = Array.isArray(body.messages);
  const isNamed = typeof body.model === "string";
  /** @param {RegExp} pattern */
  const part = (pattern) => pattern.exec(route)?.[1] ?? "";
  const deployed = text(body.model) || part(/\/deployments\/([^/]*)/);
  const hosted = part(/\/model\/(.*)\/invoke[\w-]*$/) || part(/\/models\/([^/]*):(?:streamR|r)awPredict$/);

  if (hasMessages && route.endsWith("/chat/completions")) return { protocol: "openai.chat", model: deployed };
  if (route.endsWith("/responses")) {
    const hasInput = ["input", "previous_response_id", "conversation"].some((field) => field in body);
    if (body.prompt?.id || (hasInput && (isNamed || path.includes("/openai/")))) {
      return { protocol: "openai.responses", model: deployed };
    }
  }
  const isHosted = "anthropic_version" in body && !["", "count-tokens"].includes(hosted);
  if (hasMessages && (route.endsWith("/messages") ? isNamed : isHosted)) {
    return { protocol: "anthropic.messages", model: text(body.model) || hosted };
  }
  if (body.contents && typeof body.contents === "object" && /:(streamG|g)enerateContent$/.test(route)) {
    return { protocol: "gemini", model: part(/([^/]*):\w+$/) };
  }
  const asked = text(body.model ?? body.agent);
  const links = ["input", "previous_interaction_id", "continuation_token"];
  if (asked && route.endsWith("/interactions") && links.some((field) => field in body)) {
    return { protocol: "gemini.interactions", model: asked.replace(/^models\//, "") };
  }
  if ((hasMessages || "promptVariables" in body) && /\/model\/.*\/converse(-stream)?$/.test(route)) {
    return { protocol: "bedrock.converse", model: part(/\/model\/(.*)\/[^/]*$/) };
  }
  // Web chat apps use this path too, with messages made of `parts`.
  if (hasMessages && isNamed && route.endsWith("/api/chat") && !body.messages[0]?.parts) {
    return { protocol: "ollama.chat", model: body.model };
  }
  return null;
}

/** @param {any} value @returns {any[]} */
const asArray = (value) => (Array.isArray(value) ? value : []);

/** Returns a message and its parts, in any protocol. @param {any} item */
const piecesOf = (item) => [
  item,
  ...asArray(item?.tool_calls),
  ...asArray(item?.content),
  ...asArray(item?.parts),
];

/** @param {any} piece */
function isResult(piece) {
  const isTyped = ["tool_result", "function_call_output", "function_result"].includes(piece?.type);
  return isTyped || piece?.role === "tool" || piece?.functionResponse || piece?.toolResult;
}

/** @param {any} piece */
function toolAskedBy(piece) {
  const isTyped = piece?.type === "tool_use" || piece?.type === "function_call";
  return text((isTyped ? piece : (piece?.function ?? piece?.functionCall ?? piece?.toolUse))?.name);
}

/** Returns the names of the offered tools whose results end the request's conversation. @param {any} body */
function toolsAnswered(body) {
  const history = asArray(body.messages ?? body.input ?? body.contents);
  const requestIndex = history.findLastIndex((item) => !piecesOf(item).some(isResult));
  if (requestIndex === history.length - 1) return [];
  const offered = JSON.stringify(body.tools ?? body.toolConfig ?? null);
  const names = piecesOf(history[requestIndex]).map(toolAskedBy);
  return names.filter((name) => name && offered.includes(`"name":${JSON.stringify(name)}`));
}

module.exports = { detect, toolsAnswered };
