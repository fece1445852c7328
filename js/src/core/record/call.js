"use strict";
// Collects the outcome of one effect, and writes it to the effect's span.

const { BODY_BYTES } = require("../config/limits.js");
const { hideOurFrames } = require("../errors.js");
const { noteRequestedTools } = require("../hooks/tools/missed_tools.js");
const { startsFrame } = require("../redact/eventstream.js");
const { Call, contained } = require("../session.js");
const { encodeError, pack } = require("../values.js");
const { now } = require("./ids_and_time.js");
const { readResponse } = require("./models/index.js");
const names = require("./names.js");
const redaction = require("./redaction.js");
const { SpillingBytes, redacted } = require("./spill_buffers.js");

const MAX_CHUNKS = BODY_BYTES / 64;

/** An effect that is being recorded. */
class RecordedCall extends Call {
  #recorder;
  #span;
  #model;
  /**
   * A body that may be written ahead. The outcome's chunks are then only their sizes.
   * @type {SpillingBytes | undefined}
   */
  #body;
  /** @type {{value: any, chunks: any[], times: number[], isLost?: boolean} | null} */
  #outcome = { value: null, chunks: [], times: [] };

  /**
   * @param {import("./recorder.js").Recorder} recorder @param {import("./span_log.js").Span} span
   * @param {{protocol: string, scope: string, request: unknown}} [model] For a model call. `scope` is its parent
   *   span, and `request` its body, unless a tool made the call.
   */
  constructor(recorder, span, model) {
    super();
    this.spanId = span.id;
    this.#recorder = recorder;
    this.#span = span;
    this.#model = model;
  }

  /** @param {any} value */
  opened(value) {
    if (!this.#outcome) return;
    this.#outcome.value = value;
    this.#outcome.times.push(this.#microseconds());
  }

  /** @param {any} item */
  chunk(item) {
    const outcome = this.#outcome;
    if (!outcome || outcome.isLost) return;
    outcome.isLost = outcome.chunks.length >= MAX_CHUNKS;
    // A model may spread a secret over any number of events, and AWS's binary frames cannot be read from the
    // middle, so those are held and redacted whole.
    if (!(outcome.chunks.length || this.#model) && Buffer.isBuffer(item) && !startsFrame(item)) {
      this.#body = new SpillingBytes(this.#recorder);
    }
    outcome.chunks.push(this.#body ? item.length : item);
    if (this.#body) contained(this.#recorder, "recording a response", () => this.#body?.add(item));
    outcome.times.push(this.#microseconds());
    if (outcome.isLost) {
      const most = MAX_CHUNKS.toLocaleString("en-US");
      this.#recorder.gap(
        `A stream of more than ${most} pieces passed through unrecorded. ` +
          "Read it inside a tool() function that returns only what the agent needs.",
        {
          blocksReplay: true,
        },
      );
    }
  }

  /** @param {any} [value] @param {import("../session.js").Ending} [ending] */
  finish(value, ending = {}) {
    const [outcome, recorder, time] = [this.#outcome, this.#recorder, now()];
    if (!outcome) return;
    this.#outcome = null;
    contained(recorder, "recording an outcome", () => {
      const { redactor } = recorder;
      const end = outcome.isLost ? "lost" : (ending.end ?? "complete");
      let chunks = end === "lost" ? [] : outcome.chunks;
      if (end === "lost") this.#body?.discard();
      const whole = this.#body?.whole();
      if (whole) chunks = split(whole, chunks);
      /** @type {Record<string, any>} */
      const stored = { value: redacted(recorder, value ?? outcome.value ?? null), end };
      if (outcome.times.length) stored.times = outcome.times;
      let read;
      if (this.#body && !whole && chunks.length) {
        stored.body = this.#body.stored();
        stored.sizes = fitted(chunks, this.#body.storedSize);
      } else if (chunks[0] instanceof Uint8Array) {
        const clean = redactor.chunks(chunks);
        const body = Buffer.concat(clean);
        stored.body = pack(body, { searchable: false });
        stored.sizes = clean.map((chunk) => chunk.length);
        read = this.#read(body);
      } else if (chunks.length) stored.items = redactor.value(chunks);
      // An HTTP status such as 429 gives the error's type, and the provider's response gives its message.
      const providerMessage = read?.["error.message"] && { "error.message": read["error.message"] };
      const given = { ...read, ...ending.attributes, ...providerMessage };
      let { "error.message": message = "", ...attributes } = redaction.attributes(redactor, given);
      let exception;
      if (ending.error !== undefined) {
        stored.error = redactor.value(encodeError(hideOurFrames(ending.error)));
        exception = redaction.exception(redactor, ending.error);
        [attributes["error.type"], message] = [exception["exception.type"], exception["exception.message"]];
        recorder.noteThrown(ending.error, this.spanId);
      }
      attributes[names.OUTCOME] = JSON.stringify(stored);
      recorder.flush();
      const error = "error.type" in attributes ? message : undefined;
      recorder.log.end(this.#span, attributes, { error, exception, time });
    });
  }

  childEnvironment() {
    return this.#recorder.process.variables({
      trace_id: this.#recorder.traceId,
      parent: this.spanId,
      pid: 0,
    });
  }

  /**
   * Returns a model response's attributes. If parsing fails, the raw outcome is still recorded.
   * @param {Buffer} body
   */
  #read(body) {
    const model = this.#model;
    if (!model) return undefined;
    return contained(this.#recorder, "reading a model's response", () => {
      const { attributes, asked } = readResponse(model.protocol, body);
      this.#recorder.pending.add(asked, model.scope);
      noteRequestedTools(this.#recorder, asked, model.request);
      return attributes;
    });
  }

  #microseconds() {
    return Math.max(0, Number((now() - this.#span.start) / 1000n));
  }
}

/** @param {Buffer} body @param {number[]} sizes */
function split(body, sizes) {
  let end = 0;
  return sizes.map((size) => {
    end += size;
    return body.subarray(end - size, end);
  });
}

/**
 * Changes the last sizes so that they add up to the total after redaction, leaving none empty.
 * @param {number[]} sizes @param {number} total
 */
function fitted(sizes, total) {
  let excess = sizes.reduce((sum, size) => sum + size, 0) - total;
  for (const floor of [1, 0]) {
    for (let index = sizes.length - 1; index >= 0 && excess; index -= 1) {
      const taken = Math.min(excess, Math.max(0, sizes[index] - floor));
      sizes[index] -= taken;
      excess -= taken;
    }
  }
  return sizes;
}

module.exports = { RecordedCall };
