"use strict";
// Keeps track of the files that a run changes, and reads them back for a digest of what it wrote. It must make
// the same digests as otel_agent_replay/hooks/written_files.py, which makes those of a replay.

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const { DIGESTED_BYTES, WHOLE_BYTES, WRITTEN_FILES } = require("../config/limits.js");
const { crc32 } = require("../crc32.js");
const { isEnvFile } = require("../redact/env_files.js");
const { PLACEHOLDERS } = require("../redact/findings.js");

const SMALL_BYTES = 64 * 1024;
const MAX_TOOLS = 20;

/**
 * A change that a hook has seen. `offset` is where an append starts, and `isOpen` means that more may follow.
 * @typedef {{verb: "write" | "append" | "delete" | "move" | "copy" | "temporary", path: string,
 *   source?: string, offset?: number, isOpen?: boolean}} FileEvent
 */
/**
 * @typedef {object} Entry
 * @property {string} verb
 * @property {string} place Where its content lies now.
 * @property {Set<string>} tools
 * @property {Digest | null} digest Null if its content is not known.
 * @property {string} [source]
 * @property {number} [unreadFrom] The offset of what has not been digested yet.
 * @property {boolean} [isOpen]
 * @property {boolean} [wasEmpty] When it was first appended to.
 */

/** The digests of masked content, which it is given in any number of parts. */
class Digest {
  #inOrder = createHash("sha256");
  #size = 0;
  #lineSum = 0;
  #openLine = 0;

  /** @param {Buffer} data */
  add(data) {
    this.#inOrder.update(data);
    this.#size += data.length;
    let start = 0;
    for (let end = data.indexOf(10); end >= 0; start = end + 1, end = data.indexOf(10, start)) {
      this.#lineSum = (this.#lineSum + crc32(data.subarray(start, end), this.#openLine)) % 2 ** 48;
      this.#openLine = 0;
    }
    this.#openLine = crc32(data.subarray(start), this.#openLine);
  }

  describe() {
    const sum = (this.#lineSum + this.#openLine) % 2 ** 48;
    return {
      size: this.#size,
      digest: this.#inOrder.copy().digest("hex").slice(0, 32),
      any_order: `${this.#size.toString(16)}-${sum.toString(16)}`,
    };
  }
}

/** The files of one run, by absolute path. Call its methods with the hooks off. */
class WrittenFiles {
  /** @type {Map<string, Entry>} */
  #files = new Map();
  /** @type {Set<string>} */
  #temporary = new Set();
  #hasTooMany = false;
  #bytesLeft = DIGESTED_BYTES;
  #root;
  #redactor;

  /** @param {string} root @param {import("../redact/index.js").Redactor} redactor */
  constructor(root, redactor) {
    this.#root = root;
    this.#redactor = redactor;
  }

  /** @param {FileEvent} event @param {string | undefined} tool */
  add({ verb, path: file, source = "", offset, isOpen }, tool) {
    if (verb === "temporary") {
      if (this.#temporary.size < WRITTEN_FILES) this.#temporary.add(file);
    } else if (verb === "move") this.#moved(source, file, tool);
    else if (verb === "delete") this.#deleted(file, tool);
    else if (verb === "copy" && this.#files.get(source)?.verb !== "write")
      this.#put(file, verb, tool, source);
    else this.#opened(file, tool, offset, isOpen);
  }

  /** @param {string} file @param {string | undefined} tool @param {number} [offset] */
  #opened(file, tool, offset, isOpen = false) {
    const earlier = this.#files.get(file);
    let entry = earlier;
    if (offset === undefined || !entry || !["write", "append"].includes(entry.verb)) {
      entry = this.#put(file, offset === undefined || earlier?.verb === "delete" ? "write" : "append", tool);
      Object.assign(
        entry,
        { wasEmpty: !offset, isOpen: earlier?.isOpen },
        earlier && { tools: earlier.tools },
      );
    }
    entry.unreadFrom ??= offset ?? 0;
    entry.isOpen ||= isOpen;
    addTool(entry, tool);
  }

  /**
   * A file that the run has written is that file under its new name.
   * @param {string} source @param {string} target @param {string | undefined} tool
   */
  #moved(source, target, tool) {
    const own = this.#take(source);
    for (const [file, entry] of own) {
      entry.place = target + file.slice(source.length);
      if (entry.verb === "append" && !entry.wasEmpty) this.#files.set(file, entry);
      else if (entry.verb !== "delete") {
        if (entry.verb === "append") entry.verb = "write";
        this.#files.set(entry.place, entry);
        addTool(entry, tool);
      }
    }
    if (!own.has(source) || this.#files.has(source)) {
      if (!this.#isTemporary(source)) this.#put(target, "move", tool, source);
      else if (!own.size) this.#opened(target, tool);
    }
    this.#temporary.delete(source);
  }

  /**
   * A file that the run wrote and then deleted was a temporary one.
   * @param {string} file @param {string | undefined} tool
   */
  #deleted(file, tool) {
    const entry = this.#take(file).get(file);
    const lost = entry?.verb === "move" ? String(entry.source) : file;
    const wasOwn = entry && entry.verb !== "move" && (entry.verb !== "append" || entry.wasEmpty);
    if (!wasOwn && !this.#isTemporary(lost)) this.#put(lost, "delete", tool);
    this.#temporary.delete(lost);
  }

  /** Removes and returns the entries at or under a path. @param {string} top */
  #take(top) {
    const found = [...this.#files].filter(([file]) => file === top || file.startsWith(top + path.sep));
    for (const [file] of found) this.#files.delete(file);
    return new Map(found);
  }

  /** @param {string} file @param {string} verb @param {string | undefined} tool @param {string} [source] */
  #put(file, verb, tool, source) {
    /** @type {Entry} */
    const entry = { verb, place: file, source, tools: new Set(tool ? [tool] : []), digest: new Digest() };
    if (this.#files.has(file) || this.#files.size < WRITTEN_FILES) this.#files.set(file, entry);
    else this.#hasTooMany = true;
    return entry;
  }

  /**
   * True for a generated name, all that is under one, and a file right in the temporary folder.
   * @param {string} file
   */
  #isTemporary(file) {
    const folder = path.dirname(file);
    const temporary = ["/tmp", "/var/tmp", process.env.TMPDIR?.replace(/\/+$/, "")];
    if (folder !== this.#root && temporary.includes(folder)) return true;
    for (let at = file; this.#temporary.size && at !== path.dirname(at); at = path.dirname(at))
      if (this.#temporary.has(at)) return true;
    return false;
  }

  /**
   * Digests the closed files now, before another job or a child process can change them.
   * @param {boolean} onlyCheap
   */
  readClosed(onlyCheap) {
    for (const [file, entry] of this.#files)
      if (entry.unreadFrom !== undefined && !entry.isOpen && !this.#isTemporary(file))
        this.#read(entry, onlyCheap);
  }

  /** Returns the value of `agent_replay.files`. */
  summary() {
    /** @type {object[]} */
    const changes = [];
    for (const [file, entry] of [...this.#files].sort(([one], [other]) => (one < other ? -1 : 1))) {
      if (this.#isTemporary(file) || !this.#read(entry, false)) continue;
      const { verb, source, tools } = entry;
      const content = source || verb === "delete" || isEnvFile(file) ? undefined : entry.digest?.describe();
      if (verb === "append" && content?.size === 0) continue;
      changes.push({
        path: this.#name(file),
        verb,
        source: source && this.#name(source),
        ...content,
        tools: tools.size ? [...tools].sort() : undefined,
      });
    }
    return this.#hasTooMany ? [...changes, { path: "*", verb: "write" }] : changes;
  }

  /** @param {string} file */
  #name(file) {
    return this.#redactor.text(
      file.startsWith(this.#root + path.sep) ? file.slice(this.#root.length + 1) : file,
    );
  }

  /**
   * Digests what is new in a file. Returns false if it is gone, or is no regular file.
   * @param {Entry} entry @param {boolean} onlyCheap
   */
  #read(entry, onlyCheap) {
    const start = entry.unreadFrom;
    if (start === undefined) return true;
    try {
      const status = fs.statSync(entry.place);
      if (!status.isFile()) return false;
      const size = status.size - start;
      if (onlyCheap && size > SMALL_BYTES && entry.verb === "write") return true;
      entry.unreadFrom = undefined;
      if (size > this.#bytesLeft) entry.digest = null;
      if (!entry.digest) return true;
      if (size > SMALL_BYTES || !onlyCheap) this.#bytesLeft -= size;
      for (const block of blocksOf(entry.place, start, status.size)) entry.digest.add(this.#masked(block));
    } catch (error) {
      const { code, errno } = Object(error);
      if (!errno) throw error;
      if (code === "ENOENT" || code === "ENOTDIR") return false;
      entry.digest = null;
    }
    return true;
  }

  /**
   * Takes out what a digest must not depend on: secrets, their placeholders, and the project's folder.
   * @param {Buffer} data
   */
  #masked(data) {
    let text = this.#redactor.data(data).toString("latin1").replace(PLACEHOLDERS, "<secret>");
    const folder = Buffer.from(this.#root).toString("latin1");
    if (folder.length > 1 && text.includes(folder))
      text = text.replace(new RegExp(`${folder.replace(/[^\w/]/g, "\\$&")}(?![\\w-])`, "g"), "<folder>");
    return Buffer.from(text, "latin1");
  }
}

/**
 * Yields a part of a file in blocks that end where a line does, so that no secret is cut in two.
 * @param {string} file @param {number} start @param {number} end
 */
function* blocksOf(file, start, end) {
  const fd = fs.openSync(file, "r");
  try {
    for (let at = start; at < end; ) {
      const buffer = Buffer.allocUnsafe(Math.min(end - at, WHOLE_BYTES + SMALL_BYTES));
      const read = buffer.subarray(0, fs.readSync(fd, buffer, 0, buffer.length, at));
      if (!read.length) return;
      const block = read.subarray(0, read.indexOf(10, WHOLE_BYTES) + 1 || read.length);
      yield block;
      at += block.length;
    }
  } finally {
    fs.closeSync(fd);
  }
}

/** @param {Entry} entry @param {string | undefined} tool */
function addTool({ tools }, tool) {
  if (tool && tools.size < MAX_TOOLS) tools.add(tool);
}

module.exports = { WrittenFiles };
