"use strict";
// A private OpenTelemetry provider whose spans go to the spool. It is never registered globally and reads no
// OTEL_ variable, so the application's sampler, limits and exporters do not affect it.

const {
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  TraceFlags,
  createContextKey,
  trace,
} = require("@opentelemetry/api");
const { emptyResource } = require("@opentelemetry/resources");
const { AlwaysOnSampler, TracerProvider } = require("@opentelemetry/sdk-trace");
const { newSpanId } = require("../core/record/ids_and_time.js");
const names = require("../core/record/names.js");
const { nanoseconds, toHrTime } = require("./times.js");

/** @typedef {import("@opentelemetry/sdk-trace").ReadableSpan} ReadableSpan */
/** @typedef {import("@opentelemetry/sdk-trace").SpanProcessor} SpanProcessor */
/** @typedef {(record: import("../core/record/spool.js").SpoolRecord) => void} Write */

const WRITE = createContextKey("otel-agent-replay write");

/**
 * Writes each span to the spool. Unlike an exporter, it also writes the start, and buffers nothing.
 * @implements {SpanProcessor}
 */
class SpoolProcessor {
  /** @type {WeakMap<ReadableSpan, {write: Write, written: ReadableSpan["attributes"]}>} */
  #open = new WeakMap();

  /** @param {ReadableSpan} span @param {import("@opentelemetry/api").Context} context */
  onStart(span, context) {
    const write = /** @type {Write} */ (context.getValue(WRITE));
    const attributes = { ...span.attributes };
    this.#open.set(span, { write, written: attributes });
    write({
      trace: span.spanContext().traceId,
      span: span.spanContext().spanId,
      parent: span.parentSpanContext?.spanId,
      name: span.name,
      kind: span.kind === SpanKind.CLIENT ? "client" : "internal",
      start: nanoseconds(span.startTime),
      attributes,
    });
  }

  /** @param {ReadableSpan} span */
  onEnd(span) {
    const open = this.#open.get(span);
    const added = Object.entries(span.attributes).filter(([name, value]) => open?.written[name] !== value);
    open?.write({
      trace: span.spanContext().traceId,
      span: span.spanContext().spanId,
      end: nanoseconds(span.endTime),
      attributes: Object.fromEntries(added),
      exception: span.events[0]?.attributes,
      error: span.status.code === SpanStatusCode.ERROR ? (span.status.message ?? "") : undefined,
    });
  }

  async forceFlush() {}

  async shutdown() {}
}

/** @returns {import("../core/record/span_log.js").Tracer} */
function sdkTracer() {
  let traceId = "";
  const provider = new TracerProvider({
    resource: emptyResource(),
    sampler: new AlwaysOnSampler(),
    // The SDK's own ids come from Math.random, which an agent may seed.
    idGenerator: { generateTraceId: () => traceId, generateSpanId: newSpanId },
    spanLimits: { attributeCountLimit: Number.POSITIVE_INFINITY },
    spanProcessors: [new SpoolProcessor()],
  });
  const tracer = provider.getTracer(names.SCOPE, names.RELEASE);
  return ({ trace: id, parent, name, kind, start, attributes }, write) => {
    traceId = id;
    let context = ROOT_CONTEXT.setValue(WRITE, write);
    if (parent)
      context = trace.setSpanContext(context, { traceId, spanId: parent, traceFlags: TraceFlags.SAMPLED });
    const spanKind = kind === "client" ? SpanKind.CLIENT : SpanKind.INTERNAL;
    const span = tracer.startSpan(name, { kind: spanKind, startTime: toHrTime(start), attributes }, context);
    return {
      id: span.spanContext().spanId,
      start,
      end(ending) {
        const time = toHrTime(ending.end);
        span.setAttributes(ending.attributes);
        if (ending.exception) span.addEvent("exception", ending.exception, time);
        if (ending.error !== undefined) span.setStatus({ code: SpanStatusCode.ERROR, message: ending.error });
        span.end(time);
      },
    };
  };
}

module.exports = { sdkTracer };
