"use strict";
// Finds secrets that a model streams a few characters at a time.

const { decode, inDocument } = require("./literals.js");
const { Pattern, rule } = require("./patterns.js");
const { countUpTo, endsOf } = require("./strings.js");

/** @typedef {import("./findings.js").Finding} Finding */

const EVENTS = rule("events", false);
const ARRAY = rule("array_of_events", false);
const DELTA = rule("delta");
const BRACES = new Pattern(String.raw`(?s)[{}]|"(?:[^"\\]++|\\.)*+"?`);

/** True for server-sent events, JSON lines, or an array of events. @param {string} text */
function isStream(text) {
  if (text.startsWith("{")) return text.includes("}\n{") || text.includes("}\r\n{");
  return Boolean(EVENTS.match(text) || ARRAY.match(text));
}

/**
 * Joins the fragments of each streamed field, and searches the joined text. A secret's first fragment gets
 * the placeholder, and its other fragments are emptied.
 * @param {string} stream @param {(text: string) => Finding[]} find
 */
function findInDeltas(stream, find) {
  return channels(stream).flatMap((fragments) => {
    if (fragments.length < 2) return [];
    const texts = fragments.map((fragment) => decode(fragment.raw));
    const starts = [0, ...endsOf(texts)];
    /** @type {Map<number, Finding[]>} */
    const shares = new Map();
    for (const found of find(texts.join(""))) {
      const first = countUpTo(starts, found.start) - 1;
      for (let index = first; starts[index] < found.end; index++) {
        const start = Math.max(found.start, starts[index]) - starts[index];
        const end = Math.min(found.end, starts[index + 1]) - starts[index];
        const share = index === first ? found : { ...found, secret: "", contextual: false };
        if (start < end) listAt(shares, index).push({ ...share, start, end });
      }
    }
    return [...shares].flatMap(([index, findings]) => inDocument(fragments[index], findings));
  });
}

/** Returns the offsets of the strings that `findInDeltas` joins. @param {string} stream */
function fragmentStarts(stream) {
  return new Set(channels(stream).flatMap((each) => (each.length > 1 ? each.map(({ start }) => start) : [])));
}

/**
 * Groups the fragments by field, and by the choice, block or tool call that they extend.
 * @param {string} stream
 */
function channels(stream) {
  /** @type {Map<string, {start: number, raw: string}[]>} */
  const found = new Map();
  let start = 0;
  for (const end of eventEnds(stream)) {
    const fields = [...DELTA.all(stream.slice(start, end), 0, "g")];
    const indexes = fields.map((field) => field.group(3)).filter(Boolean);
    while (indexes.at(-1) === "0") indexes.pop(); // Protobuf's JSON leaves out a zero.
    const position = indexes.join();
    for (const field of fields) {
      const raw = field.group(2);
      if (raw)
        listAt(found, `${field.group(1)} ${position}`).push({ start: start + field.end - raw.length, raw });
    }
    start = end;
  }
  return [...found.values()];
}

/** @param {string} stream @returns {Generator<number>} */
function* eventEnds(stream) {
  if (ARRAY.match(stream)) {
    let depth = 0;
    for (const found of BRACES.all(stream, 0, "g")) {
      if (found.text === "{") depth++;
      else if (found.text === "}" && depth && !--depth) yield found.end;
    }
  } else {
    for (const found of stream.matchAll(EVENTS.match(stream) ? /\n\r?\n/g : /\n/g))
      yield found.index + found[0].length;
  }
  yield stream.length;
}

/** @template K, V @param {Map<K, V[]>} lists @param {K} key */
function listAt(lists, key) {
  const list = lists.get(key) ?? [];
  lists.set(key, list);
  return list;
}

module.exports = { findInDeltas, fragmentStarts, isStream };
