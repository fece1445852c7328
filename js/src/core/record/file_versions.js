"use strict";
// Stores a file that has grown since it was last read as only what was added to it.

const { createHash } = require("node:crypto");
const { SpillingBytes } = require("./spill_buffers.js");

const MIN_SHARED_BYTES = 1024;
const MAX_CLOSING_BYTES = 64;
const SEAM_BYTES = 512;
/** What a JSON file ends with, and so loses when it grows. */
const CLOSING = /[ \t\r\n\]}]*$/;

/** @typedef {{ref: string, stemSize: number, stemDigest: string, closing: string}} Version */

/** @param {Buffer} content @param {number} size */
function digest(content, size) {
  return createHash("sha256").update(content.subarray(0, size)).digest("hex");
}

/** The files of one run as they were last stored: a stem, and then any white space and closing brackets. */
class FileVersions {
  /** @type {Map<string, Version>} */
  #latest = new Map();

  /**
   * Returns the value of a `file` read, with its new content in a buffer.
   * @param {import("./recorder.js").Recorder} recorder @param {string} path
   * @param {{ref: string, content: Buffer}} read
   */
  buffered(recorder, path, { content, ...value }) {
    const earlier = this.#latest.get(path);
    const end = content.toString("latin1", Math.max(0, content.length - MAX_CLOSING_BYTES));
    const closing = CLOSING.exec(end)?.[0] ?? "";
    const stemSize = content.length - closing.length;
    if (stemSize >= MIN_SHARED_BYTES) {
      this.#latest.set(path, { ref: value.ref, stemSize, stemDigest: digest(content, stemSize), closing });
    }
    const shared = earlier ? sharedSize(recorder.redactor, content, earlier) : 0;
    if (!(earlier && shared)) return { ...value, content: new SpillingBytes(recorder).end(content) };
    const drops = earlier.stemSize + earlier.closing.length - shared;
    // The copy lets go of the rest of the content.
    const added = new SpillingBytes(recorder, content.subarray(0, shared));
    added.end(Buffer.from(content.subarray(shared)));
    return { ...value, extends: earlier.ref, ...(drops && { drops }), added };
  }
}

/**
 * Returns how much of the content its earlier version holds, or 0 if a secret may lie on the seam.
 * @param {import("../redact/index.js").Redactor} redactor @param {Buffer} content @param {Version} earlier
 */
function sharedSize(redactor, content, { stemSize, stemDigest, closing }) {
  if (digest(content, stemSize) !== stemDigest) return 0;
  const following = content.subarray(stemSize, stemSize + SEAM_BYTES);
  if (closing.endsWith("\n") && following.toString("latin1").startsWith(closing)) {
    return stemSize + closing.length;
  }
  const before = content.subarray(stemSize - SEAM_BYTES, stemSize);
  const seams = [Buffer.from(closing), following].map((after) => Buffer.concat([before, after]));
  return seams.every((seam) => redactor.child().data(seam) === seam) ? stemSize : 0;
}

module.exports = { FileVersions };
