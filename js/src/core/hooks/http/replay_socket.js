"use strict";
// A fake socket for node:http in a replay, so that Node's own parser builds the response.

const { Agent } = require("node:http");
const { Duplex } = require("node:stream");
const { setImmediate } = require("node:timers");
const { END, HEAD } = require("../../session.js");
const { decode } = require("../../values.js");
const { patch } = require("../patches.js");
const { wasInterrupted } = require("../playback.js");
const { pairsOf } = require("./client.js");
const { codingOf, compress } = require("./codings.js");

/** Discards what the request writes, and plays the recorded response as HTTP/1 bytes. */
class ReplaySocket extends Duplex {
  connecting = false;
  #stopped = new AbortController();
  #isChunked = false;
  /** @type {Buffer[]} */
  #body = [];
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  /** @type {(() => void) | undefined} */
  #onRead;
  #scheme;
  #real;
  #options;

  /**
   * @param {string} scheme
   * @param {Function} real The module's `request`.
   * @param {Record<string, any>} options
   */
  constructor(scheme, real, options) {
    super();
    this.#scheme = scheme;
    this.#real = real;
    this.#options = options;
  }

  /** Returns the request options that make node:http use this socket. */
  options() {
    const defaultPort = this.#scheme === "https:" ? 443 : 80;
    const agent = Object.assign(new Agent(), {
      protocol: this.#scheme,
      defaultPort,
      createConnection: () => this,
    });
    return { agent, protocol: this.#scheme };
  }

  /**
   * Answers the request once the agent has ended it.
   * @param {import("./exchange.js").Exchange} exchange @param {import("node:http").ClientRequest} request
   */
  attach(exchange, request) {
    if (this.#options.timeout) this.setTimeout(this.#options.timeout);
    for (const name of ["write", "end"]) {
      patch(request, name, (original, self, args) => {
        const wasOpen = !request.writableEnded;
        const result = original.apply(self, args);
        const [data, encoding] = args;
        if (wasOpen && data?.length && typeof data !== "function") {
          this.#body.push(
            Buffer.from(data, typeof encoding === "string" ? /** @type {any} */ (encoding) : undefined),
          );
        }
        if (wasOpen && name === "end") setImmediate(() => this.#answer(exchange, request));
        return result;
      });
    }
  }

  /** @param {import("./exchange.js").Exchange} exchange @param {import("node:http").ClientRequest} request */
  #answer({ call, method }, request) {
    if (this.destroyed || request.destroyed) return;
    if (call.answer) this.#serve(call.answer, method).catch((error) => this.destroy(error));
    else call.perform(() => this.#forward(request));
  }

  /** @param {import("../../session.js").Served} answer @param {string} method */
  async #serve(answer, method) {
    const { value: head, error, end } = answer.outcome;
    if (head) {
      await answer.turn(HEAD);
      /** @type {string[][]} */
      let headers = head.headers;
      let { chunks } = answer.outcome;
      const coding = codingOf(headers.find(([name]) => /^content-encoding$/i.test(name))?.[1]);
      if (coding && chunks.length) chunks = [compress(coding, Buffer.concat(chunks), end === "complete")];
      if (method !== "HEAD" && chunks.length) {
        // Redaction and compression change the length.
        const size = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
        const contentLength = (/** @type {string} */ old) =>
          end === "complete" ? size : Math.max(Number(old), size + 1);
        headers = headers.map(([name, old]) => [
          name,
          /^content-length$/i.test(name) ? `${contentLength(old)}` : old,
        ]);
      }
      this.#sendHead(`${head.version} ${head.status} ${head.reason}`, headers);
      for (const [at, chunk] of chunks.entries()) {
        await answer.turn(at + 1);
        await this.#send(chunk);
      }
    }
    if (wasInterrupted(answer)) return answer.stall(this.#stopped.signal);
    await answer.turn(END);
    if (error) this.destroy(decode(error));
    else this.#sendEnd(end === "complete");
  }

  /**
   * Makes the request for real, because the replay allows it, and relays the response.
   * @param {import("node:http").ClientRequest} request
   */
  #forward(request) {
    const real = this.#real({ ...this.#options, headers: request.getHeaders() });
    this.#stopped.signal.addEventListener("abort", () => real.res?.complete || real.destroy());
    real.on("error", (/** @type {Error} */ error) => this.destroy(error));
    real.on("response", async (/** @type {import("node:http").IncomingMessage} */ response) => {
      const { httpVersion, statusCode, statusMessage, rawHeaders } = response;
      this.#sendHead(`HTTP/${httpVersion} ${statusCode} ${statusMessage}`, pairsOf(rawHeaders));
      try {
        for await (const chunk of response) await this.#send(chunk);
      } catch {
        // `response.complete` is then false, which the next line passes on.
      }
      this.#sendEnd(response.complete);
    });
    real.end(Buffer.concat(this.#body));
  }

  /** @param {string} status @param {string[][]} headers */
  #sendHead(status, headers) {
    this.#isChunked = headers.some(
      ([name, value]) => /^transfer-encoding$/i.test(name) && /chunked/i.test(value),
    );
    const lines = [status, ...headers.map((pair) => pair.join(": "))];
    this.#timer?.refresh();
    this.push(Buffer.from(`${lines.join("\r\n")}\r\n\r\n`, "latin1"));
  }

  /**
   * Sends one chunk in its own turn of the event loop, as it arrived from the network.
   * @param {Buffer} chunk
   */
  async #send(chunk) {
    await new Promise(setImmediate);
    if (this.destroyed || !chunk.length) return;
    this.#timer?.refresh();
    const frame = [Buffer.from(`${chunk.length.toString(16)}\r\n`), chunk, Buffer.from("\r\n")];
    if (!this.push(this.#isChunked ? Buffer.concat(frame) : chunk)) {
      await new Promise((resolve) => {
        this.#onRead = () => resolve(null);
      });
    }
    await new Promise(setImmediate);
  }

  /** @param {boolean} complete */
  #sendEnd(complete) {
    if (this.destroyed) return;
    if (complete && this.#isChunked) this.push("0\r\n\r\n");
    this.push(null);
  }

  _read() {
    this.#onRead?.();
  }

  /** @param {any} _chunk @param {string} _encoding @param {() => void} done */
  _write(_chunk, _encoding, done) {
    done();
  }

  /** @param {Error | null} error @param {(error: Error | null) => void} done */
  _destroy(error, done) {
    clearTimeout(this.#timer);
    this.#stopped.abort();
    this.#onRead?.();
    done(error);
  }

  /** @param {number} milliseconds @param {() => void} [callback] */
  setTimeout(milliseconds, callback) {
    clearTimeout(this.#timer);
    this.#timer = milliseconds ? setTimeout(() => this.emit("timeout"), milliseconds).unref() : undefined;
    return callback && milliseconds ? this.once("timeout", callback) : this;
  }

  destroySoon() {
    this.end(() => this.destroy());
  }
}

/** @this {ReplaySocket} */
function returnThis() {
  return this;
}
Object.assign(ReplaySocket.prototype, {
  setNoDelay: returnThis,
  setKeepAlive: returnThis,
  ref: returnThis,
  unref: returnThis,
});

module.exports = { ReplaySocket };
