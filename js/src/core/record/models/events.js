"use strict";
// Splits a response body into JSON objects, whatever its framing, and even if it is truncated.

const STRUCTURE = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}]/g;
const AWS_PRELUDE_BYTES = 12;

/** @param {unknown} value @returns {value is Record<string, any>} */
function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** @param {string} text @returns {any} */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Returns the body's events. The framing is detected from the bytes, because gateways and error pages
 * mislabel it.
 * @param {Buffer} body @returns {Record<string, any>[]}
 */
function events(body) {
  if (body[0] === 0) return awsEvents(body); // An AWS frame starts with the high byte of its length.
  const text = body.toString().trimStart();
  return /^[{[]/.test(text) ? jsonValues(text) : serverSentEvents(text);
}

/** Parses one object, JSON lines, or the objects in an array. @param {string} text */
function jsonValues(text) {
  const whole = text.startsWith("{") && parsed(text);
  if (whole) return [whole];
  const values = [];
  let [depth, start] = [0, 0];
  for (const { 0: mark, index } of text.matchAll(STRUCTURE)) {
    if (mark === "{" && depth++ === 0) start = index;
    else if (mark === "}" && --depth === 0) values.push(parsed(text.slice(start, index + 1)));
  }
  return values.filter(isObject);
}

/** @param {string} text */
function serverSentEvents(text) {
  const blocks = text.replace(/\r\n?/g, "\n").split("\n\n");
  return blocks.flatMap((block) => {
    const lines = block.split("\n").filter((line) => line.startsWith("data:"));
    const data = lines.map((line) => line.slice(line[5] === " " ? 6 : 5)).join("\n");
    // Gemini interrupts a stream with its error as bare JSON.
    const found = jsonValues(data || (/^\s*\{/.test(block) ? block : ""));
    return found.length || !data || !/^event: ?error$/m.test(block) ? found : [{ error: data }];
  });
}

/**
 * Returns each AWS frame as `{eventType: payload}`. A `chunk` frame wraps the model's own event, which is
 * unwrapped.
 * @param {Buffer} body
 */
function awsEvents(body) {
  const found = [];
  for (let at = 0; at + AWS_PRELUDE_BYTES <= body.length; ) {
    const end = at + body.readUInt32BE(at);
    const headers = body.subarray(at + AWS_PRELUDE_BYTES).subarray(0, body.readUInt32BE(at + 4));
    if (end > body.length || end <= at + AWS_PRELUDE_BYTES) break;
    let payload = parsed(body.toString("utf8", at + AWS_PRELUDE_BYTES + headers.length, end - 4)) ?? {};
    const kind = awsHeader(headers, ":event-type");
    if (kind === "chunk") payload = parsed(Buffer.from(String(payload.bytes), "base64").toString());
    if (kind) found.push(kind === "chunk" ? payload : { [kind]: payload });
    else {
      const named = awsHeader(headers, ":error-message") ?? awsHeader(headers, ":exception-type");
      found.push({ error: errorMessage(payload) ?? named });
    }
    at = end;
  }
  return found.filter(isObject);
}

/**
 * Returns a string header, which is encoded as its name, the byte 7, a length and the text.
 * @param {Buffer} headers @param {string} name
 */
function awsHeader(headers, name) {
  const found = headers.indexOf(`${name}\x07`);
  const at = found + name.length + 3;
  if (found < 0 || at > headers.length) return undefined;
  return headers.toString("utf8", at, at + headers.readUInt16BE(at - 2));
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" && value ? value : undefined;
}

/** @param {unknown} value */
function objects(value) {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

/**
 * Returns the message of an error body or error event, in any provider's format.
 * @param {Record<string, any>} event
 */
function errorMessage({ error, detail, message, Message }) {
  if (error && (typeof error !== "object" || Object.keys(error).length)) {
    return asText(error) ?? asText(error.message) ?? JSON.stringify(error);
  }
  if (!detail) return asText(message) ?? asText(Message);
  return (
    asText(detail) ??
    asText(
      objects(detail)
        .map((item) => item.msg)
        .join("; "),
    )
  );
}

/**
 * Returns Anthropic's events without the start event of any block that ends as incomplete.
 * @param {Record<string, any>[]} all
 */
function completeBlocks(all) {
  const [starts, incomplete] = [new Map(), new Set()];
  for (const event of all) {
    if (event.type === "content_block_start") starts.set(event.index, event);
    if (event.type === "content_block_stop" && event.incomplete) incomplete.add(starts.get(event.index));
  }
  return all.filter((event) => !incomplete.has(event));
}

/**
 * True if Bedrock's `toolUse` starts a call for the agent to run, and not for the server.
 * @param {any} use
 */
function isClientCall(use) {
  return Boolean(use?.name) && use.type !== "server_tool_use";
}

/** The built-in tools of the Responses protocol that an agent runs, with the field of their arguments. */
const AGENT_TOOLS = new Map([
  ["shell_call", "action"],
  ["local_shell_call", "action"],
  ["apply_patch_call", "operation"],
  ["computer_call", "actions"],
]);

/**
 * Returns the call that an item of the Responses protocol asks the agent to run, if it is one.
 * @param {Record<string, any>} item @returns {{name: string, given: unknown} | undefined}
 */
function agentCall(item) {
  if (item.type === "function_call" || item.type === "custom_tool_call") {
    return { name: item.name, given: item.arguments };
  }
  const field = AGENT_TOOLS.get(item.type);
  const isLocal = field ? (item.environment?.type ?? "local") === "local" : item.execution === "client";
  if (!isLocal || !asText(item.type)?.endsWith("_call")) return undefined;
  return { name: item.type.slice(0, -"_call".length), given: item[field ?? "arguments"] };
}

module.exports = {
  agentCall,
  asText,
  completeBlocks,
  errorMessage,
  events,
  isClientCall,
  isObject,
  objects,
  parsed,
};
