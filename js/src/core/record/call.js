"use strict";
// Collects the outcome of one effect, and writes it to the effect's span.

const { BODY_BYTES } = require("../config/limits.js");
const { hideOurFrames } = require("../errors.js");
const { Call, contained } = require("../session.js");
const { encodeError, pack } = require("../values.js");
const { now } = require("./ids_and_time.js");
const { readResponse } = require("./models/index.js");
const names = require("./names.js");
const redaction = require("./redaction.js");

const MAX_CHUNKS = BODY_BYTES / 64;

/** An effect that is being recorded. Chunks are held until it ends, so that redaction sees the whole body. */
class RecordedCall extends Call {
  #recorder;
  #span;
  #model;
  /** @type {{value: any, chunks: any[], times: number[], isLost?: boolean} | null} */
  #outcome = { value: null, chunks: [], times: [] };

  /**
   * @param {import("./recorder.js").Recorder} recorder @param {import("./span_log.js").Span} span
   * @param {{protocol: string, scope: string}} [model] For a model call. `scope` is its parent span.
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
    outcome.chunks.push(item);
    outcome.times.push(this.#microseconds());
    if (outcome.isLost) {
      const most = MAX_CHUNKS.toLocaleString("en-US");
      this.#recorder.gap(`A stream of more than ${most} pieces passed through unrecorded.`, {
        blocksReplay: true,
      });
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
      const chunks = end === "lost" ? [] : outcome.chunks;
      /** @type {Record<string, any>} */
      const stored = { value: redaction.payload(redactor, value ?? outcome.value ?? null), end };
      if (outcome.times.length) stored.times = outcome.times;
      let read;
      if (chunks[0] instanceof Uint8Array) {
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
      return attributes;
    });
  }

  #microseconds() {
    return Math.max(0, Number((now() - this.#span.start) / 1000n));
  }
}

module.exports = { RecordedCall };
