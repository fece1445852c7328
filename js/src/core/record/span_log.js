"use strict";
// Creates the spans of one trace, and writes them to its spool file.

const { newSpanId, now } = require("./ids_and_time.js");
const names = require("./names.js");

/** @typedef {import("../session.js").Attributes} Attributes */
/** @typedef {import("./spool.js").SpoolRecord} SpoolRecord */
/**
 * @typedef {{trace: string, parent?: string, name: string, kind: string, start: bigint, attributes: Attributes}} Start
 */
/** @typedef {{end: bigint, attributes: Attributes, error?: string, exception?: Attributes}} End */
/** @typedef {{id: string, start: bigint, end: (end: End) => void}} Span */
/**
 * Creates a span, and calls `write` with a record when it starts and when it ends. The npm package uses the
 * OpenTelemetry SDK for this. The preloaded hooks have no packages, and use `plainTracer`.
 * @typedef {(start: Start, write: (record: SpoolRecord) => void) => Span} Tracer
 */

/** @type {Tracer} */
function plainTracer(start, write) {
  const span = newSpanId();
  write({ span, ...start });
  return { id: span, start: start.start, end: (end) => write({ trace: start.trace, span, ...end }) };
}

/** Writes one trace's spans. A failed write is kept in `lost`, and never thrown. */
class SpanLog {
  /** The error of the last write that failed. @type {unknown} */
  lost = null;
  #lastStart = 0n;

  /** @param {string} traceId @param {import("./spool.js").SpoolWriter} writer @param {Tracer} tracer */
  constructor(traceId, writer, tracer) {
    this.traceId = traceId;
    this.writer = writer;
    this.tracer = tracer;
  }

  /**
   * Starts a span. The start is written at once, so that a step in progress is visible after a crash.
   * @param {string} name @param {string} parent @param {Attributes} attributes
   */
  start(name, parent, attributes, kind = "internal", write = this.write) {
    // Start times must strictly increase, because a request may refer to any span that started before it.
    const start = later(now(), this.#lastStart + 1n);
    this.#lastStart = start;
    const named = { trace: this.traceId, parent: parent || undefined, name: printable(name) };
    return this.tracer({ ...named, kind, start, attributes: validAttributes(attributes) }, write);
  }

  /**
   * Writes a span with no duration, as one record.
   * @param {string} kind @param {string} parent @param {Attributes} attributes
   */
  instant(kind, parent, attributes) {
    /** @type {SpoolRecord[]} */
    const records = [];
    const all = { [names.KIND]: kind, ...attributes };
    const span = this.start(kind, parent, all, "internal", (record) => void records.push(record));
    span.end({ end: span.start, attributes: {} });
    this.write({ ...records[0], end: span.start });
  }

  /**
   * @param {Span} span @param {Attributes} attributes
   * @param {{error?: string, exception?: Attributes, time?: bigint}} [more]
   */
  end(span, attributes, { error, exception, time = now() } = {}) {
    span.end({
      end: later(time, span.start),
      attributes: validAttributes(attributes),
      error: error && printable(error),
      exception: exception && validAttributes(exception),
    });
  }

  /** @param {SpoolRecord} record */
  write = (record) => {
    try {
      this.writer.write(record);
    } catch (error) {
      this.lost = error; // A full disk or a read-only store must not break the agent.
    }
  };
}

/** @param {bigint} one @param {bigint} other */
function later(one, other) {
  return one > other ? one : other;
}

/** Escapes each lone surrogate, which UTF-8 cannot encode. @param {string} text */
function printable(text) {
  if (text.isWellFormed()) return text;
  return text.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
}

/**
 * Keeps only the values that OTLP can carry: strings, lists of strings, booleans and safe numbers.
 * @param {Attributes} attributes
 */
function validAttributes(attributes) {
  /** @type {Attributes} */
  const kept = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") kept[name] = printable(value);
    else if (Array.isArray(value)) kept[name] = value.map((item) => printable(String(item)));
    else if (typeof value === "boolean" || Math.abs(value ?? Number.NaN) <= Number.MAX_SAFE_INTEGER) {
      kept[name] = value;
    }
  }
  return kept;
}

module.exports = { SpanLog, plainTracer };
