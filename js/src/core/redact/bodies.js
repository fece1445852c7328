"use strict";
// Applies replacements in decoded text to the bytes, frames and chunks that it came from.

const { isUtf8 } = require("node:buffer");
const { encodeFrame, frames, rewrap, startsFrame, unwrap } = require("./eventstream.js");
const { countUpTo, endsOf } = require("./strings.js");

/**
 * The start and end of a range, and its replacement. A list of edits is in order, with no overlap.
 * @template T
 * @typedef {[start: number, end: number, replacement: T]} Edit
 */
/** @typedef {(text: string) => Edit<string>[]} Editor */

const NEWLINE = Buffer.from("\n");

/**
 * Returns the unchanged slices and the replacements, in order.
 * @template T @param {(start: number, end?: number) => T} slice @param {Edit<T>[]} edits
 */
function pieces(slice, edits) {
  const kept = edits.flatMap(([start, , replacement], index) => [
    slice(edits[index - 1]?.[1] ?? 0, start),
    replacement,
  ]);
  return [...kept, slice(edits[edits.length - 1][1])];
}

/** @param {string} text @param {Edit<string>[]} edits */
const editedText = (text, edits) => (edits.length ? pieces(text.slice.bind(text), edits).join("") : text);

/** @param {Buffer} body @param {Edit<Buffer>[]} edits */
const editedBody = (body, edits) =>
  edits.length ? Buffer.concat(pieces(body.subarray.bind(body), edits)) : body;

/** @param {Buffer} body @param {Editor} editor */
const bodyEdits = (body, editor) => (startsFrame(body) ? frameEdits(body, editor) : textEdits(body, editor));

/** @param {Buffer} body @param {Editor} editor @returns {Edit<Buffer>[]} */
function textEdits(body, editor) {
  const { text, encoding, swapped } = decode(body);
  let [characters, offset] = [0, 0];
  return editor(text).map(([start, end, replacement]) => {
    const first = offset + Buffer.byteLength(text.slice(characters, start), encoding);
    [characters, offset] = [end, first + Buffer.byteLength(text.slice(start, end), encoding)];
    const bytes = Buffer.from(replacement, encoding);
    // A truncated last character decodes to U+FFFD, which may be longer than the bytes that it replaces.
    return [
      first,
      end === text.length && encoding === "utf8" ? body.length : offset,
      swapped ? bytes.swap16() : bytes,
    ];
  });
}

/** @param {Buffer} body @returns {{text: string, encoding: BufferEncoding, swapped?: boolean}} */
function decode(body) {
  const mark = body.toString("hex", 0, 2);
  if (mark === "fffe" || mark === "feff") {
    const [units, swapped] = [Buffer.from(body.subarray(0, body.length & ~1)), mark === "feff"];
    return { text: (swapped ? units.swap16() : units).toString("utf16le"), encoding: "utf16le", swapped };
  }
  const encoding = isUtf8(body) || isCutUtf8(body) ? "utf8" : "latin1";
  return { text: body.toString(encoding), encoding };
}

/** True if the body is UTF-8 apart from a truncated last character. @param {Buffer} body */
function isCutUtf8(body) {
  try {
    new TextDecoder("utf-8", { fatal: true }).decode(body, { stream: true });
    return true;
  } catch {
    return false;
  }
}

/**
 * Edits an AWS event stream. The payloads are searched as JSON lines, so that deltas are joined, and the
 * frames that change are encoded again.
 * @param {Buffer} body @param {Editor} editor
 */
function frameEdits(body, editor) {
  const whole = frames(body);
  const lines = whole.map((frame) => Buffer.concat([unwrap(frame.payload), NEWLINE]));
  const joined = Buffer.concat(lines);
  const found = textEdits(joined, editor);
  /** @type {Edit<Buffer>[]} */
  const edits = [];
  cut(editedBody(joined, found), movedEnds(lines, found)).forEach((line, index) => {
    const { start, end, headers, payload } = whole[index];
    const event = line.at(-1) === NEWLINE[0] ? line.subarray(0, -1) : line;
    if (!line.equals(lines[index])) edits.push([start, end, encodeFrame(headers, rewrap(payload, event))]);
  });
  const rest = whole.at(-1)?.end ?? 0;
  for (const [start, end, bytes] of textEdits(body.subarray(rest), editor))
    edits.push([rest + start, rest + end, bytes]);
  return edits;
}

/**
 * Returns the edited body in the same number of chunks. It avoids empty chunks, which a reader may take for
 * the end.
 * @param {Uint8Array[]} chunks @param {Edit<Buffer>[]} edits
 */
function rechunked(chunks, edits) {
  const body = editedBody(Buffer.concat(chunks), edits);
  const ends = movedEnds(chunks, edits);
  const held = chunks.map((chunk) => ({ length: Math.min(chunk.length, 1) }));
  for (let index = 0, floor = 0; index < chunks.length; index++) {
    if (held[index].length) floor = Math.max(ends[index], floor + 1);
    ends[index] = floor;
  }
  for (let index = chunks.length - 1, ceiling = body.length; index >= 0; index--) {
    ends[index] = Math.min(ends[index], ceiling);
    ceiling = ends[index] - held[index].length;
  }
  // With fewer bytes than chunks, the empty ones go last.
  return cut(
    body,
    endsOf(held).map((least, index) => Math.max(ends[index], Math.min(least, body.length))),
  );
}

/**
 * Returns where each chunk ends after the edits. An end inside an edit moves to just after it.
 * @param {Uint8Array[]} chunks @param {Edit<Buffer>[]} edits
 */
function movedEnds(chunks, edits) {
  const starts = edits.map(([start]) => start);
  const growth = [
    0,
    ...endsOf(edits.map(([start, end, bytes]) => ({ length: bytes.length - (end - start) }))),
  ];
  return endsOf(chunks).map((end) => {
    const begun = countUpTo(starts, end - 1);
    return Math.max(end, edits[begun - 1]?.[1] ?? 0) + growth[begun];
  });
}

/** @param {Buffer} body @param {number[]} ends */
const cut = (body, ends) => ends.map((end, index) => body.subarray(ends[index - 1] ?? 0, end));

module.exports = { bodyEdits, editedBody, editedText, rechunked };
