"use strict";
// The ways in which one value can be encoded in URLs, JSON, XML and base64.

const { isUtf8 } = require("node:buffer");
const { whole } = require("./patterns.js");
const { isPrintable } = require("./strings.js");

const BASE64 = whole("base64");
const MIN_BASE64 = 8;
const ESCAPES = /\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])/g;
/** @type {Record<string, string>} */
const ESCAPED = { '"': '"', "\\": "\\", "/": "/", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

/** Returns the value itself, and its URL, JSON and XML encodings. @param {string} value */
function spellings(value) {
  const inUrl = value.replace(/[^\w.~-]/gu, percentEncoded);
  const inJson = value.replace(/["\\]|[^ -\uffff]/g, (character) => JSON.stringify(character).slice(1, -1));
  const inAscii = inJson.replace(
    /[^ -~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const inXml = value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return new Set([
    inUrl.replaceAll("%2F", "/"),
    inUrl,
    inUrl.replaceAll("%20", "+"),
    inAscii,
    inJson,
    inXml,
    value,
  ]);
}

/**
 * Returns the characters that any base64 which holds the value has, for each of its three alignments.
 * @param {string} value
 */
function base64Cores(value) {
  const raw = Buffer.from(value.replace(/\p{Cs}/gu, "?"));
  return [0, 1, 2]
    .map((shift) =>
      Buffer.concat([Buffer.alloc(shift), raw])
        .toString("base64")
        .slice(Math.ceil((shift * 4) / 3), Math.floor(((shift + raw.length) * 4) / 3)),
    )
    .filter((core) => core.length >= MIN_BASE64);
}

/**
 * Returns the password in the base64 of `user:password`, or else the user, which is then a key. Returns "" if
 * the token is anything else.
 * @param {string} token
 */
function basicPassword(token) {
  const raw = Buffer.from(BASE64.match(token) ? token : "", "base64");
  const text = isUtf8(raw) ? raw.toString() : "";
  const colon = text.indexOf(":");
  return colon >= 0 && isPrintable(text) ? text.slice(colon + 1) || text.slice(0, colon) : "";
}

/** @param {string} character */
function percentEncoded(character) {
  const code = Number(character.codePointAt(0));
  const isHalf = code >= 0xd800 && code <= 0xdfff;
  const bytes = isHalf
    ? Buffer.of(0xed, 0x80 | ((code >> 6) & 63), 0x80 | (code & 63))
    : Buffer.from(character);
  return bytes.toString("hex").toUpperCase().replace(/../g, "%$&");
}

/** Decodes percent escapes, and leaves anything else as it is. @param {string} text */
const unquote = (text) =>
  text.replace(/(?:%[0-9a-f]{2})+/gi, (run) => Buffer.from(run.replaceAll("%", ""), "hex").toString());

/**
 * Decodes one level of JSON escapes. An escape that JSON lacks is kept, and makes `valid` false.
 * @param {string} raw
 */
function unescaped(raw) {
  let [text, read, valid] = ["", 0, true];
  for (let at = raw.indexOf("\\"); at >= 0; at = raw.indexOf("\\", Math.max(read, at + 1))) {
    const digits = raw[at + 1] === "u" && /^[0-9a-fA-F]{4}$/.exec(raw.slice(at + 2, at + 6));
    const character = digits ? String.fromCharCode(Number.parseInt(digits[0], 16)) : ESCAPED[raw[at + 1]];
    if (character === undefined) valid = false;
    else {
      text += raw.slice(read, at) + character;
      read = at + (digits ? 6 : 2);
    }
  }
  return { text: text + raw.slice(read), valid };
}

/** Returns the JSON object that a part of a JWT encodes, as text, or else "". @param {string} part */
function decodedObject(part) {
  const text = part.length % 4 === 1 ? "" : Buffer.from(part, "base64url").toString();
  return text.startsWith("{") && text.trimEnd().endsWith("}") ? text : "";
}

module.exports = { decodedObject, ESCAPES, base64Cores, basicPassword, spellings, unescaped, unquote };
