"use strict";
// Records one HTTP request and its response, for any client.

const { isUtf8 } = require("node:buffer");
const { isDeepStrictEqual } = require("node:util");
const { BODY_BYTES, MIB } = require("../../config/limits.js");
const { Call, contained } = require("../../session.js");
const { pack } = require("../../values.js");
const callers = require("../callers.js");
const { noteMissedTools } = require("../tools/missed_tools.js");
const { codingOf, decompress } = require("./codings.js");
const { parseBody } = require("./body_parser.js");
const { detect, toolsAnswered } = require("./protocols.js");
const { isUpload } = require("./telemetry.js");

/** @typedef {{status: number, reason: string, version: string, headers: string[][], url?: string}} Head */

const RETRYABLE_STATUSES = [408, 409, 429];
const MAX_FAILURES = 32;
/** The response that a replay gives to a telemetry upload. */
const ACCEPTED = {
  status: 200,
  reason: "OK",
  version: "HTTP/1.1",
  headers: [["content-type", "application/json"]],
};
const IMMEDIATE = { turn: async () => {}, stall: async () => {}, overrun() {}, runInstead() {} };

/** A client's hook reports to this what is sent and received. No method throws. */
class Exchange {
  /** The number of requests in progress that may still be opening a connection. */
  static connecting = 0;

  call = new Call();
  finished = false;
  #begun = false;
  #lost = false;
  #isConnecting = false;
  #status = 0;
  #size = 0;
  #sentSize = 0;
  /** @type {(Buffer | string)[]} */
  #sent = [];
  /** @type {import("../../session.js").Effect} */
  #effect;
  /** Called if the run ends while the response is still open. */
  finishEarly = () => this.finish({ end: "unfinished" });
  #onRunEnd = () => this.finishEarly();

  /**
   * @param {import("../../session.js").Scope} scope @param {string} method @param {URL} url
   * @param {Record<string, string>} headers With lower-case names. More may be added until `begin`.
   */
  constructor(scope, method, url, headers) {
    this.scope = scope;
    this.method = method;
    this.url = url;
    this.headers = headers;
    const href = url.href.replace(/#.*/s, "");
    this.#effect = {
      kind: "http",
      name: `${method} ${url.host}${url.pathname}`,
      request: { method, url: href },
      site: callers.site(scope.session.root),
      details: {},
      attributes: {
        "http.request.method": method,
        "url.full": href,
        "server.address": url.hostname,
        "server.port": Number(url.port) || (url.protocol === "https:" ? 443 : 80),
      },
    };
  }

  /** Reports that the real request is about to be made. */
  connect() {
    if (!this.#isConnecting) Exchange.connecting += 1;
    this.#isConnecting = true;
  }

  /** Reports a part of the request's body. @param {Uint8Array | string} data */
  sent(data) {
    if (this.#begun) return;
    this.#sentSize += data.length;
    if (this.#sentSize <= BODY_BYTES) this.#sent.push(typeof data === "string" ? data : Buffer.from(data));
  }

  /** Passes the request to the session. `whole` is false if it ended before all of it was sent. */
  begin({ whole = true } = {}) {
    if (this.#begun) return this.call;
    this.#begun = true;
    const { session } = this.scope;
    contained(session, "describing an HTTP request", () => {
      if (isUpload(this.method, this.url, this.headers)) {
        const outcome = { value: ACCEPTED, chunks: [Buffer.from("{}")], times: [0, 0], end: "complete" };
        this.call.answer = session.live ? null : { ...IMMEDIATE, outcome };
        return;
      }
      for (const [name, value] of Object.entries(this.headers)) session.learnHeader(name, value);
      this.#describe(whole);
      this.call = session.begin(this.scope, this.#effect);
    });
    this.#sent = [];
    return this.call;
  }

  /** Reports the response's status and headers. @param {Head} head */
  opened(head) {
    this.begin({ whole: false }); // A server may answer before it has read the request.
    this.#connected();
    this.#status = head.status;
    contained(this.scope.session, "reading a response's headers", () => {
      this.call.opened(head);
      this.scope.session.state.unfinished.add(this.#onRunEnd);
    });
  }

  /** Reports a chunk of the response's body. @param {Uint8Array} data Decompressed. */
  received(data) {
    if (this.finished || this.#lost || !data.length) return;
    this.#size += data.length;
    if (this.#size > BODY_BYTES) this.giveUp(`is larger than ${BODY_BYTES / MIB} MiB`);
    else contained(this.scope.session, "reading a response", () => this.call.chunk(Buffer.from(data)));
  }

  /**
   * Gives up recording the response. `problem` completes the sentence "The response ...".
   * @param {string} problem
   */
  giveUp(problem) {
    if (!this.#lost && this.call.spanId) this.#gap(`response ${problem}`);
    this.#lost = true;
  }

  /**
   * Ends the exchange. An `end` of "closed" with an error means that the agent aborted it.
   * @param {{error?: unknown, end?: string}} [ending]
   */
  finish({ error, end = "complete" } = {}) {
    if (this.finished) return;
    this.begin({ whole: false });
    this.#connected();
    this.finished = true;
    const { session } = this.scope;
    const status = this.#status;
    contained(session, "ending a response", () => {
      const { unfinished, failedRequests } = session.state;
      unfinished.delete(this.#onRunEnd);
      if (error !== undefined || end === "cut" || RETRYABLE_STATUSES.includes(status) || status >= 500) {
        failedRequests.push({
          request: this.#effect.request,
          first: this.#effect.retryOf ?? this.call.spanId,
        });
        failedRequests.splice(0, failedRequests.length - MAX_FAILURES);
      }
      const attributes = {
        "http.response.status_code": status || null,
        ...(status >= 400 && { "error.type": `HTTP ${status}` }),
      };
      this.call.finish(null, { error, end: this.#lost ? "lost" : end, attributes });
    });
  }

  #connected() {
    if (this.#isConnecting) Exchange.connecting -= 1;
    this.#isConnecting = false;
  }

  /** Adds the body to the effect, and detects a model call or a retry. @param {boolean} whole */
  #describe(whole) {
    const effect = this.#effect;
    const body = whole ? this.#body() : null;
    const json = body ? parseJsonBody(this.scope.session, body) : undefined;
    if (body === null) {
      effect.details = { partial: true };
      if (whole) this.#gap(`request is larger than ${BODY_BYTES / MIB} MiB`);
    } else if (json) {
      effect.request.json = json;
      const found = this.method === "POST" && detect(this.url.pathname, json);
      if (found) {
        Object.assign(effect, { kind: "model", name: found.model, details: { protocol: found.protocol } });
        if (!this.scope.session.live) effect.sent = { headers: this.headers, body };
        noteMissedTools(this.scope, this.headers["user-agent"], () => toolsAnswered(json));
      }
    } else if (body.length) {
      const boundary = /boundary="?([^";]+)/.exec(this.headers["content-type"] ?? "")?.[1];
      const bytes = Buffer.from(body);
      // A multipart boundary is random, so it is replaced to let a replay match the body.
      const normalized =
        boundary && Buffer.from(bytes.toString("latin1").replaceAll(boundary, "BOUNDARY"), "latin1");
      effect.request.body = pack(normalized || bytes);
    }
    if (!this.scope.session.live && body?.length === 0) effect.sent = { headers: this.headers, body };
    const { failedRequests } = this.scope.session.state;
    const failed = failedRequests.findIndex(({ request }) => isDeepStrictEqual(request, effect.request));
    const first = failed < 0 ? null : failedRequests.splice(failed, 1)[0].first;
    if (!this.#isFirstAttempt()) effect.retryOf = first;
  }

  /** @returns {Buffer | string | null} Null if it is too large. */
  #body() {
    if (this.#sentSize > BODY_BYTES) return null;
    const coding = codingOf(this.headers["content-encoding"]);
    if (this.#sent.length === 1 && !coding) return this.#sent[0];
    const body = Buffer.concat(this.#sent.map((part) => Buffer.from(part)));
    try {
      return coding ? decompress(coding, body) : body;
    } catch {
      return body;
    }
  }

  /** True if the SDK's headers say that this is a new request from the agent, and not a retry. */
  #isFirstAttempt() {
    return (
      this.headers["x-stainless-retry-count"] === "0" || /attempt=1\b/.test(this.headers["amz-sdk-request"])
    );
  }

  /** @param {string} problem */
  #gap(problem) {
    this.scope.session.gap(
      `${this.#effect.name} passed through unrecorded, because its ${problem}. ` +
        "Make the call inside a tool() function that returns only what the agent needs.",
      { blocksReplay: !this.scope.tool },
    );
  }
}

/** Returns the parsed body if it is one JSON object. @param {object} run @param {Buffer | string} body */
function parseJsonBody(run, body) {
  if (!/^\s*\{/.test(body.slice(0, 256).toString()) || (typeof body !== "string" && !isUtf8(body)))
    return undefined;
  try {
    return parseBody(run, body.toString());
  } catch {
    return undefined;
  }
}

module.exports = { Exchange };
