"use strict";
// Reads a spool file one shipment at a time, so that a server's file that grows for weeks is read only once.

const fs = require("node:fs");
const path = require("node:path");
const { readStart } = require("../../core/config/files.js");
const { MIB } = require("../../core/config/limits.js");
const names = require("../../core/record/names.js");
const { decrypt, encrypt } = require("../../core/record/encryption.js");
const { COUNTS, SHIPPED_BY_NODE, TENTATIVE } = require("../../core/record/spool.js");
const { childSpan, digest } = require("./manifests.js");
const { addPiece, expand } = require("./spills.js");

/**
 * @typedef {import("../../core/record/spool.js").SpoolRecord &
 *   {span: string, name: string, start: bigint, attributes: Record<string, any>}} Span
 * @typedef {{offset: number, open: Map<string, Span>, root?: Span, resource: Record<string, any>,
 *   spills: import("./spills.js").Spills}} Progress
 * @typedef {import("../../core/record/encryption.js").Key} Key
 */

const SHIPMENT_BYTES = 4 * MIB;
const SHIPMENT_SPANS = 1000;
const CLOSED = ',"closed":true}\n';
const SENT = ".sent";
const TIMES = /^\{(?:"start":(\d+),)?(?:"end":(\d+),)?/;
const IDS = /^[0-9a-f]{32} [0-9a-f]{16}$/;
const DAMAGED_GAP =
  "Records of this run were damaged on disk. Check the free space of the store's disk, and record again.";

/** One spool file, and how much of it has been sent. */
class Outbox {
  /** How much of the file the collector has received. @type {Progress} */
  progress = { offset: 0, open: new Map(), resource: {}, spills: new Map() };
  /** When the file was last sent, or else first seen. */
  sentAt = Date.now();
  refusedAt = 0;
  #key;
  #fileKey;

  /**
   * Returns the file's outbox, or null unless the npm package recorded it for a collector with this key.
   * @param {string} file @param {Key | null} key
   */
  static of(file, key) {
    try {
      const { spool, check, ship, writer } = JSON.parse(readStart(file, 256).toString().split("\n")[1]);
      return spool <= 2 && check === key?.check && ship?.endsWith(SHIPPED_BY_NODE)
        ? new Outbox(file, key, ship, writer)
        : null;
    } catch {
      return null;
    }
  }

  /**
   * @param {string} file @param {Key | null} key @param {string} name The name that it is shipped under.
   * @param {import("../../core/record/writers.js").Writer} writer
   */
  constructor(file, key, name, writer) {
    this.path = file;
    this.name = name;
    this.writer = writer;
    this.holdsCounts = path.basename(file).startsWith(COUNTS);
    this.#key = key;
    this.#fileKey = key?.derived(`spool/${path.basename(file)}`);
    /** True once the collector has the whole file. */
    this.isDone = this.#wasSent();
  }

  /** True if the file ends with the record that its writer adds on closing it. @param {number} size */
  isClosed(size) {
    return this.#read(Math.max(0, size - CLOSED.length), size).toString() === CLOSED;
  }

  /** True if the run may still be discarded. */
  isTentative() {
    return fs.existsSync(this.path + TENTATIVE);
  }

  /**
   * Reads the next shipment of spans, up to the offset `size`. Returns them with the progress after them.
   * @param {number} size @param {boolean} isLive The writer is running, so the last line may be
   *   incomplete.
   */
  next(size, isLive) {
    const { open, spills } = this.progress;
    const after = { ...this.progress, open: new Map(open), spills: new Map(spills) };
    const data = this.#lines(after.offset, size, isLive);
    /** @type {Map<string, Span>} */
    const changed = new Map();
    let [at, isDamaged] = [0, false];
    while (at < data.length && changed.size < SHIPMENT_SPANS) {
      const end = data.indexOf("\n", at) + 1 || data.length;
      try {
        const span = apply(this.#record(data.toString("utf8", at, end).trim()), after);
        if (span) changed.set(span.span, span);
      } catch {
        isDamaged = true;
      }
      at = end;
    }
    after.offset += at;
    const spans = [...changed.values()];
    if (isDamaged && after.root && !this.holdsCounts) {
      const gap = { [names.GAP]: DAMAGED_GAP, [names.BLOCKS_REPLAY]: true };
      spans.push(childSpan(after.root, digest(`${after.root.span} damaged`), "note", gap));
    }
    return { spans, after, isAtEnd: at === 0 || after.offset === size };
  }

  remove() {
    for (const suffix of ["", TENTATIVE, SENT]) fs.rmSync(this.path + suffix, { force: true });
  }

  /** Writes a marker beside the file, as Python's sender does, to say that it has been sent in full. */
  markSent() {
    const text = JSON.stringify({ version: 1, file: this.name, offset: this.progress.offset, last: true });
    const key = this.#sentKey();
    fs.writeFileSync(this.path + SENT, key ? Buffer.concat([Buffer.of(1), encrypt(key, text)]) : text, {
      mode: 0o600,
    });
  }

  #wasSent() {
    try {
      const [stored, key] = [fs.readFileSync(this.path + SENT), this.#sentKey()];
      const { file, offset, last } = JSON.parse(key ? decrypt(key, stored.subarray(1)) : stored.toString());
      return Boolean(last) && file === this.name && offset === fs.statSync(this.path).size;
    } catch {
      return false;
    }
  }

  #sentKey() {
    return this.#key?.derived(`spool/${path.basename(this.path)}${SENT}`);
  }

  /**
   * Reads about SHIPMENT_BYTES of whole lines, and at least one line however long it is.
   * @param {number} from @param {number} size @param {boolean} isLive
   */
  #lines(from, size, isLive) {
    for (let maxBytes = SHIPMENT_BYTES; ; maxBytes *= 2) {
      const data = this.#read(from, Math.min(size, from + maxBytes));
      const [whole, isAll] = [data.lastIndexOf("\n") + 1, from + maxBytes >= size];
      if (isAll && !isLive) return data;
      if (isAll || whole > 1) return data.subarray(0, whole);
    }
  }

  /** @param {number} from @param {number} to */
  #read(from, to) {
    const fd = fs.openSync(this.path, "r");
    try {
      const data = Buffer.allocUnsafe(to - from);
      return data.subarray(0, fs.readSync(fd, data, 0, data.length, from));
    } finally {
      fs.closeSync(fd);
    }
  }

  /** @param {string} line */
  #record(line) {
    if (!line || line.startsWith('{"spool":')) return {};
    const text = this.#fileKey ? decrypt(this.#fileKey, Buffer.from(line, "base64")) : line;
    const { events, ...record } = JSON.parse(text);
    const [, start, end] = TIMES.exec(text) ?? [];
    return Object.assign(
      record,
      start && { start: BigInt(start) },
      end && { end: BigInt(end) },
      events && { exception: events[0][2] },
    );
  }
}

/**
 * Applies a record to the progress, and returns its span. The span is copied, so that the earlier progress
 * stays valid if sending fails.
 * @param {any} record @param {Progress} progress
 */
function apply(record, progress) {
  if (record.resource) progress.resource = record.resource;
  if (record.spill) addPiece(progress.spills, record);
  if (!record.span) return undefined;
  expand(progress.spills, record.attributes);
  const before = record.start ? undefined : progress.open.get(record.span);
  if (!(record.start || before)) throw new Error("the span's start is lost");
  /** @type {Span} */
  const span = { ...before, ...record, attributes: { ...before?.attributes, ...record.attributes } };
  if (!isEncodable(span)) throw new Error("the record is damaged");
  if (span.end) progress.open.delete(span.span);
  else progress.open.set(span.span, span);
  progress.root ??= span;
  return span;
}

/**
 * True if the span can be encoded. One that cannot would keep its whole file from being sent.
 * @param {Span} span
 */
function isEncodable({ trace, span, name, start, end = start }) {
  const hasTimes = typeof start === "bigint" && typeof end === "bigint";
  return hasTimes && typeof name === "string" && IDS.test(`${trace} ${span}`);
}

module.exports = { Outbox };
