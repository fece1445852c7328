"use strict";
// Hooks node:http and node:https, which axios, node-fetch, got and the AWS SDK use.

const { errorMonitor } = require("node:events");
const { BODY_BYTES, MIB } = require("../../config/limits.js");
const { hideOurFrames } = require("../../errors.js");
const { withoutHooks, contained, current } = require("../../session.js");
const { patch } = require("../patches.js");
const { codingOf, decompress } = require("./codings.js");
const { Exchange } = require("./exchange.js");

/** @typedef {import("node:http").ClientRequest} ClientRequest */
/** @typedef {import("node:http").IncomingMessage} IncomingMessage */

/**
 * Merges the arguments of `request` into one options object.
 * @param {any[]} args @returns {Record<string, any>}
 */
function optionsOf([first, second]) {
  const isUrl = typeof first === "string" || first instanceof URL;
  if (!isUrl) return { ...first };
  const options = require("node:url").urlToHttpOptions(new URL(first));
  return { ...options, ...(typeof second === "object" && second) };
}

/** @param {string} scheme @param {Record<string, any>} options @param {ClientRequest} request */
function urlOf(scheme, options, { host, path }) {
  // A request through a proxy has the full URL as its path.
  if (/^https?:\/\//.test(path)) return new URL(path);
  const origin = `${scheme}//${host.includes(":") ? `[${host}]` : host}:${options.port ?? ""}`;
  return new URL(origin + (path.startsWith("/") ? path : `/${path}`));
}

/** Converts Node's flat list of header names and values to pairs. @param {string[]} raw */
function pairsOf(raw) {
  return raw.flatMap((name, at) => (at % 2 ? [] : [[name, raw[at + 1]]]));
}

/**
 * Records one request by patching its methods and listening to it, so that the agent keeps the real objects.
 */
class RequestWatcher {
  /** True once the agent has destroyed the request or the response. */
  isAbandoned = false;
  /** A compressed body, which is decompressed as a whole at the end. @type {Buffer[]} */
  #compressed = [];
  #compressedSize = 0;
  #coding = "";

  /** @param {Exchange} exchange @param {ClientRequest} request @param {Record<string, any>} options */
  constructor(exchange, request, options) {
    this.exchange = exchange;
    this.request = request;
    this.options = options;
    exchange.finishEarly = () => this.#finish({ end: "unfinished" });
    let depth = 0;
    for (const name of ["write", "end"]) {
      patch(request, name, (original, self, args) => {
        const wasOpen = !depth && !request.writableEnded;
        depth += 1;
        try {
          const result = original.apply(self, args);
          if (wasOpen) this.#guard(() => this.#onWrite(args, name === "end"));
          return result;
        } finally {
          depth -= 1;
        }
      });
    }
    this.#watchDestroy(request);
    request.on(errorMonitor, (error) =>
      this.#finish({ error: hideOurFrames(error), end: this.#endReason() }),
    );
    request.on("close", () => {
      const response = Reflect.get(request, "res");
      if (response?.upgrade) {
        this.#guard(() => this.#onResponse(response));
        exchange.giveUp("switched to another protocol, such as WebSocket");
      }
      if (!response || response.upgrade) this.#finish({ end: this.#endReason() });
    });
    request.prependListener("response", (response) => {
      this.#guard(() => this.#onResponse(response));
      // Node discards a response that has no listener.
      if (request.listenerCount("response") === 1) response.resume();
    });
  }

  /** @param {() => void} run */
  #guard(run) {
    contained(this.exchange.scope.session, "following an HTTP request", run);
  }

  /** @param {any[]} args @param {boolean} isLast */
  #onWrite([data, encoding], isLast) {
    if (data instanceof Uint8Array) this.exchange.sent(data);
    else if (typeof data === "string") {
      this.exchange.sent(
        typeof encoding === "string" ? Buffer.from(data, /** @type {any} */ (encoding)) : data,
      );
    }
    const given = Array.isArray(this.options.headers) ? pairsOf(this.options.headers.flat()) : [];
    for (const [name, value] of [...given, ...Object.entries(this.request.getHeaders())]) {
      this.exchange.headers[String(name).toLowerCase()] = String(value);
    }
    if (isLast) this.exchange.begin();
  }

  /**
   * Detects when the agent destroys a stream. Node destroys it too, but only after the socket has closed.
   * @param {ClientRequest | IncomingMessage} stream
   */
  #watchDestroy(stream) {
    patch(stream, "destroy", (original, self, args) => {
      this.isAbandoned ||= !this.request.socket?.destroyed;
      return original.apply(self, args);
    });
  }

  #endReason() {
    if (this.isAbandoned) return "closed";
    return Reflect.get(this.request, "res") ? "cut" : "complete";
  }

  /** @param {IncomingMessage} response */
  #onResponse(response) {
    const { statusCode: status = 0, statusMessage: reason = "", httpVersion, rawHeaders } = response;
    this.exchange.opened({ status, reason, version: `HTTP/${httpVersion}`, headers: pairsOf(rawHeaders) });
    this.#coding = codingOf(response.headers["content-encoding"]);
    patch(response, "push", (original, self, args) => {
      this.#guard(() => this.#onChunk(args[0], response));
      return original.apply(self, args);
    });
    this.#watchDestroy(response);
    response.on("close", () => this.#finish({ end: this.#endReason() }));
  }

  /** @param {Buffer | null} chunk @param {IncomingMessage} response */
  #onChunk(chunk, response) {
    if (chunk === null) return this.#finish({ end: response.complete ? "complete" : this.#endReason() });
    if (!this.#coding) return this.exchange.received(chunk);
    this.#compressedSize += chunk.length;
    if (this.#compressedSize <= BODY_BYTES) this.#compressed.push(Buffer.from(chunk));
    else this.exchange.giveUp(`is larger than ${BODY_BYTES / MIB} MiB`);
  }

  /** @param {{error?: unknown, end: string}} ending */
  #finish(ending) {
    if (this.exchange.finished) return;
    if (!this.exchange.call.spanId) this.#guard(() => this.#onWrite([], false));
    try {
      if (this.#compressed.length)
        this.exchange.received(decompress(this.#coding, Buffer.concat(this.#compressed.splice(0))));
    } catch {
      this.exchange.giveUp(`could not be decompressed from ${this.#coding}, which redaction needs`);
    }
    this.exchange.finish(ending);
  }
}

/**
 * Makes a request, over the network or in a replay over a fake socket. `real` is the module's `request`.
 * @param {string} scheme @param {Function} real @param {any[]} args
 */
function start(scheme, real, args) {
  const scope = current();
  if (!scope) return real(...args);
  const { session } = scope;
  /** @type {Record<string, any>} */
  let options;
  try {
    options = optionsOf(args);
  } catch {
    return real(...args); // Let Node throw its own error for the arguments.
  }
  const socket = session.live
    ? null
    : new (require("./replay_socket.js").ReplaySocket)(scheme, real, options);
  const callback = args.find((arg) => typeof arg === "function");
  /** @type {ClientRequest} */
  const request = withoutHooks(() =>
    socket ? real({ ...options, ...socket.options() }, callback) : real(...args),
  );
  contained(session, "describing an HTTP request", () => {
    const exchange = new Exchange(scope, request.method, urlOf(scheme, options, request), {});
    new RequestWatcher(exchange, request, options);
    if (socket) socket.attach(exchange, request);
    else exchange.connect();
  });
  return request;
}

function install() {
  for (const scheme of ["http:", "https:"]) {
    const client = require(`node:${scheme.slice(0, -1)}`);
    const { request } = client;
    patch(client, "request", (real, _, args) => start(scheme, real, args));
    patch(client, "get", (real, self, args) =>
      current() ? start(scheme, request, args).end() : real.apply(self, args),
    );
  }
}

module.exports = { install, pairsOf };
