"use strict";
// Buffers that write their content to the spool, redacted, once it is large or the process holds too much.

const { HELD_BYTES, REDACTION_OVERLAP_BYTES, WHOLE_BYTES } = require("../config/limits.js");
const { pack } = require("../values.js");
const { newSpanId } = require("./ids_and_time.js");
const { payload } = require("./redaction.js");
const { StreamRedactor } = require("./stream_redaction.js");

/** @typedef {import("./recorder.js").Recorder} Recorder */

const WINDOW_BYTES = WHOLE_BYTES / 2;

/** The buffers of all runs that hold anything. @type {Set<SpillingBytes>} */
const holders = new Set();
/** What may be added before the total is counted again. */
let room = HELD_BYTES;

/**
 * Has the largest buffers write their content if the total is over the limit. Small ones go last, because a
 * secret that is learned later can still be removed from them, and a file that holds a key is small.
 * @param {SpillingBytes} holder @param {number} size What it has grown by.
 */
function charge(holder, size) {
  holders.add(holder);
  room -= size;
  if (room >= 0) return;
  room = HELD_BYTES / 4;
  let total = [...holders].reduce((sum, each) => sum + each.heldBytes(), 0);
  for (const largest of [...holders].sort((one, other) => other.heldBytes() - one.heldBytes())) {
    if (total <= HELD_BYTES - room) break;
    total -= largest.heldBytes();
    largest.freeMemory();
  }
}

/** A body, a file's content or a process's output. */
class SpillingBytes {
  /** The size of what has been written out, after redaction. */
  storedSize = 0;
  #recorder;
  #id = "";
  /** @type {Uint8Array[]} */
  #pieces = [];
  #size = 0;
  /** Absent while the content can be redacted whole. @type {StreamRedactor | undefined} */
  #stream;
  #isComplete = false;

  /** @param {Recorder} recorder @param {Buffer} [before] Earlier bytes, which redaction needs as context. */
  constructor(recorder, before) {
    this.#recorder = recorder;
    if (!before) return;
    this.#stream = new StreamRedactor(recorder.redactor);
    this.#stream.advance(before);
  }

  /** @param {Uint8Array} data */
  add(data) {
    for (let at = 0; at < data.length; at += WINDOW_BYTES) {
      const piece = data.subarray(at, at + WINDOW_BYTES);
      this.#pieces.push(piece);
      this.#size += piece.length;
      if (this.#size > (this.#id ? WINDOW_BYTES : WHOLE_BYTES)) this.freeMemory();
    }
    charge(this, Math.min(data.length, this.#size));
  }

  /** Adds the last bytes. @param {Uint8Array} data */
  end(data) {
    this.add(data);
    this.#isComplete = true;
    if (this.#id) this.freeMemory(); // A small rest would keep all of `data` alive.
    return this;
  }

  heldBytes() {
    return this.#isComplete ? this.#size : Math.max(0, this.#size - 2 * REDACTION_OVERLAP_BYTES);
  }

  /** Writes out all that can be redacted now. The end of unfinished content waits for what follows. */
  freeMemory() {
    if (!this.heldBytes()) return;
    const data = this.#take();
    let size = this.#isComplete ? data.length : data.length - REDACTION_OVERLAP_BYTES;
    // Text stays readable in the spool if no UTF-8 character is cut.
    for (let tries = 3; tries && (data[size] & 0xc0) === 0x80; tries -= 1) size -= 1;
    const rest = Buffer.from(data.subarray(size));
    this.#stream ??= new StreamRedactor(this.#recorder.redactor);
    this.#write(this.#stream.redact(data.subarray(0, size), rest));
    [this.#pieces, this.#size] = [[rest], rest.length];
    if (this.#isComplete) this.#stream = undefined;
  }

  /** Takes the content, not yet redacted, if all of it is in memory and it needs no context. */
  whole() {
    return this.#id || this.#stream ? undefined : this.#take();
  }

  /** Ends the content, and returns the redacted JSON that stands for it in an attribute. */
  stored() {
    this.#isComplete = true;
    if (!this.#id && this.#stream) {
      return pack(this.#stream.redact(this.#take(), Buffer.alloc(0)), { searchable: false });
    }
    this.freeMemory();
    return { $spill: `${this.#id}/${this.storedSize}/bytes` };
  }

  /** Gives up the content, and tells readers that nothing will refer to it. */
  discard() {
    this.#take();
    this.storedSize = 0;
    if (this.#id) this.#write(Buffer.alloc(0));
  }

  #take() {
    const data = Buffer.concat(this.#pieces);
    [this.#pieces, this.#size] = [[], 0];
    holders.delete(this);
    return data;
  }

  /** @param {Buffer} data */
  #write(data) {
    const { log } = this.#recorder;
    this.#id ||= newSpanId();
    const bytes = pack(data, { searchable: false });
    log.write({ trace: log.traceId, spill: this.#id, at: this.storedSize, bytes });
    this.storedSize += data.length;
  }
}

/**
 * Redacts a value that may have buffers or large bytes at its top level.
 * @param {Recorder} recorder @param {any} value
 * @param {(value: any) => any} [redact] Gets the value with its small buffers as bytes.
 */
function redacted(recorder, value, redact = (each) => payload(recorder.redactor, each)) {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return redact(value);
  /** @type {Record<string, any>[]} */
  const [small, stored] = [{ ...value }, {}];
  for (const [name, item] of Object.entries(value)) {
    const isLarge = Buffer.isBuffer(item) && item.length > WHOLE_BYTES;
    const buffer = isLarge ? new SpillingBytes(recorder).end(item) : item;
    if (!(buffer instanceof SpillingBytes)) continue;
    small[name] = buffer.whole() ?? null;
    if (!small[name]) stored[name] = buffer.stored();
  }
  return { ...redact(small), ...stored };
}

module.exports = { SpillingBytes, redacted };
