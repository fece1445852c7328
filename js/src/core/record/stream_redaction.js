"use strict";
// Redacts content that is too large to hold, one window at a time.

const { REDACTION_OVERLAP_BYTES } = require("../config/limits.js");

/** Where a window's context is best cut, in order. */
const BOUNDARIES = ["\n\n", "\n", ",", " "];
const BYTE_ORDER_MARK = /^(\xff\xfe|\xfe\xff)/;
const BACKSLASH = 0x5c;

/**
 * Each window is searched together with what comes before and after it, so a secret on a border is found in
 * both windows. The first gets its placeholder, and the second loses the rest of it.
 */
class StreamRedactor {
  #redactor;
  /** The content's first bytes as Latin-1, which show its format. */
  #start = "";
  #before = Buffer.alloc(0);
  /** True if `#before` does not reach back to the start. */
  #isCut = false;
  /** True if `#before` starts inside a JSON string. */
  #isInString = false;

  /** @param {import("../redact/index.js").Redactor} redactor */
  constructor(redactor) {
    this.#redactor = redactor;
  }

  /**
   * Returns the next window, redacted, and moves past it.
   * @param {Buffer} window @param {Buffer} after What follows it.
   */
  redact(window, after) {
    // Half a secret at the end would be learned as a secret of its own.
    const end = BOUNDARIES.map((each) => after.lastIndexOf(each)).find((at) => at >= after.length / 2);
    const before = Buffer.concat([Buffer.from(this.#opening(), "latin1"), this.#before]);
    const clean = this.#redactor.chunks([before, window, after.subarray(0, end)])[1];
    this.advance(window);
    return clean;
  }

  /** Makes the end of this window the context of the next. @param {Buffer} window */
  advance(window) {
    this.#start ||= window.toString("latin1", 0, 64).trimStart();
    const text = this.#before.length ? Buffer.concat([this.#before, window]) : window;
    const cut = this.#cut(text);
    if (cut && this.#isJson()) {
      const line = text.lastIndexOf("\n", cut - 1) + 1; // No JSON string holds a line break.
      const quotes = text.toString("latin1", line, cut).replace(/\\.|[^"\\]+/gs, "").length;
      this.#isInString = (this.#isInString && !line) !== (quotes % 2 === 1);
    }
    this.#before = Buffer.from(text.subarray(cut));
    this.#isCut ||= cut > 0;
  }

  /**
   * Returns where the context starts: between events, lines or values, and never in a character.
   * @param {Buffer} text
   */
  #cut(text) {
    let latest = text.length - REDACTION_OVERLAP_BYTES;
    if (latest <= 0) return 0;
    if (BYTE_ORDER_MARK.test(this.#start)) return latest & ~1;
    const earliest = Math.max(0, latest - REDACTION_OVERLAP_BYTES / 2);
    for (const boundary of BOUNDARIES) {
      const found = text.subarray(earliest, latest).lastIndexOf(boundary);
      if (found >= 0) return earliest + found + boundary.length;
    }
    while (latest > earliest && ((text[latest] & 0xc0) === 0x80 || text[latest - 1] === BACKSLASH))
      latest -= 1;
    return latest;
  }

  #isJson() {
    return /^[[{]/.test(this.#start);
  }

  /** Returns what to put in front of the context, so that it is read in the format of the whole. */
  #opening() {
    if (!this.#isCut) return "";
    if (!this.#isJson()) return BYTE_ORDER_MARK.exec(this.#start)?.[0] ?? "";
    if (this.#isInString) return '["';
    return this.#before.toString("latin1", 0, 1) === "{" ? "" : '["",';
  }
}

module.exports = { StreamRedactor };
