"use strict";
// Sends spans as OTLP over HTTP. Only the standard exporter's serializer is used. The exporter itself treats
// a login page or a partial success as an acknowledgement, after which we would delete the spool file.

const { buffer } = require("node:stream/consumers");
const { gzipSync } = require("node:zlib");
const { SpanKind, SpanStatusCode, TraceFlags } = require("@opentelemetry/api");
const { ProtobufTraceSerializer } = require("@opentelemetry/otlp-transformer");
const { resourceFromAttributes } = require("@opentelemetry/resources");
const { causeOf } = require("../../core/config/errors.js");
const { FLUSH_SECONDS, MIB } = require("../../core/config/limits.js");
const names = require("../../core/record/names.js");
const { toHrTime } = require("../times.js");

/** @typedef {import("./outbox.js").Span} Span */

const TIMEOUT_MS = 10_000;
/** A quarter of gRPC's default limit, so that an intermediate collector can merge a few requests. */
const REQUEST_BYTES = MIB;
const SPAN_OVERHEAD_BYTES = 256;
const SCOPE = { name: names.SCOPE };

/** The collector is not accepting any spans at the moment. */
class NotSent extends Error {}
/** The collector rejected these spans, but may accept others. */
class SpansRefused extends Error {}

/** The client of one collector. */
class Collector {
  #server;
  /** When the oldest unanswered request was made, or 0. */
  #waitingSince = 0;

  /** @param {import("./address.js").Server} server */
  constructor(server) {
    this.#server = server;
  }

  /**
   * Returns a description of the problem if a request has gone unanswered for longer than an exit would wait.
   */
  timeoutProblem() {
    const isSilent = this.#waitingSince && Date.now() - this.#waitingSince > FLUSH_SECONDS * 1000;
    return isSilent ? `${this.#server.url} does not answer` : undefined;
  }

  /**
   * Sends spans, with their resource's attributes. Throws unless the collector acknowledges every one.
   * @param {Span[]} spans @param {Record<string, any>} attributes
   */
  async send(spans, attributes) {
    const resource = resourceFromAttributes(attributes);
    for (const batch of batches(spans)) {
      const request = ProtobufTraceSerializer.serializeRequest(
        batch.map((span) => toReadableSpan(span, resource)),
      );
      if (!request) throw new SpansRefused("a span could not be encoded");
      this.#checkResponse(await this.#post(gzipSync(request)));
    }
  }

  /** @param {Buffer} body */
  async #post(body) {
    const { url, token, authority } = this.#server;
    const headers = {
      "content-type": "application/x-protobuf",
      "content-encoding": "gzip",
      ...(token && { authorization: `Bearer ${token}` }),
    };
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const { request } = /^https/i.test(url) ? require("node:https") : require("node:http");
    this.#waitingSince ||= Date.now();
    try {
      /** @type {import("node:http").IncomingMessage} */
      const response = await new Promise((resolve, reject) => {
        request(`${url}/v1/traces`, { method: "POST", headers, signal, ca: authority }, resolve)
          .on("error", reject)
          .end(body);
      });
      return {
        status: response.statusCode ?? 0,
        type: response.headers["content-type"],
        body: await buffer(response),
      };
    } catch (error) {
      const cause = causeOf(error);
      const advice = /certificate/.test(cause) ? "; for a private authority, set AGENT_REPLAY_TLS_CA" : "";
      throw new NotSent(
        signal.aborted ? `${url} does not answer` : `${url} cannot be reached (${cause.trim()})${advice}`,
      );
    } finally {
      if (!signal.aborted) this.#waitingSince = 0;
    }
  }

  /**
   * Throws unless the response acknowledges every span.
   * @param {{status: number, type?: string, body: Buffer}} answer
   */
  #checkResponse({ status, type, body }) {
    const { url } = this.#server;
    if (status === 401 || status === 403) {
      throw new NotSent(
        `${url} refused access (HTTP ${status}). Set AGENT_REPLAY_TOKEN to one that ` +
          "`agent-replay token create --role ingest` makes on the collector's machine",
      );
    }
    if (status === 400 || status === 413)
      throw new SpansRefused(`${url} refused the request (HTTP ${status})`);
    if ([429, 502, 503, 504].includes(status))
      throw new NotSent(`${url} is overloaded or down (HTTP ${status})`);
    const response = status === 200 && type?.includes("protobuf") ? parseResponse(body) : null;
    if (!response) {
      throw new NotSent(
        `${url} does not answer as a collector does (HTTP ${status}). ` +
          "Check that AGENT_REPLAY_SERVER is the collector's HTTP address",
      );
    }
    const { rejectedSpans, errorMessage } = response.partialSuccess ?? {};
    if (Number(rejectedSpans))
      throw new SpansRefused(`${url} rejected ${rejectedSpans} span(s) (${errorMessage})`);
  }
}

/** Returns null if the body is not an OTLP response. @param {Buffer} body */
function parseResponse(body) {
  try {
    return ProtobufTraceSerializer.deserializeResponse(body);
  } catch {
    return null;
  }
}

/** Splits spans into requests of about REQUEST_BYTES. @param {Span[]} spans */
function* batches(spans) {
  let [start, size] = [0, 0];
  for (const [at, { name, attributes, exception, error }] of spans.entries()) {
    const more =
      Buffer.byteLength(JSON.stringify([name, attributes, exception, error])) + SPAN_OVERHEAD_BYTES;
    if (at > start && size + more > REQUEST_BYTES) {
      yield spans.slice(start, at);
      [start, size] = [at, 0];
    }
    size += more;
  }
  if (start < spans.length) yield spans.slice(start);
}

/**
 * Converts a span to the type that the serializer takes. An unfinished span gets an end time of 0.
 * @param {Span} span @param {import("@opentelemetry/resources").Resource} resource
 * @returns {import("@opentelemetry/sdk-trace").ReadableSpan}
 */
function toReadableSpan(span, resource) {
  /** @param {string} spanId */
  const context = (spanId) => ({ traceId: span.trace, spanId, traceFlags: TraceFlags.SAMPLED });
  const endTime = toHrTime(span.end ?? 0n);
  return {
    name: span.name,
    kind: span.kind === "client" ? SpanKind.CLIENT : SpanKind.INTERNAL,
    spanContext: () => context(span.span),
    parentSpanContext: span.parent ? context(span.parent) : undefined,
    startTime: toHrTime(span.start),
    endTime,
    duration: toHrTime((span.end ?? span.start) - span.start),
    ended: span.end !== undefined,
    status: {
      code: span.error === undefined ? SpanStatusCode.UNSET : SpanStatusCode.ERROR,
      message: span.error,
    },
    attributes: span.attributes,
    events: span.exception ? [{ name: "exception", time: endTime, attributes: span.exception }] : [],
    links: [],
    resource,
    instrumentationScope: SCOPE,
    droppedAttributesCount: 0,
    droppedEventsCount: 0,
    droppedLinksCount: 0,
  };
}

module.exports = { Collector, NotSent };
