"use strict";
// Makes passes over the spool: sends what is new, deletes what the collector has, and enforces the size
// limit.

const fs = require("node:fs");
const path = require("node:path");
const { causeOf } = require("../../core/config/errors.js");
const { SPOOL_BYTES } = require("../../core/config/limits.js");
const names = require("../../core/record/names.js");
const { SUFFIX } = require("../../core/record/spool.js");
const { isAlive, thisWriter } = require("../../core/record/writers.js");
const { NotSent } = require("./collector.js");
const { childSpan, digest, withManifest } = require("./manifests.js");
const { Outbox } = require("./outbox.js");

/** @typedef {import("./manifests.js").SpoolPosition} SpoolPosition */

// The collector rewrites a trace each time it grows, so a run in progress is sent less often after its start.
const FIRST_SEND_MS = 2000;
const LATER_SEND_MS = 10_000;
const RETRY_REFUSED_MS = 60_000;
const LEFT_FOR_READERS_MS = 24 * 60 * 60 * 1000;
/** The position that means "the whole file", for a host process that had ended. @type {SpoolPosition} */
const WHOLE = ["", 0];
const KEPT_ATTRIBUTES = [
  names.KIND,
  names.FORMAT,
  names.CONTEXT_ONLY,
  "gen_ai.operation.name",
  "gen_ai.agent.name",
];
const DROPPED_GAP =
  "This run was dropped where it was recorded, because the spool there was full while the collector took " +
  "nothing. Keep the collector reachable from that machine, or record with failuresOnly.";

/** Sends its own agent's files, and those of processes that have exited. Sending a file twice is harmless. */
class Sender {
  hasAgent = true;
  /** @type {string[]} The ids of runs that did not fit in the spool. */
  dropped = [];
  /** @type {Map<string, Outbox | null>} By file name. */
  #files = new Map();
  #spool;
  #collector;
  #agent;

  /**
   * @param {import("../../core/record/spool.js").Spool} spool
   * @param {import("./collector.js").Collector} collector @param {number} agent The agent's process id.
   */
  constructor(spool, collector, agent) {
    this.#spool = spool;
    this.#collector = collector;
    this.#agent = agent;
  }

  /**
   * Makes one pass, and returns why anything is left. With `isEager`, no file is postponed.
   * @param {boolean} isEager
   */
  async send(isEager, maxBytes = SPOOL_BYTES) {
    let problem;
    // Newest first, so that a run which has just ended does not wait behind a backlog.
    for (const { file } of this.#waiting().reverse()) {
      if (!isEager && Date.now() - file.refusedAt < RETRY_REFUSED_MS) continue;
      try {
        await this.#sendFile(file, isEager);
      } catch (error) {
        if (!fs.existsSync(file.path)) continue; // A reader of this store has imported it.
        problem = causeOf(error);
        if (error instanceof NotSent) break;
        file.refusedAt = Date.now();
      }
    }
    if (problem) this.#makeRoom(maxBytes);
    return problem;
  }

  /** Lists the files that this process should send, oldest first. */
  #waiting() {
    const { folder, key } = this.#spool;
    const present = fs.readdirSync(folder).filter((name) => name.endsWith(SUFFIX));
    const known = this.#files;
    this.#files = new Map(
      present.map((name) => [name, known.get(name) ?? Outbox.of(path.join(folder, name), key)]),
    );
    const found = [...this.#files.values()].flatMap((file) => {
      const status = file && fs.statSync(file.path, { throwIfNoEntry: false });
      if (!(file && status && (this.#isOwn(file) || !isAlive(file.writer, status.mtimeMs)))) return [];
      return [{ file, size: status.size, time: status.mtimeMs }];
    });
    return found.sort((one, other) => one.time - other.time);
  }

  /** @param {Outbox} file */
  #isOwn({ writer }) {
    return writer.pid === this.#agent && writer.place === thisWriter().place;
  }

  /** @param {Outbox} file */
  #status(file) {
    const hasWriter =
      (this.hasAgent || !this.#isOwn(file)) && isAlive(file.writer, fs.statSync(file.path).mtimeMs);
    const { size, mtimeMs } = fs.statSync(file.path);
    return { size, age: Date.now() - mtimeMs, isLive: hasWriter && !file.isClosed(size) };
  }

  /**
   * Sends what is new in a file. Returns how much of it the collector has, or null if it was postponed.
   * @param {Outbox} file @param {boolean} isEager @returns {Promise<SpoolPosition | null>}
   */
  async #sendFile(file, isEager) {
    const { size, age, isLive } = this.#status(file);
    const isDue = Date.now() - file.sentAt >= (file.progress.offset ? LATER_SEND_MS : FIRST_SEND_MS);
    if (isLive && (file.isTentative() || !(isEager || isDue))) return null;
    while (!file.isDone) {
      const { spans, after, isAtEnd } = file.next(size, isLive);
      const last = isAtEnd && !isLive;
      if (!spans.length && isAtEnd && !last) break;
      if (file.holdsCounts) await this.#collector.send(spans, {});
      else if (after.root) {
        const host = await this.#sendHost(after.root);
        const about = { file: file.name, last, host };
        const all = withManifest(spans, after.root, {
          ...about,
          range: [file.progress.offset, after.offset],
        });
        await this.#collector.send(all, after.resource);
      }
      Object.assign(file, { progress: after, sentAt: Date.now(), isDone: last });
      if (last && this.#hasReaders()) file.markSent();
      if (isAtEnd) break;
    }
    if (file.isDone && (age > LEFT_FOR_READERS_MS || !this.#hasReaders())) file.remove();
    return file.isDone ? WHOLE : [file.name, file.progress.offset];
  }

  /** True if a local store reads this spool. It may have read the start of a file, and needs the rest too. */
  #hasReaders() {
    return fs.existsSync(path.join(this.#spool.home, "catalog.sqlite"));
  }

  /**
   * Sends the host process's file first, because a run's replay needs what the process had recorded by then.
   * @param {import("./outbox.js").Span} root
   */
  async #sendHost(root) {
    const id = root.attributes[names.HOST];
    if (!id) return null;
    const file = path.join(this.#spool.folder, id + SUFFIX);
    const host = this.#files.get(id + SUFFIX) ?? Outbox.of(file, this.#spool.key);
    // A file that is gone was sent in full.
    return host && fs.existsSync(file) ? this.#sendFile(host, true) : WHOLE;
  }

  /**
   * Drops the oldest ended runs until the spool fits. Each leaves a span that says it was dropped.
   * @param {number} maxBytes
   */
  #makeRoom(maxBytes) {
    const waiting = this.#waiting();
    let excess = waiting.reduce((sum, { size }) => sum + size, 0) - maxBytes;
    waiting.sort((one, other) => Number(one.file.holdsCounts) - Number(other.file.holdsCounts));
    for (const { file, size } of waiting) {
      if (excess <= 0) break;
      if (this.#status(file).isLive) continue;
      const root = file.holdsCounts || file.isDone ? undefined : file.next(size, false).after.root;
      file.remove();
      excess -= size;
      if (!root) continue;
      const attributes = Object.fromEntries(KEPT_ATTRIBUTES.map((key) => [key, root.attributes[key]]));
      const gap = { [names.GAP]: DROPPED_GAP, [names.BLOCKS_REPLAY]: true };
      this.#spool.count({
        trace: root.trace,
        span: root.span,
        name: root.name,
        start: root.start,
        attributes,
      });
      this.#spool.count(childSpan(root, digest(root.span), "note", gap));
      this.dropped.push(names.replayId(root.trace));
    }
    this.#spool.closeCounts();
  }
}

module.exports = { Sender };
