"use strict";
// Removes secrets from everything that a recording holds. Its results match Python's `redact` package.

const { bodyEdits, editedBody, editedText, rechunked } = require("./bodies.js");
const { searchFor } = require("./user_patterns.js");
const { isStream } = require("./deltas.js");
const { findInField } = require("./fields.js");
const { Finder } = require("./finder.js");
const { NUMBER, TYPED, asDigits } = require("./findings.js");
const { isSecretName } = require("./names.js");
const { listedPair, notePasswordFields, secretFields } = require("./pairs.js");
const { decodedObject } = require("./spellings.js");
const { hasSpace, strip } = require("./strings.js");
const { Vault } = require("./vault.js");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {import("./bodies.js").Edit<string>} Edit
 * @typedef {import("./pairs.js").SecretField} SecretField
 * @typedef {Record<string, string | undefined>} Environment
 * @typedef {object} Options
 * @property {string[]} [patterns] In Python's syntax.
 * @property {Environment} [env] The values of its secret-named variables are removed wherever they appear.
 */

const [SHORT_TEXT, MAX_CACHED] = [200, 1000];
const SIGNED_JWT = /^((eyJ[\w-]{8,})\.([\w-]{8,})\.)[\w-]{16,}$/;

/**
 * Replaces secrets with placeholders. It is idempotent, and each method returns its argument if nothing is
 * found.
 */
class Redactor {
  /** The names of the rules that have removed something. @type {Set<string>} */
  rules = new Set();
  /** The placeholders of the secrets that have been removed. @type {Set<string>} */
  removed = new Set();
  /**
   * Maps a field's name and text to the vault's size when that field was found to be clean.
   * @type {Map<string, number>}
   */
  #clean = new Map();
  /** @type {import("./user_patterns.js").Search[]} */
  #searches;
  /** @type {Vault} */
  #vault;
  #finder;

  /** @param {Options} options @param {Redactor} [parent] */
  constructor({ env = {}, patterns = [] } = {}, parent = undefined) {
    let number = 1;
    this.#searches = parent ? parent.#searches : patterns.map(searchFor);
    this.#vault = parent ? parent.#vault.child() : new Vault(() => number++);
    this.#finder = new Finder(this.#vault, this.#searches);
    this.learnEnvironment(env);
  }

  /**
   * Returns a redactor that shares this one's secrets and numbering, but keeps the secrets it learns to
   * itself.
   * @returns {Redactor}
   */
  child() {
    return new Redactor({}, this);
  }

  /**
   * Removes the values of secret-named variables wherever they appear from now on.
   * @param {Environment} env
   */
  learnEnvironment(env) {
    for (const name of Object.keys(env).filter(isSecretName)) {
      for (const found of findInField(name, env[name] ?? ""))
        this.#vault.learn(found.secret, "secret-named variable");
    }
  }

  /**
   * Removes the credential of an authentication header wherever it appears from now on. With the name `TYPED`,
   * the value is a secret that someone typed, and is removed however short it is.
   * @param {string} name
   * @param {string} value
   */
  learnHeader(name, value) {
    if (name === TYPED) this.#vault.learn(strip(value), TYPED);
    for (const found of isSecretName(name) ? findInField(name, value) : []) {
      // A value with spaces is a signature of this one request, and remembering it would only fill memory.
      if (found.contextual && !hasSpace(found.secret)) this.#vault.learn(found.secret, "auth header");
    }
  }

  /** Redacts the value of one variable or header. @param {string} name @param {string} value */
  field(name, value) {
    // Short values are cached, because names, URLs and headers repeat in every call.
    const [key, known] = [value.length < SHORT_TEXT && `${name.length} ${name}${value}`, this.#vault.size()];
    if (key && this.#clean.get(key) === known) return value;
    const edits = this.#edits((text) => this.#finder.inField(name, text), value);
    if (key && !edits.length) {
      if (this.#clean.size > MAX_CACHED) this.#clean.clear();
      this.#clean.set(key, known);
    }
    return editedText(value, edits);
  }

  /**
   * Redacts any text. JSON, JSON lines and server-sent events stay valid, and keep their formatting.
   * @param {string} text
   */
  text(text) {
    return this.field("", text);
  }

  /**
   * Redacts source code or a stack trace.
   * @param {string} source @param {import("./assignments.js").Language} language
   */
  source(source, language = "javascript") {
    return editedText(
      source,
      this.#edits((text) => this.#finder.inSource(text, language), source),
    );
  }

  /** Redacts JSON data, without changing it in place. @template T @param {T} value @returns {T} */
  value(value) {
    const { strings, fields } = stringsOf(value, this.#known());
    for (const text of strings)
      if (text.includes('textbox "')) notePasswordFields(text, this.#vault.passwordFields);
    // Learn from every string before changing any, as the one that names a secret may come last.
    let found = this.#search(strings);
    const named = fields.flatMap(([field, text]) => this.#finder.inMember(field, text));
    if (this.#learn(named.concat([...found.values()].flat()))) found = this.#search(strings);
    if (!named.length && !found.size) return value;
    return this.#rebuilt(value, null, found);
  }

  /**
   * Redacts a file or a whole body, read as UTF-8, UTF-16 with a byte order mark, or else Latin-1.
   * @template {Uint8Array} T @param {T} data @returns {T | Buffer}
   */
  data(data) {
    const body = Buffer.from(data.buffer, data.byteOffset, data.length);
    const edits = this.#bodyEdits(body);
    return edits.length ? editedBody(body, edits) : data;
  }

  /**
   * Redacts a decompressed body, and returns it in the same number of chunks.
   * @template {Uint8Array} T @param {T[]} chunks @returns {(T | Buffer)[]}
   */
  chunks(chunks) {
    const edits = this.#bodyEdits(Buffer.concat(chunks));
    return edits.length ? rechunked(chunks, edits) : chunks;
  }

  /**
   * Maps each string that holds a secret to its findings. Short strings are first ruled out in one test.
   * @param {string[]} strings
   */
  #search(strings) {
    const suspect = this.#finder.mayHoldSecret(strings.filter((text) => text.length < SHORT_TEXT).join("\n"));
    /** @type {Map<string, Finding[]>} */
    const found = new Map();
    for (const text of strings) {
      const findings =
        suspect || text.length >= SHORT_TEXT || isStream(text) ? this.#finder.inText(text) : [];
      if (findings.length) found.set(text, findings);
    }
    return found;
  }

  #known() {
    return { numbers: this.#vault.numbers(), references: this.#vault.passwordFields };
  }

  /**
   * Returns a redacted copy of the data.
   * @param {any} value @param {SecretField | null | undefined} field
   * @param {Map<string, Finding[]>} found The findings in each of its strings.
   * @returns {any}
   */
  #rebuilt(value, field, found) {
    if (field && isIn(field, value)) {
      const text = editedText(
        String(value),
        this.#edits((each) => this.#finder.inMember(field, each), String(value)),
      );
      return typeof value === "string" ? text : Number(text);
    }
    if (typeof value === "string") return editedText(value, this.#replace(found.get(value) ?? []));
    if (Array.isArray(value)) {
      return value.map((item) => {
        const pair = Array.isArray(value[0]) && listedPair(item);
        if (pair) return [this.#rebuilt(item[0], null, found), this.#rebuilt(item[1], pair, found)];
        return this.#rebuilt(item, typeof item === "string" ? field : null, found);
      });
    }
    if (!isRecord(value)) return value;
    const fields = secretFields(value, this.#known());
    return Object.fromEntries(
      Object.keys(value).map((key) => [
        editedText(key, this.#replace(this.#finder.withoutWords(found.get(key) ?? []))),
        this.#rebuilt(value[key], fields.get(key), found),
      ]),
    );
  }

  /** @param {Buffer} body */
  #bodyEdits(body) {
    return bodyEdits(body, (whole) => this.#edits((text) => this.#finder.inText(text), whole));
  }

  /** @param {(text: string) => Finding[]} find @param {string} text */
  #edits(find, text) {
    const findings = find(text);
    return this.#replace(this.#learn(findings) ? find(text) : findings);
  }

  /**
   * Remembers the contextual secrets. True if any is new, in which case the text must be searched again.
   * @param {Finding[]} findings
   */
  #learn(findings) {
    return (
      findings.filter((found) => found.contextual && this.#vault.learn(found.secret, found.rule)).length > 0
    );
  }

  /** @param {Finding[]} findings @returns {Edit[]} */
  #replace(findings) {
    for (const found of findings) this.rules.add(found.rule);
    return findings.map((found) => {
      const name = found.secret && this.#vault.placeholder(found.secret);
      if (name) this.removed.add(name);
      return [
        found.start,
        found.end,
        found.rule === NUMBER ? asDigits(name) : this.#keptStart(found.secret) + name,
      ];
    });
  }

  /**
   * Returns the header and claims of a signed JWT, so that a replayed agent can still decode it. They grant
   * nothing without the signature. The result is empty if they hold a secret themselves.
   * @param {string} secret
   */
  #keptStart(secret) {
    const [, start = "", ...parts] = SIGNED_JWT.exec(secret) ?? [];
    return parts.map(decodedObject).every((text) => text && !this.#finder.inText(text).length) ? start : "";
  }
}

/** @param {unknown} value @returns {value is Record<string, unknown>} */
const isRecord = (value) => typeof value === "object" && value !== null && !ArrayBuffer.isView(value);

/** True if the value is of the type that the field's rule removes. @param {SecretField} field @param {unknown} value */
const isIn = (field, value) => typeof value === (field.rule === NUMBER ? "number" : "string");

/**
 * Returns every string in the data, keys included, and the field and text of each secret member.
 * @param {unknown} value @param {import("./pairs.js").Known} known
 */
function stringsOf(value, known = { numbers: [], references: new Set() }) {
  const strings = [];
  /** @type {[SecretField, string][]} */
  const fields = [];
  const pending = [value];
  for (const item of pending) {
    if (typeof item === "string") strings.push(item);
    else if (Array.isArray(item)) {
      for (const member of item) {
        pending.push(member);
        const pair = Array.isArray(item[0]) && listedPair(member);
        if (pair) fields.push([pair, String(member[1])]);
      }
    } else if (isRecord(item)) {
      const keys = Object.keys(item);
      for (const key of keys) pending.push(key);
      for (const key of keys) pending.push(item[key]);
      for (const [key, field] of secretFields(item, known))
        for (const each of [item[key]].flat()) if (isIn(field, each)) fields.push([field, String(each)]);
    }
  }
  return { strings, fields };
}

module.exports = { Redactor, stringsOf };
