"use strict";
// Keeps what a run writes to stdout in bounded memory: its end as text, and all of it as digests. It follows
// Python's wire/output.py and hooks/output_log.py, which describe the form.

const { PRINTED_CHARACTERS } = require("../config/limits.js");
const { crc32 } = require("../crc32.js");
const { PLACEHOLDERS } = require("../redact/findings.js");

/** @typedef {{redact: (text: string) => string, folders: string[]}} Masks What is hidden from a digest. */

const HELD_CHARACTERS = 4 * PRINTED_CHARACTERS;
/** Well under the limit of the text, so that if one of two like runs is cut, both have digests. */
const DIGESTED_CHARACTERS = PRINTED_CHARACTERS / 4;
const REDRAWN = "\r";
const [ESCAPE, BELL] = ["\x1b", "\x07"];
const CONTROL = new RegExp(
  `(\r\n|[\r\n\b]|${ESCAPE}\\[[0-9;?]*[@-~]|${ESCAPE}\\][^${BELL}${ESCAPE}\n]*(?:${BELL}|${ESCAPE}\\\\))`,
);
const COLOUR = new RegExp(`${ESCAPE}\\[[0-9;]*m`, "g");
const DURATION_OR_ADDRESS =
  /(?<![\w.])(?:\d+(?:\.\d+)? ?(?:[nuµμm]?s|(?:milli|micro)?sec(?:ond)?s?|it\/s|s\/it)\b|(?<!:)0:[0-5]\d:[0-5]\d(?:\.\d+)?|0x[\da-fA-F]{6,16}\b|(?<=[[<])\d\d:\d\d(?=[<,]))/g;
const NAMED_DURATION =
  /(uration|lapsed|atency|[tT]ook|[tT]ime)(?:\w{0,24}(?: \(?\w+\)?)?["']? ?[:= ] *\d{1,5}\.\d+(?:e-\d+)?|\w{0,24}(?:_ms|Ms|_ns)["']? ?[:=] *\d{1,11}\b)/g;
const LOCAL_PORT = /(127\.0\.0\.1:|localhost:)[3-6]\d{4}\b/g;
const WEIGHTS = Uint8Array.from({ length: 256 }, (_, byte) => (byte ** 3 % 257) % 256);

/** Returns what stays on a terminal: no colours, and only the last state of a line. @param {string} given */
function onScreen(given) {
  const text = given.includes(ESCAPE) ? given.replace(COLOUR, "") : given;
  if (!["\r", "\b", ESCAPE].some((each) => text.includes(each))) return text;
  const lines = [""];
  let [row, isAtStart] = [0, false];
  for (const [index, part] of text.split(CONTROL).entries()) {
    const last = part.slice(-1);
    if (index % 2 === 0) {
      if (part) [lines[row], isAtStart] = [(isAtStart ? REDRAWN : lines[row]) + part, false];
    } else if (last === "\n") {
      row += 1;
      isAtStart = row < lines.length;
      if (!isAtStart) lines.push("");
    } else if (part === "\b") lines[row] = REDRAWN + lines[row].replace(REDRAWN, "").slice(0, -1);
    else if (part === "\r" || /^.\[[01]?G$/.test(part)) isAtStart = true;
    else if ("AF".includes(last))
      [row, isAtStart] = [Math.max(row - (Number(part.slice(2, -1)) || 1), 0), true];
    else if ("KJ".includes(last)) {
      if (isAtStart || part === `${ESCAPE}[2K`) lines[row] = REDRAWN;
      if (last === "J") lines.length = row + 1;
    }
  }
  const endsBlank = () => ["", REDRAWN].includes(lines[lines.length - 1]);
  while (lines.length > row + 1 && endsBlank()) lines.pop();
  return lines.join("\n") + (isAtStart && !endsBlank() ? "\r" : "");
}

/** Replaces what may differ in an exact replay. @param {string} given @param {Masks} masks */
function masked(given, { redact, folders }) {
  let text = redact(given).replace(PLACEHOLDERS, "<secret>");
  for (const folder of folders.filter((each) => each.length > 1).sort((a, b) => b.length - a.length))
    text = text.replaceAll(folder, "<folder>");
  return text
    .replace(DURATION_OR_ADDRESS, "<n>")
    .replace(NAMED_DURATION, "$1 <n>")
    .replace(LOCAL_PORT, "$1<n>")
    .replace(/[\u2500-\u259f\u2800-\u28ff]+/g, " ")
    .replace(/([-=])\1{3,}/g, "$1$1$1")
    .replace(/ {2,}/g, " ");
}

/** Makes the digests of an output, which it is given in parts that end where lines do. */
class Digester {
  #inOrder = require("node:crypto").createHash("sha256");
  #lines = 0;
  #anyOrder = 0;
  #characters = 0;
  #weight = 0;

  /** @param {string} maskedText */
  add(maskedText) {
    const lines = [];
    for (const line of maskedText.split("\n")) {
      // The caller may have had to cut a very long line at these places.
      for (let at = 0; at < line.length; at += PRINTED_CHARACTERS) {
        const piece = line.slice(at, at + PRINTED_CHARACTERS).trim();
        if (piece) lines.push(piece);
      }
    }
    if (!lines.length) return;
    const data = Buffer.from(`${lines.join("\n")}\n`);
    this.#inOrder.update(data);
    this.#lines += lines.length;
    for (const line of lines) this.#anyOrder = (this.#anyOrder + crc32(line)) % 2 ** 48;
    let [characters, weight] = [0, 0];
    for (let at = 0; at < data.length; at++) {
      if (data[at] > 32) {
        characters += 1;
        weight += WEIGHTS[data[at]];
      }
    }
    this.#characters += characters;
    this.#weight = (this.#weight + weight) % 65521;
  }

  /** Returns the digests. Nothing can be added afterwards. */
  finish() {
    return {
      lines: this.#lines,
      in_order: this.#inOrder.digest("hex").slice(0, 32),
      any_order: this.#anyOrder,
      characters: [this.#characters, this.#weight],
    };
  }
}

/** The output that a replay has to repeat. Log records are not added to it. */
class OutputLog {
  #text = "";
  #isInLine = false;
  #isMixed = false;
  /** Of the text that is no longer held. @type {Digester | undefined} */
  #digester;

  /** Returns true if it is time to `shrink`. @param {string} text */
  add(text) {
    // Node does not say which task writes, so a line that comes in pieces may have had several writers.
    this.#isMixed ||= this.#isInLine;
    this.#isInLine = !text.endsWith("\n");
    this.#text += text;
    return this.#text.length > HELD_CHARACTERS;
  }

  /** Digests all but the end of the text, and lets go of it. @param {Masks} masks */
  shrink(masks) {
    const text = onScreen(this.#text);
    const spare = text.length - PRINTED_CHARACTERS - 1;
    let cut = spare > 0 ? text.lastIndexOf("\n", spare - 1) + 1 : 0;
    if (spare > 0) cut += Math.floor((spare - cut) / PRINTED_CHARACTERS) * PRINTED_CHARACTERS;
    this.#text = text.slice(cut);
    if (!cut) return;
    this.#digester ??= new Digester();
    this.#digester.add(masked(text.slice(0, cut), masks));
  }

  /**
   * Returns the value of `agent_replay.output`, whose text is not yet redacted. Call it once, at the run's end.
   * @param {Masks} masks @param {NodeJS.WriteStream | undefined} stream
   */
  finish(masks, stream) {
    const [whole, wasShrunk] = [this.#text, Boolean(this.#digester)];
    const screen = wasShrunk || whole.length > DIGESTED_CHARACTERS ? onScreen(whole) : null;
    const digester = screen === null ? undefined : (this.#digester ?? new Digester());
    digester?.add(masked(screen ?? "", masks));
    return {
      text: wasShrunk || whole.length > PRINTED_CHARACTERS ? endOf(screen ?? "") : whole,
      is_cut: wasShrunk || (screen ?? "").length > PRINTED_CHARACTERS || undefined,
      digests: digester?.finish(),
      is_terminal: stream?.isTTY || undefined,
      columns: stream?.columns || undefined,
      is_concurrent: true, // Any two callbacks may run in either order.
      is_mixed: this.#isMixed || undefined,
    };
  }
}

/**
 * Returns the part of an output that is stored. It is cut at a line break, since redaction could miss a secret
 * that was cut in half.
 * @param {string} text
 */
function endOf(text) {
  return text.length > PRINTED_CHARACTERS ? text.slice(-PRINTED_CHARACTERS).replace(/^[^\n]*\n?/, "") : text;
}

module.exports = { OutputLog, endOf };
