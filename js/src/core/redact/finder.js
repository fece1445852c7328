"use strict";
// Applies every rule to a text, and returns where its secrets are. It changes nothing.

const { findAssigned, findAssignedInSource, scan } = require("./assignments.js");
const { findInDeltas, fragmentStarts, isStream } = require("./deltas.js");
const { findInField } = require("./fields.js");
const { NUMBER, PLACEHOLDERS, mergeOverlaps, shifted } = require("./findings.js");
const { decode, inDocument, isDocument, opensAsDocument, literals } = require("./literals.js");
const { findMembers, hasLabel } = require("./members.js");
const { isSecretName } = require("./names.js");
const { findInMember } = require("./pairs.js");
const { rule } = require("./patterns.js");
const { findShapes } = require("./shapes.js");
const { unescaped } = require("./spellings.js");
const { countUpTo, size } = require("./strings.js");
const { findInElements } = require("./xml.js");

/** @typedef {import("./findings.js").Finding} Finding */

const MAX_DEPTH = 8; // The levels of JSON within a JSON string that are decoded.
const MIN_LENGTH = 5; // No built-in rule matches anything shorter than `pwd=x`.
const LOGPROB_AFTER = rule("logprob_after");
const LOGPROB_BEFORE = rule("logprob_before");

/** Searches for known secrets, token formats, assignments to secret names, and the user's patterns. */
class Finder {
  #vault;
  #searches;

  /** @param {import("./vault.js").Vault} vault @param {import("./user_patterns.js").Search[]} searches */
  constructor(vault, searches) {
    this.#vault = vault;
    this.#searches = searches;
  }

  /**
   * A quick test. If it is false, `inText` can find only a secret that is split across stream events.
   * @param {string} text
   */
  mayHoldSecret(text) {
    // A plain word counts only as a whole value, which a test of joined strings would miss.
    if (this.#searches.length || this.#vault.hasWords()) return true;
    for (let depth = 0; depth < MAX_DEPTH; depth++) {
      const { assignments, hits } = scan(text);
      if (assignments.length || this.#mayHoldPair(text, hits)) return true;
      if (findShapes(text).length || this.#vault.find(text).length) return true;
      if (!text.includes("\\")) return false;
      const decoded = unescaped(text);
      if (!decoded.valid) return true;
      text = decoded.text;
    }
    return true;
  }

  /**
   * Returns the secrets in any text. JSON is searched one decoded string at a time.
   * @param {string} text @returns {Finding[]}
   */
  inText(text, depth = 0) {
    if (text.length < MIN_LENGTH && !this.#searches.length)
      return this.#vault.hasWords() ? mergeOverlaps(this.#vault.find(text), text) : [];
    const streamed = depth < MAX_DEPTH && isStream(text);
    let findings = streamed ? findInDeltas(text, (joined) => this.#inJoined(joined, depth + 1)) : [];
    // For plain text, the quick test would cost as much as the search.
    if (!opensAsDocument(text) || this.mayHoldSecret(text)) {
      const isJson = depth < MAX_DEPTH && isDocument(text);
      findings = findings.concat(
        isJson
          ? this.#inLiterals(text, depth + 1, streamed).concat(this.#inObjects(text))
          : this.#inProse(text, depth),
      );
    }
    return mergeOverlaps(findings, text);
  }

  /** @param {string} source @param {import("./assignments.js").Language} language */
  inSource(source, language) {
    const { assignments, hits } = scan(source);
    let assigned = findAssignedInSource(source, language, assignments);
    if (hasLabel(source, hits))
      assigned = assigned.concat(
        findMembers(source, { numbers: [], references: new Set() }),
        findInElements(source),
      );
    return mergeOverlaps(this.withoutWords(this.#inPlain(source, assigned), new Set(assigned)), source);
  }

  /** @param {import("./pairs.js").SecretField} field @param {string} value */
  inMember(field, value) {
    const named = findInMember(field, value);
    return field.rule === NUMBER ? named : mergeOverlaps(named.concat(this.inText(value)), value);
  }

  /**
   * Drops the short secrets, which in code, a key or a piece of a word are there by chance.
   * @param {Finding[]} findings @param {Set<Finding>} [keep]
   */
  withoutWords(findings, keep) {
    return findings.filter((found) => keep?.has(found) || !this.#vault.isWord(found.secret));
  }

  /** @param {string} name @param {string} value */
  inField(name, value, depth = 0) {
    const named = isSecretName(name) ? findInField(name, value) : [];
    return named.length
      ? mergeOverlaps(named.concat(this.inText(value, depth)), value)
      : this.inText(value, depth);
  }

  /** @param {string} text @param {number[]} hits */
  #mayHoldPair(text, hits) {
    return hasLabel(text, hits) || [...this.#vault.passwordFields].some((each) => text.includes(`"${each}"`));
  }

  /** Searches what a stream spelled out, which may stop in the middle of a secret. @param {string} text @param {number} depth @returns {Finding[]} */
  #inJoined(text, depth) {
    return mergeOverlaps(this.inText(text, depth).concat(this.#vault.findStart(text)), text);
  }

  /** @param {string} document */
  #inObjects(document) {
    const numbers = this.#vault.numbers();
    const isSuspect =
      this.#mayHoldPair(document, scan(document).hits) || numbers.some((each) => document.includes(each));
    return isSuspect ? findMembers(document, { numbers, references: this.#vault.passwordFields }) : [];
  }

  /** Searches text that is not JSON, though it may quote some. @param {string} text @param {number} depth */
  #inProse(text, depth) {
    const { assignments, hits } = scan(text);
    let assigned = findAssigned(text, assignments);
    if (this.#mayHoldPair(text, hits))
      assigned = assigned.concat(this.#inPairs(text, depth), text.includes("</") ? findInElements(text) : []);
    return this.#inPlain(text, assigned);
  }

  /** @param {string} text @param {number} depth @returns {Finding[]} */
  #inPairs(text, depth) {
    return findMembers(text, { numbers: [], references: this.#vault.passwordFields }, (string) =>
      string.includes("{") && depth < MAX_DEPTH ? this.#inPairs(string, depth + 1) : [],
    );
  }

  /** @param {string} document @param {number} depth @param {boolean} streamed */
  #inLiterals(document, depth, streamed) {
    /** A cache, since the events of a stream repeat most of their strings. @type {Map<string, Finding[]>} */
    const seen = new Map();
    const findings = [];
    const fragments = streamed && this.#vault.hasWords() ? fragmentStarts(document) : undefined;
    for (const literal of literals(document)) {
      const { raw } = literal;
      if (!literal.escaped) {
        findings.push(shifted(this.#inProse(raw, depth), literal.start));
        continue;
      }
      const isOutput = literal.field === "token" && isModelToken(literal, document, streamed);
      const field = isOutput || !isSecretName(literal.field) ? "" : literal.field;
      const key = `${field}\n${raw}`;
      const found = seen.get(key) ?? this.inField(field, decode(raw), depth);
      // V8 hashes a long string by its length alone, so that many such keys would collide.
      if (key.length < 1000) seen.set(key, found);
      const isPiece = literal.isKey || fragments?.has(literal.start);
      if (found.length) findings.push(inDocument(literal, isPiece ? this.withoutWords(found) : found));
    }
    return findings.flat();
  }

  /**
   * Searches text that needs no decoding. Nothing that overlaps a placeholder is a match.
   * @param {string} text @param {Finding[]} assigned
   */
  #inPlain(text, assigned) {
    const known = this.#vault.find(text);
    const findings = findShapes(text, new Set(known.map((found) => found.end))).concat(known, assigned);
    /** The ranges between placeholders. @type {[number, number][]} */
    const ranges = [[0, text.length]];
    for (const taken of text.matchAll(PLACEHOLDERS)) {
      ranges[ranges.length - 1][1] = taken.index;
      ranges.push([taken.index + taken[0].length, text.length]);
    }
    const starts = ranges.map(([start]) => start);
    return findings
      .filter((found) => found.end <= ranges[countUpTo(starts, found.start) - 1][1])
      .concat(this.#searches.flatMap((search) => search(text, ranges)));
  }
}

/**
 * True if a `token` field is a piece of a model's output: in a stream, or beside its log probability.
 * @param {import("./literals.js").Literal} literal @param {string} document @param {boolean} streamed
 */
function isModelToken({ start, raw }, document, streamed) {
  return Boolean(
    (streamed && size(raw) < 16) ||
      LOGPROB_AFTER.match(document, start + raw.length) ||
      LOGPROB_BEFORE.search(document.slice(Math.max(0, start - 200), start)),
  );
}

module.exports = { Finder };
