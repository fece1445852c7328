"use strict";
// Remembers the secrets found so far, and the placeholder of each.

const { NUMBER, PAIR, TYPED, asDigits, finding, hasPlaceholder, placeholder } = require("./findings.js");
const { rule, whole, words } = require("./patterns.js");
const { base64Cores, basicPassword, spellings } = require("./spellings.js");
const { hasDigit, size, stripEnd } = require("./strings.js");

/** @typedef {import("./findings.js").Finding} Finding */

const MIN_LENGTH = 6;
const MAX_SEPARATE_SEARCHES = 256; // With more spellings than this, one pass over the text beats a search for each.
const PATH = rule("path", false);
const WORDY = whole("wordy", false);
const DUMMIES = words("dummies");
const STRUCTURAL = words("structural"); // Removing these would damage every message.
const [WORD_START, WORD_END] = [rule("word_start"), rule("word_end")];
/** By rule, the shortest secret that is removed as a whole word. @type {Record<string, number>} */
const MIN_WORD = { [TYPED]: 1, [PAIR]: 2, [NUMBER]: 4 };
const MIN_NUMBER = 4;
const MIN_START = 8; // The shortest start of a secret that is removed from the end of a stream.
const MAX_BASE64 = 1024; // A longer run is a file, which a replay must be able to decode.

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
  /** The spellings that are a part of some base64. @type {Set<string>} */
  #cores = new Set();
  /** Like `#learned`, for those that count only as words. @type {Map<string, {secret: string, rule: string}>} */
  #words = new Map();
  /** The secrets whose placeholder is a number. @type {Set<string>} */
  #numbers = new Set();
  /** The references of the password fields in a browser's latest snapshots. @type {Set<string>} */
  passwordFields = new Set();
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
      if (vault.#learned.has(secret) || vault.#words.has(secret)) owner = vault;
    }
    const name = placeholder(this.#number(), secret);
    const made = owner.#numbers.has(secret) ? asDigits(name) : name;
    owner.#placeholders.set(secret, made);
    return made;
  }

  /** Returns a number that grows whenever a secret is learned, for use in cache keys. */
  size() {
    return this.#chain.reduce((sum, vault) => sum + vault.#learned.size + vault.#words.size, 0);
  }

  /** Returns the secrets that are also removed where they are a JSON number. */
  numbers() {
    return this.#chain.flatMap((vault) => [...vault.#numbers]).filter(({ length }) => length >= MIN_NUMBER);
  }

  hasWords() {
    return this.#chain.some((vault) => vault.#words.size);
  }

  /** True for a secret so short or so common that it is removed only as a whole word. @param {string} secret */
  isWord(secret) {
    return this.#chain.some((vault) => vault.#words.has(secret));
  }

  /**
   * Remembers a secret, so that it is found anywhere. Returns true if it was added.
   * @param {string} secret @param {string} rule
   */
  learn(secret, rule) {
    if (this.#chain.some((vault) => vault.#learned.has(secret)) || hasPlaceholder(secret)) return false;
    if ([NUMBER, TYPED].includes(rule) && /^[0-9]+$/.test(secret) && !this.isWord(secret))
      this.#numbers.add(secret);
    if (!isDistinctive(secret)) return this.#learnWord(secret, rule);
    const [password, cores] = [basicPassword(secret), base64Cores(secret)];
    if (password) this.learn(password, rule);
    for (const core of cores) this.#cores.add(core);
    for (const spelling of [...cores, ...spellings(secret)]) {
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

  /** @param {string} secret @param {string} rule */
  #learnWord(secret, rule) {
    if (!(size(secret) >= MIN_WORD[rule]) || this.isWord(secret)) return false;
    if (STRUCTURAL.has(secret.toLowerCase()) || (rule !== TYPED && isDummy(secret))) return false;
    for (const spelling of spellings(secret)) this.#words.set(spelling, { secret, rule });
    return true;
  }

  /** Matches the start of a known secret at the very end of a text that was cut short. @param {string} text */
  findStart(text) {
    for (const [spelling, { secret, rule }] of this.#chain.flatMap((vault) => [...vault.#learned])) {
      const start = [...spelling.slice(0, 2 * MIN_START)].slice(0, MIN_START).join("");
      const at = text.indexOf(start, text.length - spelling.length + 1);
      if (at >= 0 && spelling === secret && spelling.startsWith(text.slice(at)))
        return [finding(at, text.slice(at), rule)];
    }
    return [];
  }

  /** Returns every occurrence of a known secret. @param {string} text */
  find(text) {
    /** @type {Finding[]} */
    const findings = [];
    for (const vault of this.#chain) {
      if (vault.#learned.size <= MAX_SEPARATE_SEARCHES) vault.#searchForEach(text, findings);
      else vault.#searchOnce(text, findings);
      vault.#searchForWords(text, findings);
    }
    return findings;
  }

  /** @param {string} text @param {Finding[]} findings */
  #searchForWords(text, findings) {
    for (const [spelling, { secret, rule }] of this.#words) {
      for (let at = text.indexOf(spelling); at >= 0; at = text.indexOf(spelling, at + spelling.length)) {
        // A form's plain word may be in any sentence too, so it must stand by itself.
        const stands =
          rule === PAIR && (size(secret) < 3 || /^[A-Za-z]+$/.test(secret)) ? isAlone : isWholeWord;
        if (stands(text, at, at + spelling.length)) findings.push(finding(at, spelling, rule, false, secret));
      }
    }
  }

  /** @param {string} text @param {Finding} found */
  #widened(text, found) {
    return this.#cores.has(text.slice(found.start, found.end)) ? wholeBase64(text, found) : [found];
  }

  /** @param {string} text @param {Finding[]} findings */
  #searchForEach(text, findings) {
    for (const [spelling, { secret, rule }] of this.#learned) {
      for (let at = text.indexOf(spelling); at >= 0; at = text.indexOf(spelling, at + spelling.length)) {
        findings.push(...this.#widened(text, finding(at, spelling, rule, false, secret)));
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
          findings.push(...this.#widened(text, finding(at, spelling, known.rule, false, known.secret)));
          at += length - 1;
          break;
        }
      }
    }
  }
}

/** @param {string} text @param {number} start @param {number} end */
const isWholeWord = (text, start, end) => Boolean(WORD_START.match(text, start) && WORD_END.match(text, end));

/**
 * True for a whole text, a quoted value, or a field's content in a browser's snapshot.
 * @param {string} text @param {number} start @param {number} end
 */
function isAlone(text, start, end) {
  const opens = !start || ['"', "'", "]: "].some((mark) => text.endsWith(mark, start));
  return opens && ["", '"', "'", "\\", "\n"].includes(text.charAt(end));
}

/**
 * Widens a match to the base64 around it, all of which differs when the secret does.
 * @param {string} text @param {Finding} core
 */
function wholeBase64(text, core) {
  const before = text.slice(Math.max(0, core.start - MAX_BASE64), core.start);
  const start = core.start - before.length + stripEnd(before, /[A-Za-z0-9+/]/).length;
  const end =
    core.end + (/^[A-Za-z0-9+/]*={0,2}/.exec(text.slice(core.end, core.end + MAX_BASE64))?.[0].length ?? 0);
  return end - start < MAX_BASE64 ? [finding(start, text.slice(start, end), core.rule)] : [];
}

module.exports = { Vault, isDummy, isWholeWord, isWordy };
