"use strict";
// Remembers the secrets found so far, and the placeholder of each.

const { finding, hasPlaceholder, placeholder } = require("./findings.js");
const { rule, whole, words } = require("./patterns.js");
const { spellings } = require("./spellings.js");
const { hasDigit, size } = require("./strings.js");

/** @typedef {import("./findings.js").Finding} Finding */

const MIN_LENGTH = 6;
const MAX_SEPARATE_SEARCHES = 256; // With more spellings than this, one pass over the text beats a search for each.
const PATH = rule("path", false);
const WORDY = whole("wordy", false);
const DUMMIES = words("dummies");

/** True for a word that stands in for a secret or describes one, such as "changeme". @param {string} value */
const isDummy = (value) => DUMMIES.has(value.toLowerCase());

/**
 * True if the value is made of words, like a name or a phrase and unlike a generated secret.
 * @param {string} value
 */
const isWordy = (value) => WORDY.match(value) !== null;

/** True if the value can be removed from every text without damaging ordinary text. @param {string} value */
function isDistinctive(value) {
  if (size(value) < MIN_LENGTH || isDummy(value) || PATH.match(value) || hasPlaceholder(value)) return false;
  return size(value) >= 8 || (hasDigit(value) && /\p{L}/u.test(value));
}

/** A set of known secrets. A child vault also sees those of its ancestors. */
class Vault {
  /** @type {Map<string, string>} */
  #placeholders = new Map();
  /** The secrets, by each of their spellings. @type {Map<string, {secret: string, rule: string}>} */
  #learned = new Map();
  /**
   * Maps the first characters of a spelling to its possible lengths, longest first.
   * @type {Map<string, number[]>}
   */
  #lengths = new Map();
  /** This vault and its ancestors. @type {Vault[]} */
  #chain;
  #number;

  /** @param {() => number} number Returns the next placeholder number. @param {Vault} [parent] */
  constructor(number, parent) {
    this.#number = number;
    this.#chain = [this, ...(parent ? parent.#chain : [])];
  }

  /** @returns {Vault} */
  child() {
    return new Vault(this.#number, this);
  }

  /**
   * Returns the secret's placeholder. A new one is kept in the oldest vault that knows the secret.
   * @param {string} secret
   */
  placeholder(secret) {
    let owner = this.#chain[0];
    for (const vault of this.#chain) {
      const known = vault.#placeholders.get(secret);
      if (known) return known;
      if (vault.#learned.has(secret)) owner = vault;
    }
    const made = placeholder(this.#number(), secret);
    owner.#placeholders.set(secret, made);
    return made;
  }

  /** Returns a number that grows whenever a secret is learned, for use in cache keys. */
  size() {
    return this.#chain.reduce((sum, vault) => sum + vault.#learned.size, 0);
  }

  /**
   * Remembers a secret, so that it is found anywhere. Returns true if it was added.
   * @param {string} secret @param {string} rule
   */
  learn(secret, rule) {
    if (this.#chain.some((vault) => vault.#learned.has(secret)) || !isDistinctive(secret)) return false;
    for (const spelling of spellings(secret)) {
      const start = spelling.slice(0, MIN_LENGTH);
      const lengths = new Set(this.#lengths.get(start)).add(spelling.length);
      this.#lengths.set(
        start,
        [...lengths].sort((a, b) => b - a),
      );
      this.#learned.set(spelling, { secret, rule });
    }
    return true;
  }

  /** Returns every occurrence of a known secret. @param {string} text */
  find(text) {
    /** @type {Finding[]} */
    const findings = [];
    for (const vault of this.#chain) {
      if (vault.#learned.size <= MAX_SEPARATE_SEARCHES) vault.#searchForEach(text, findings);
      else vault.#searchOnce(text, findings);
    }
    return findings;
  }

  /** @param {string} text @param {Finding[]} findings */
  #searchForEach(text, findings) {
    for (const [spelling, { secret, rule }] of this.#learned) {
      for (let at = text.indexOf(spelling); at >= 0; at = text.indexOf(spelling, at + spelling.length)) {
        findings.push(finding(at, spelling, rule, false, secret));
      }
    }
  }

  /** @param {string} text @param {Finding[]} findings */
  #searchOnce(text, findings) {
    for (let at = 0; at < text.length; at++) {
      for (const length of this.#lengths.get(text.slice(at, at + MIN_LENGTH)) ?? []) {
        const spelling = text.slice(at, at + length);
        const known = this.#learned.get(spelling);
        if (known) {
          findings.push(finding(at, spelling, known.rule, false, known.secret));
          at += length - 1;
          break;
        }
      }
    }
  }
}

module.exports = { Vault, isDummy, isWordy };
