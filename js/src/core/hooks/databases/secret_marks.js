"use strict";
// Marks a value that is secret only because of where it stands, such as a cell in the column `password`.
// A marked value is `{MARK: value}`, as Python's hooks/databases/secret_marks.py describes.

const { asDigits, hasPlaceholder } = require("../../redact/findings.js");
const { isExempt, isOftenOrdinary } = require("../../redact/harmless.js");
const { isSecretLabel, isSecretName } = require("../../redact/names.js");
const { isUpper } = require("../../redact/strings.js");
const { isWordy } = require("../../redact/vault.js");
const { PLACEHOLDER, isPlain, rawCell, storedCell } = require("./cells.js");

/** @typedef {"$secret" | "$token" | "$pin"} Mark How sure a name is. Under a pin, only digits are secret. */
/** @typedef {"integer" | "digits" | "uuid" | "bytes" | "json string"} Type What a marked value was. */

const [SECRET, TOKEN, PIN] = /** @type {const} */ (["$secret", "$token", "$pin"]);
const JOINED = "$joined"; // A text, as a list of its plain and marked pieces.
const DERIVED = /_?(?:hash(?:ed)?|digest|sha\d*|encrypted|ciphertext|json|blob|b64)(?:_\d+)?$/i;
const OTHER_SECRETS = /(?:session_key|key_hash|key_digest)$/;
const HARMLESS = /^(?:t|f|true|false|null|\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?)$/i;
const UUID = /^(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{12}4[\da-f]{3}[89ab][\da-f]{15})$/i;
const DOCUMENT = /^\s*(?:\{.*\}|\[.*\]|".*")\s*$/s; // JSON, or a Postgres array.
const LEAF = /"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|(?<=[{,])([^\s"{}[\],]+)(?=[,}])/g;
const DIGITS = /^\d+$/;
const MIN_GENERATED = 8;
const MAX_DIGITS = 15;
/** Redaction searches later text for each secret number in turn, so only so many of a result's are remembered. */
const REMEMBERED_NUMBERS = 100;
const MAX_CACHED = 4096;

/** @type {Map<string, Mark | null>} */
const marks = new Map();

/** Returns the mark for values under a column's or field's name, or null if they are ordinary. @param {string} given */
function markFor(given) {
  let mark = marks.get(given);
  if (mark !== undefined) return mark;
  const last = given.slice(given.lastIndexOf(".") + 1);
  const name = isUpper(last) ? last.toLowerCase() : last; // Capitals say nothing in SQL.
  if (isExempt(name)) mark = null;
  else if (isSecretName(name) || isSecretName(name.replace(DERIVED, "")) || OTHER_SECRETS.test(name))
    mark = isOftenOrdinary(name) ? TOKEN : SECRET;
  else mark = isSecretLabel(name) ? PIN : null;
  if (marks.size >= MAX_CACHED) marks.clear();
  marks.set(given, mark);
  return mark;
}

/** Marks the secrets of one request or result. A request is compared, so its marks depend little on a value. */
class Marker {
  /** All the texts that were marked. @type {string[]} */
  texts = [];
  #isRequest;
  #numbersLeft = REMEMBERED_NUMBERS;

  /** @param {{isRequest: boolean}} options */
  constructor({ isRequest }) {
    this.#isRequest = isRequest;
  }

  /** Marks a stored cell, or each one in a list. @param {any} value @param {Mark | null} [mark] @returns {any} */
  value(value, mark) {
    if (!mark || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.value(item, mark));
    if (Number.isSafeInteger(value)) return this.#number(String(value), mark, "integer") ?? value;
    if (typeof value === "string" && isPlain(value)) return this.#text(value, mark);
    if (typeof value === "string" || value.latin1 || value.runs)
      return mark === PIN ? value : this.#bytes(rawCell(value), mark);
    return value.hex ? { hex: this.value(value.hex, mark) } : value;
  }

  /** @param {string} text @param {Mark} mark @returns {any} */
  #text(text, mark) {
    if (mark !== PIN && DOCUMENT.test(text)) return this.#document(text, mark);
    if (this.#isRequest) return this.#typed(text, mark);
    if (DIGITS.test(text)) return this.#number(text, mark, "digits") ?? text;
    if (mark === PIN || text.length < 2 || HARMLESS.test(text)) return text;
    return this.#typed(text, mark, UUID.test(text) ? "uuid" : undefined);
  }

  /**
   * Returns the marked number, or null if it is so short that it is a count or a flag.
   * @param {string} digits @param {Mark} mark @param {Type} type
   */
  #number(digits, mark, type) {
    if (digits.length < (mark === TOKEN ? 6 : 3) || digits[0] === "-") return null;
    this.#numbersLeft -= 1;
    if (this.#numbersLeft < 0 || digits.length > MAX_DIGITS) return this.#typed(digits, SECRET, type);
    return digits[0] === "0" ? this.#typed(digits, PIN, type) : { [mark]: Number(digits), as: type };
  }

  /** @param {Buffer} raw @param {Mark} mark */
  #bytes(raw, mark) {
    // A binary integer under this mark is a model's token, or a count of them.
    if (mark === TOKEN && raw.length <= 8 && raw[0] === 0) return storedCell(raw);
    return this.#typed(raw.toString("hex"), mark, "bytes");
  }

  /** @param {string} text @param {Mark} mark @param {Type} [type] */
  #typed(text, mark, type) {
    this.texts.push(text);
    return this.#isRequest || !type ? { [mark]: text } : { [mark]: text, as: type, size: text.length };
  }

  /**
   * Marks the strings of a JSON text or an array that may be secrets, and keeps its structure.
   * @param {string} text @param {Mark} mark
   */
  #document(text, mark) {
    const pieces = [];
    let copied = 0;
    let isNamed = true; // True for a string with no key, or with a secret's.
    for (const { 1: quoted, 2: colon, 3: bare, index } of text.matchAll(LEAF)) {
      if (colon) {
        isNamed = markFor(quoted) !== null;
        continue;
      }
      const string = bare ?? unquoted(quoted);
      if (!(isNamed || looksGenerated(string)) || HARMLESS.test(string)) continue;
      const isTyped = UUID.test(string) || (bare && DIGITS.test(string));
      const start = bare ? index : index + 1;
      pieces.push(
        text.slice(copied, start),
        isTyped ? this.#text(string, mark) : this.#typed(string, mark, "json string"),
      );
      copied = start + (bare ?? quoted).length;
    }
    return pieces.length ? { [JOINED]: [...pieces, text.slice(copied)] } : text;
  }
}

/** @param {string} quoted @returns {string} */
function unquoted(quoted) {
  try {
    return JSON.parse(`"${quoted}"`);
  } catch {
    return quoted;
  }
}

/** True unless the text is words, an address or a date. @param {string} text */
function looksGenerated(text) {
  return hasPlaceholder(text) || (text.length >= MIN_GENERATED && !isWordy(text) && !/ |:\/\//.test(text));
}

/**
 * Returns a result without its marks. A secret that is still unknown becomes a value of its type.
 * @param {any} value @returns {any}
 */
function unmarked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(unmarked);
  if (JOINED in value) return value[JOINED].map(unmarked).join("");
  const mark = [SECRET, TOKEN, PIN].find((each) => each in value);
  if (!mark) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, unmarked(item)]));
  const { as: type, size } = value;
  const text = String(value[mark]);
  // There is no placeholder if redaction spared the value, or if today's run has shown the secret.
  const [placeholder, number] = PLACEHOLDER.exec(text) ?? [];
  const hex = placeholder && Number(number).toString(16);
  if (type === "integer" || type === "digits") {
    const digits = placeholder ? text.replace(placeholder, asDigits) : text;
    return type === "integer" ? Number(digits) : digits;
  }
  if (type === "uuid" && hex) {
    const uuid = `00000000-0000-4000-8000-${hex.padStart(12, "0")}`;
    return size === uuid.length ? uuid : uuid.replaceAll("-", "");
  }
  if (type === "bytes")
    return storedCell(Buffer.from(hex ? hex.padStart(size, "0").slice(-size) : text, "hex"));
  return type === "json string" ? JSON.stringify(text).slice(1, -1) : text;
}

module.exports = { Marker, PIN, SECRET, TOKEN, markFor, unmarked };
