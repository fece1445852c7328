"use strict";
// Stores a cell or parameter as JSON that redaction can search and change without harm. The forms are those of
// Python's hooks/databases/cells.py.

const { isUtf8 } = require("node:buffer");
const { createHash } = require("node:crypto");
const { QUERY_ANSWER_BYTES } = require("../../config/limits.js");
const { pack, unpack } = require("../../values.js");

const MIN_STRUCTURE = 6; // Shorter bytes hold no secret.
const HEX = /^\\x[0-9a-f]*$/; // How Postgres writes bytea as text.
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what tells binary data from text.
const CONTROL = /[\0-\x08\x0e-\x1a]/;
const RUN = /([ -~]{6,})/;
const PLACEHOLDER = /__REDACTED_(?:TEXT_)?(\d+)__/;

/** True unless text is binary data. Its first byte may be a version, as in jsonb. @param {string} text */
const isPlain = (text) => !CONTROL.test(text.slice(1));

/**
 * Returns a cell as its text, or else as an object that `rawCell` understands.
 * @param {Buffer | string | null} raw @returns {any}
 */
function storedCell(raw) {
  if (raw === null) return null;
  const text = typeof raw === "string" ? raw : isUtf8(raw) ? raw.toString() : null;
  if (text !== null && text.length >= MIN_STRUCTURE && text.length % 2 === 0 && HEX.test(text))
    return { hex: storedCell(Buffer.from(text.slice(2), "hex")) };
  if (text !== null && isPlain(text)) return text;
  const bytes = Buffer.from(raw);
  const runs = bytes.toString("latin1").split(RUN);
  return runs.length > 1 ? { runs, sizes: runs.map((run) => run.length) } : (text ?? pack(bytes));
}

/** Like `storedCell`, but a digest is enough to compare a large parameter. @param {unknown} value */
function storedParameter(value) {
  if (value === null || value === undefined) return null;
  const raw = Buffer.isBuffer(value) ? value : String(value);
  if (raw.length <= QUERY_ANSWER_BYTES) return storedCell(raw);
  return { sha256: createHash("sha256").update(raw).digest("hex"), size: Buffer.byteLength(raw) };
}

/** Returns the bytes that `storedCell` was given, as redaction left them. @param {any} stored @returns {Buffer} */
function rawCell(stored) {
  if (typeof stored === "string") return Buffer.from(stored);
  if ("hex" in stored) return Buffer.from(`\\x${rawCell(stored.hex).toString("hex")}`);
  if (!("runs" in stored)) return unpack(stored);
  const runs = stored.runs.map((/** @type {string} */ run, /** @type {number} */ at) =>
    fitted(run, stored.sizes[at]),
  );
  return Buffer.from(runs.join(""), "latin1");
}

/**
 * Gives text from an unknown binary format its original size, by resizing what replaced its secrets.
 * @param {string} run @param {number} size
 */
function fitted(run, size) {
  if (run.length === size) return run;
  const texts = run.split(PLACEHOLDER); // Text and the numbers of placeholders, in turn.
  let room = Math.max(0, size - texts.filter((_, at) => at % 2 === 0).join("").length);
  for (let at = 1; at < texts.length; at += 2) {
    const width = Math.floor(room / ((texts.length - at) / 2));
    texts[at] = texts[at].padStart(width, "x").slice(0, width);
    room -= width;
  }
  return texts.join("").padEnd(size, "x").slice(0, size);
}

module.exports = { PLACEHOLDER, isPlain, rawCell, storedCell, storedParameter };
