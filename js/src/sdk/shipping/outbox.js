"use strict";
// Reads one spool file a shipment at a time, so that a server's file that grows for weeks is read once.

const fs = require("node:fs");
const path = require("node:path");
const { readStart } = require("../../core/config/files.js");
const { MIB } = require("../../core/config/limits.js");
const names = require("../../core/record/names.js");
const { open, seal } = require("../../core/record/sealing.js");
const { COUNTS, SHIPPED_BY_NODE, TENTATIVE } = require("../../core/record/spool.js");
const { beneath, digest } = require("./manifests.js");

/**
 * @typedef {import("../../core/record/spool.js").SpoolRecord &
 *   {span: string, name: string, start: bigint, attributes: Record<string, any>}} Span
 * @typedef {{offset: number, open: Map<string, Span>, root?: Span, resource: Record<string, any>}} Progress
 * @typedef {import("../../core/record/sealing.js").Key} Key
 */

const SHIPMENT_BYTES = 4 * MIB;
const SHIPMENT_SPANS = 1000;
const CLOSED = ',"closed":true}\n';
const SENT = ".sent";
const TIMES = /^\{(?:"start":(\d+),)?(?:"end":(\d+),)?/;
const IDS = /^[0-9a-f]{32} [0-9a-f]{16}$/;
const DAMAGE =
  "Records of this run were damaged on disk. Check the free space of the store's disk, and record again.";

class Outbox {
  /** @type {Progress} How far the collector has the file. */
  progress = { offset: 0, open: new Map(), resource: {} };
  /** When it was last sent, or else first seen. */
  sentAt = Date.now();
  refusedAt = 0;
  #key;
  #fileKey;

  /**
   * Null unless the npm package recorded the file for a collector, with this key.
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
   * @param {string} file @param {Key | null} key @param {string} name The one that it is shipped under.
   * @param {import("../../core/record/writers.js").Writer} writer
   */
  constructor(file, key, name, writer) {
    this.path = file;
    this.name = name;
    this.writer = writer;
    this.holdsCounts = path.basename(file).startsWith(COUNTS);
    this.#key = key;
    this.#fileKey = key?.derived(`spool/${path.basename(file)}`);
    /** The collector has all of it. */
    this.isDone = this.#wasSent();
  }

  /** @param {number} size */
  isClosed(size) {
    return this.#read(Math.max(0, size - CLOSED.length), size).toString() === CLOSED;
  }

  isTentative() {
    return fs.existsSync(this.path + TENTATIVE);
  }

  /**
   * What lies between the progress and `size`, or the first stretch of it.
   * @param {number} size @param {boolean} isLive Its last line may be in the middle of being written.
   */
  next(size, isLive) {
    const after = { ...this.progress, open: new Map(this.progress.open) };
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
      const gap = { [names.GAP]: DAMAGE, [names.BLOCKS_REPLAY]: true };
      spans.push(beneath(after.root, digest(`${after.root.span} damaged`), "note", gap));
    }
    return { spans, after, isAtEnd: at === 0 || after.offset === size };
  }

  remove() {
    for (const suffix of ["", TENTATIVE, SENT]) fs.rmSync(this.path + suffix, { force: true });
  }

  /** Says beside the file, as Python's sender does, that it needs no more sending. */
  markSent() {
    const text = JSON.stringify({ version: 1, file: this.name, offset: this.progress.offset, last: true });
    const key = this.#sentKey();
    fs.writeFileSync(this.path + SENT, key ? Buffer.concat([Buffer.of(1), seal(key, text)]) : text, {
      mode: 0o600,
    });
  }

  #wasSent() {
    try {
      const [stored, key] = [fs.readFileSync(this.path + SENT), this.#sentKey()];
      const { file, offset, last } = JSON.parse(key ? open(key, stored.subarray(1)) : stored.toString());
      return Boolean(last) && file === this.name && offset === fs.statSync(this.path).size;
    } catch {
      return false;
    }
  }

  #sentKey() {
    return this.#key?.derived(`spool/${path.basename(this.path)}${SENT}`);
  }

  /** At least one line, however long. @param {number} from @param {number} size @param {boolean} isLive */
  #lines(from, size, isLive) {
    for (let most = SHIPMENT_BYTES; ; most *= 2) {
      const data = this.#read(from, Math.min(size, from + most));
      const [whole, isAll] = [data.lastIndexOf("\n") + 1, from + most >= size];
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
    const text = this.#fileKey ? open(this.#fileKey, Buffer.from(line, "base64")) : line;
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

/** Gives the span as it now is. Those of earlier progress stay as they are. @param {any} record @param {Progress} progress */
function apply(record, progress) {
  if (record.resource) progress.resource = record.resource;
  if (!record.span) return undefined;
  const before = record.start ? undefined : progress.open.get(record.span);
  if (!(record.start || before)) throw new Error("the span's start is lost");
  /** @type {Span} */
  const span = { ...before, ...record, attributes: { ...before?.attributes, ...record.attributes } };
  if (!isSound(span)) throw new Error("the record is damaged");
  if (span.end) progress.open.delete(span.span);
  else progress.open.set(span.span, span);
  progress.root ??= span;
  return span;
}

/** One span that cannot be encoded would keep its whole file from being sent. @param {Span} span */
function isSound({ trace, span, name, start, end = start }) {
  const hasTimes = typeof start === "bigint" && typeof end === "bigint";
  return hasTimes && typeof name === "string" && IDS.test(`${trace} ${span}`);
}

module.exports = { Outbox };
