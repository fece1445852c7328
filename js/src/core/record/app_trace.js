"use strict";
// Links a run to the application's own trace, so that users can look it up by the ids they already see. The
// OpenTelemetry API keeps the active context under well-known symbols, so we need not import it.

const names = require("./names.js");

const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const BAGGAGE = Symbol.for("OpenTelemetry Baggage Key");
const LABELS = ["session.id", "user.id", "enduser.id", "gen_ai.conversation.id"];

/**
 * Returns notes with the application's active trace id, and the labels in its span and baggage.
 * @returns {import("../session.js").Attributes[]}
 */
function appTraceNotes() {
  const context = Reflect.get(globalThis, API)?.context?.active();
  if (!context) return [];
  const span = context.getValue(SPAN);
  const traceId = span?.spanContext().traceId ?? "";
  const labels = LABELS.flatMap((name) => {
    const value = span?.attributes?.[name] ?? context.getValue(BAGGAGE)?.getEntry(name)?.value;
    return value === undefined ? [] : [[name, String(value)]];
  });
  return [
    ...(/[^0]/.test(traceId) ? [{ [names.ALIAS]: traceId }] : []),
    ...(labels.length ? [Object.fromEntries(labels)] : []),
  ];
}

module.exports = { appTraceNotes };
