"use strict";
// Hooks the global fetch. A request is one effect, together with any redirects that fetch follows.

const { scheduler } = require("node:timers/promises");
const { BODY_BYTES } = require("../../config/limits.js");
const { hideOurFrames } = require("../../errors.js");
const { HEAD, withoutHooks, contained, current, processSession, within } = require("../../session.js");
const { patch } = require("../patches.js");
const playback = require("../playback.js");
const { fromNetwork, fromRecording, relay } = require("./body.js");
const { Exchange } = require("./exchange.js");

/**
 * A request that is ready to be performed or replayed.
 * @typedef {object} Outgoing
 * @property {Exchange} exchange
 * @property {any[]} args What to call the real fetch with.
 * @property {AbortSignal | null} signal
 * @property {Promise<unknown>} [copied] For a body that is read asynchronously, settles once the exchange
 *   has it.
 * @property {boolean} [isStream] The body is seen only as it is sent.
 */

const NO_BODY = [101, 103, 204, 205, 304];
const STANDARD_METHODS = /^(delete|get|head|options|post|put)$/i;
/** Frees the connection of a response that is garbage-collected unread, as fetch itself does. */
const unreadResponses = new FinalizationRegistry((/** @type {ReadableStream} */ body) => {
  if (!body.locked) body.cancel().catch(() => {});
});

/**
 * Describes a call of fetch. Returns null if it needs no network, or if fetch will reject it.
 * @param {import("../../session.js").Scope} scope @param {any[]} args @returns {Outgoing | null}
 */
function describe(scope, args) {
  const [input, init] = args;
  try {
    const isRequest = input instanceof Request;
    const url = new URL(isRequest ? input.url : input);
    const signal = (init?.signal === undefined && isRequest ? input.signal : init?.signal) ?? null;
    if (!/^https?:$/.test(url.protocol) || signal?.aborted) return null;
    const { body, headers } = init ?? {};
    const method = String(init?.method ?? "GET");
    const hasIteratorHeaders = typeof headers?.next === "function";
    if (
      !isRequest &&
      !hasIteratorHeaders &&
      (body === undefined || body === null || typeof body === "string")
    ) {
      const normalizedMethod = STANDARD_METHODS.test(method) ? method.toUpperCase() : method;
      const exchange = new Exchange(
        scope,
        normalizedMethod,
        url,
        Object.fromEntries(new Headers(headers ?? {})),
      );
      if (body) exchange.sent(body);
      return { exchange, args, signal };
    }
    return describeWithRequest(scope, url, input, init, signal);
  } catch {
    return null;
  }
}

/**
 * Describes a call with any other kind of body, by letting `Request` convert the body to bytes.
 * @param {import("../../session.js").Scope} scope @param {URL} url @param {any} input @param {any} init
 * @param {AbortSignal | null} signal @returns {Outgoing}
 */
function describeWithRequest(scope, url, input, init, signal) {
  const isStream = Boolean(init?.body?.[Symbol.asyncIterator]) && !init.body.locked && scope.session.live;
  async function* watched() {
    for await (const chunk of init.body) {
      if (typeof chunk === "string" || chunk instanceof Uint8Array) exchange.sent(chunk);
      yield chunk;
    }
    exchange.begin();
  }
  const request = new Request(input, isStream ? { ...init, body: watched() } : init);
  const exchange = new Exchange(scope, request.method, url, Object.fromEntries(request.headers));
  const copy = request.body && !isStream ? request.clone().body : null;
  // A cloned Request can lose the link to its signal when it is garbage-collected, so pass the signal again.
  const args = [request, { signal, dispatcher: init?.dispatcher, referrer: request.referrer }];
  return { exchange, args, signal, isStream, copied: copy ? readInto(exchange, copy) : undefined };
}

/**
 * Copies a request's body into the exchange.
 * @param {Exchange} exchange @param {ReadableStream<Uint8Array>} stream
 */
async function readInto(exchange, stream) {
  const reader = stream.getReader();
  try {
    for (let size = 0; size <= BODY_BYTES; ) {
      const { value } = await reader.read();
      if (!value) break;
      size += value.length;
      exchange.sent(value);
    }
    reader.cancel().catch(() => {});
    exchange.begin();
  } catch {
    // The request fails with the same error.
  }
}

/**
 * Sets the properties that the Response constructor cannot set, on the response and on its clones.
 * @param {Response} response @param {Record<string, unknown>} properties
 */
function withProperties(response, properties) {
  const clone = () => withProperties(Response.prototype.clone.call(response), properties);
  for (const [name, value] of Object.entries({ ...properties, clone })) {
    Object.defineProperty(response, name, { value, configurable: true, writable: name === "clone" });
  }
  return response;
}

/** @param {Function} real @param {Outgoing} outgoing @returns {Promise<Response>} */
function perform(real, { exchange, args, signal, copied }) {
  /** @param {Response} response */
  function opened(response) {
    const { status, statusText, ok, url, redirected, type, headers } = response;
    const relayed = contained(exchange.scope.session, "reading a response", () => {
      const head = { status, reason: statusText, version: "HTTP/1.1", headers: [...headers] };
      exchange.opened(redirected ? { ...head, url } : head);
      if (!response.body) return exchange.finish();
      if (!(response.body instanceof ReadableStream)) {
        exchange.giveUp("came from another implementation of fetch");
        return exchange.finish();
      }
      const body = relay(exchange, fromNetwork(response.body), signal);
      const made = new Response(body, { headers });
      unreadResponses.register(made, body);
      return withProperties(made, { status, statusText, ok, url, redirected, type, headers });
    });
    return relayed ?? response;
  }
  /** @param {unknown} error @returns {never} */
  function failed(error) {
    exchange.finish({ error: hideOurFrames(error), end: signal?.aborted ? "closed" : "complete" });
    throw error;
  }
  exchange.connect();
  const start = () => exchange.call.perform(() => real(...args));
  // Given a plain body, fetch runs none of the agent's code, so the hooks can skip its reads of the clock.
  const isPlain = processSession()?.live && !(args[0] instanceof Request);
  /** @type {Promise<Response>} */
  const started = Promise.resolve(isPlain ? within(null, start) : start());
  // The request may fail before a body in memory is copied, so wait for that, but only for one turn of the
  // event loop: an endless body must not delay the response.
  const waitForCopy = () => Promise.race([copied, scheduler.yield()]); // Fake timers leave it alone.
  return (copied ? started.finally(waitForCopy) : started).then(opened, failed);
}

/** @param {import("../../session.js").Served} answer @param {Outgoing} outgoing */
async function serve(answer, { exchange, signal }) {
  try {
    if (answer.outcome.value) await playback.unlessAborted(answer.turn(HEAD), signal);
    else await playback.result(answer, signal);
  } catch (error) {
    exchange.finish({ error, end: signal?.aborted ? "closed" : "complete" });
    throw error;
  }
  const head = answer.outcome.value;
  const { status, reason, headers, url } = head;
  exchange.opened(head);
  const hasBody = exchange.method !== "HEAD" && !NO_BODY.includes(status);
  if (!hasBody) exchange.finish();
  const response = new Response(hasBody ? relay(exchange, fromRecording(answer), signal) : null, { headers });
  return withProperties(response, {
    status,
    statusText: reason ?? "",
    ok: status >= 200 && status < 300,
    url: url ?? exchange.url.href.replace(/#.*/s, ""),
    redirected: Boolean(url),
    type: "basic",
  });
}

/** @param {Function} real @param {Outgoing} outgoing */
function send(real, outgoing) {
  const { answer } = outgoing.exchange.begin();
  return answer ? serve(answer, outgoing) : perform(real, outgoing);
}

function install() {
  if (typeof globalThis.fetch !== "function") return;
  patch(globalThis, "fetch", (real, self, args) => {
    const scope = current();
    const outgoing = scope && withoutHooks(() => describe(scope, args));
    if (!outgoing) return real.apply(self, args);
    if (!outgoing.copied && !outgoing.isStream) return send(real, outgoing);
    return scope.session.live ? perform(real, outgoing) : outgoing.copied?.then(() => send(real, outgoing));
  });
}

module.exports = { install };
