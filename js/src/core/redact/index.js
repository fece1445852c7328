"use strict";
// Removes secrets from everything that a recording holds. Its results match Python's `redact` package.

const { bodyEdits, editedBody, editedText, rechunked } = require("./bodies.js");
const { patternsIn, personalPatterns, searchFor } = require("./user_patterns.js");
const { isStream } = require("./deltas.js");
const { findInField } = require("./fields.js");
const { Finder } = require("./finder.js");
const { hasPlaceholder } = require("./findings.js");
const { isSecretName } = require("./names.js");
const { hasSpace } = require("./strings.js");
const { Vault } = require("./vault.js");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {import("./bodies.js").Edit<string>} Edit
 * @typedef {Record<string, string | undefined>} Environment
 * @typedef {object} Options
 * @property {string[]} [patterns] In Python's syntax. The default is those that `env` configures.
 * @property {Environment} [env] The values of its secret-named variables are removed wherever they appear.
 * @property {number} [firstNumber] The number of the first placeholder.
 */

const LOGPROB_FIELDS = ["logprob", "logProbability", "log_probability"];
const [SHORT_TEXT, MAX_CACHED] = [200, 1000];

/**
 * Replaces secrets with placeholders. It is idempotent, and each method returns its argument if nothing is
 * found.
 */
class Redactor {
  /** The names of the rules that have removed something. @type {Set<string>} */
  rules = new Set();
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
  constructor({ env = {}, patterns = patternsIn(env), firstNumber = 1 } = {}, parent = undefined) {
    let number = firstNumber;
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
   * Removes the credential of an authentication header wherever it appears from now on.
   * @param {string} name
   * @param {string} value
   */
  learnHeader(name, value) {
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
    const { strings, fields } = stringsOf(value);
    // Learn from every string before changing any, as the one that names a secret may come last.
    let found = this.#search(strings);
    const named = fields.flatMap(([name, text]) => this.#finder.inField(name, text));
    if (this.#learn(named.concat([...found.values()].flat()))) found = this.#search(strings);
    if (!named.length && !found.size) return value;
    return rebuilt(value, "", (name, text) =>
      name ? this.field(name, text) : editedText(text, this.#replace(found.get(text) ?? [])),
    );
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
    return findings.map((found) => [
      found.start,
      found.end,
      found.secret && this.#vault.placeholder(found.secret),
    ]);
  }
}

/**
 * Returns the key if it names a secret in this object, and otherwise "".
 * @param {string} key @param {object} owner
 */
function secretField(key, owner) {
  if (!isSecretName(key)) return "";
  return key === "token" && LOGPROB_FIELDS.some((field) => field in owner) ? "" : key;
}

/** @param {unknown} value @returns {value is Record<string, unknown>} */
const isRecord = (value) => typeof value === "object" && value !== null && !ArrayBuffer.isView(value);

/**
 * Returns every string in the data, keys included, and separately the name and text of each secret-named
 * field.
 * @param {unknown} value
 */
function stringsOf(value) {
  const strings = [];
  /** @type {[string, string][]} */
  const fields = [];
  const pending = [value];
  for (const item of pending) {
    if (typeof item === "string") strings.push(item);
    else if (Array.isArray(item)) for (const member of item) pending.push(member);
    else if (isRecord(item)) {
      const keys = Object.keys(item);
      for (const key of keys) pending.push(key);
      for (const key of keys) {
        pending.push(item[key]);
        if (!secretField(key, item)) continue;
        for (const text of [item[key]].flat()) if (typeof text === "string") fields.push([key, text]);
      }
    }
  }
  return { strings, fields };
}

/**
 * @param {any} value
 * @param {string} name
 * @param {(name: string, text: string) => string} redact
 * @returns {any}
 */
function rebuilt(value, name, redact) {
  if (typeof value === "string") return redact(name, value);
  if (Array.isArray(value))
    return value.map((item) => rebuilt(item, typeof item === "string" ? name : "", redact));
  if (!isRecord(value)) return value;
  return Object.fromEntries(
    Object.keys(value).map((key) => [redact("", key), rebuilt(value[key], secretField(key, value), redact)]),
  );
}

module.exports = { Redactor, hasPlaceholder, isSecretName, patternsIn, personalPatterns };
