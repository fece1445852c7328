"use strict";
// Translates a regular expression from Python's syntax, which the rules and the user's patterns use.

const SPACE = "\\t-\\r\\x1c-\\x20\\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";
/** @type {Record<string, Record<string, string>>} */
const SETS = {
  ascii: { d: "0-9", s: "\\t-\\r ", w: "A-Za-z0-9_" },
  unicode: { d: "\\p{Nd}", s: SPACE, w: "\\p{L}\\p{N}_" },
};
/** @type {Record<string, number>} */
const CONTROLS = { a: 7, b: 8, f: 12, n: 10, r: 13, t: 9, v: 11 };
const NUMBERED = /x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([0-7]{1,3})/y;
const QUANTIFIER = /(?:[*+?]|\{(?=[\d,])(\d*)(,\d*)?\})([?+]?)/y;
const MAX_FOLDED_RANGE = 2000;

/** A recursive-descent parser that emits the JavaScript pattern as it reads. */
class Translation {
  /** @param {string} source @param {boolean} ascii */
  constructor(source, ascii) {
    this.source = source;
    this.at = 0;
    this.groups = 0;
    this.atomics = 0;
    this.lookbehindDepth = 0;
    /** @type {Map<string, number>} */
    this.names = new Map();
    this.flags = (ascii ? "a" : "") + (this.take(/(?:\(\?[aimsux]+\))+/y)?.[0] ?? "");
    // Without the `u` flag, V8 matches a long run of a class without using its stack, so ASCII rules omit it.
    this.unicode = !ascii;
    this.usesIgnoreCaseFlag =
      this.flags.includes("i") && !/\(\?[a-z]*-[a-z]*i/.test(source) && !this.flags.includes("a");
  }

  /** Consumes a match at the current position, if there is one. @param {RegExp} sticky */
  take(sticky) {
    sticky.lastIndex = this.at;
    const found = sticky.exec(this.source);
    if (found) this.at = sticky.lastIndex;
    return found;
  }

  /** @param {string} what @returns {never} */
  refuse(what) {
    throw new SyntaxError(`${what} at position ${this.at}`);
  }

  /** Translates up to the bracket that closes the current group. @returns {string} */
  sequence() {
    let out = "";
    for (this.skip(); this.at < this.source.length && this.source[this.at] !== ")"; this.skip()) {
      out += this.take(/\|/y) ? "|" : this.repeated(this.atom());
    }
    return out;
  }

  /** Skips comments, and in verbose mode whitespace. */
  skip() {
    this.take(this.flags.includes("x") ? /(?:[\t-\r ]|#.*|\(\?#[^)]*\))+/y : /(?:\(\?#[^)]*\))+/y);
  }

  /** @param {string} atom */
  repeated(atom) {
    this.skip();
    const found = this.take(QUANTIFIER);
    if (!found) return atom;
    const count = found[1] === undefined ? found[0][0] : `{${found[1] || 0}${found[2] ?? ""}}`;
    return found[3] === "+" ? this.atomic(`(?:${atom})${count}`) : `(?:${atom})${count}${found[3]}`;
  }

  /**
   * Emulates an atomic group, which JavaScript lacks, with a lookahead: that never backtracks.
   * @param {string} inner
   */
  atomic(inner) {
    const name = `a${++this.atomics}`;
    return this.lookbehindDepth ? `(?:${inner})` : `(?:(?=(?<${name}>${inner}))\\k<${name}>)`;
  }

  atom() {
    if (this.take(/\(/y)) return this.group();
    if (this.take(/\[/y)) return this.set();
    if (this.take(/\./y)) return this.flags.includes("s") ? "[^]" : "[^\\n]";
    if (this.take(/\^/y)) return this.flags.includes("m") ? "(?<![^\\n])" : "^";
    if (this.take(/\$/y)) return this.flags.includes("m") ? "(?![^\\n])" : "(?=\\n?$)";
    if (this.take(QUANTIFIER)) this.refuse("nothing to repeat");
    const special = this.take(/\\([AZzbBdDsSwW]|(?![0-7]{3})[1-9]\d?)/y)?.[1];
    if (!special) {
      const code = this.character();
      return `[${this.range(code, code)}]`;
    }
    const word = `[${this.members("w")}]`;
    if (special === "b") return `(?:(?<=${word})(?!${word})|(?<!${word})(?=${word}))`;
    if (special === "B") return `(?:(?<=${word})(?=${word})|(?<!${word})(?!${word}))`;
    if (/[AZz]/.test(special)) return special === "A" ? "^" : "$";
    if (/\d/.test(special)) return `\\k<g${special}>`;
    return `[${special < "a" ? "^" : ""}${this.members(special)}]`;
  }

  /** Returns the class members for \d, \s or \w. @param {string} letter */
  members(letter) {
    return SETS[this.flags.includes("a") ? "ascii" : "unicode"][letter.toLowerCase()];
  }

  group() {
    const reference = this.take(/\?P=([^)]+)\)/y);
    if (reference) return `\\k<g${this.names.get(reference[1])}>`;
    const [outerFlags, outerBehind] = [this.flags, this.lookbehindDepth];
    const marked = this.take(/\?(?:(<?[=!]|>)|([aimsux]*)(?:-([imsx]+))?:)/y);
    let opening = `(?${marked?.[1] ?? ":"}`;
    if (marked) {
      const off = (marked[3] ?? "") + (marked[2]?.includes("u") ? "a" : "");
      this.flags = [...this.flags].filter((flag) => !off.includes(flag)).join("") + (marked[2] ?? "");
      if (opening.startsWith("(?<")) this.lookbehindDepth++;
    } else {
      const name = this.take(/\?P<([^>]+)>/y)?.[1];
      if (this.source[this.at] === "?") this.refuse("a kind of group that JavaScript lacks");
      opening = `(?<g${++this.groups}>`;
      if (name) this.names.set(name, this.groups);
    }
    const inner = this.sequence();
    if (!this.take(/\)/y)) this.refuse("a missing )");
    [this.flags, this.lookbehindDepth] = [outerFlags, outerBehind];
    return opening === "(?>" ? this.atomic(inner) : `${opening}${inner})`;
  }

  set() {
    const negated = this.take(/\^/y);
    let members = "";
    let complements = "";
    do {
      const letter = this.take(/\\([dDsSwW])/y)?.[1];
      if (!letter) {
        const first = this.character();
        members += this.range(first, this.take(/-(?!\])/y) ? this.character() : first);
      } else if (letter < "a") complements += `|[^${this.members(letter)}]`;
      else members += this.members(letter);
    } while (!this.take(/\]/y));
    if (complements) return `(?:(?${negated ? "!" : "="}[${members}]${complements})[^])`;
    return `[${negated ? "^" : ""}${members}]`;
  }

  /** Reads a literal character or an escape, and returns its code point. */
  character() {
    const escaped = this.take(/\\/y);
    const number = escaped && this.take(NUMBERED);
    if (number) return Number.parseInt(number[4] ?? number[0].slice(1), number[4] ? 8 : 16);
    const character = this.take(/./suy)?.[0] ?? this.refuse("an early end");
    if (!escaped || !/[A-Za-z0-9]/.test(character)) return Number(character.codePointAt(0));
    return CONTROLS[character] ?? this.refuse(`the escape \\${character}, which JavaScript lacks,`);
  }

  /**
   * Returns the class members for a range, with their other cases if case is ignored.
   * @param {number} first @param {number} last
   */
  range(first, last) {
    const spelled = (/** @type {number} */ code) =>
      this.unicode ? `\\u{${code.toString(16)}}` : `\\u${code.toString(16).padStart(4, "0")}`;
    let out = first === last ? spelled(first) : `${spelled(first)}-${spelled(last)}`;
    if (this.usesIgnoreCaseFlag || !this.flags.includes("i")) return out;
    for (
      let code = first;
      code <= Math.min(last, this.flags.includes("a") ? 127 : first + MAX_FOLDED_RANGE);
      code++
    ) {
      const character = String.fromCodePoint(code);
      for (const other of [character.toLowerCase(), character.toUpperCase()]) {
        if (other.length === 1 && other !== character) out += spelled(other.charCodeAt(0));
      }
    }
    return out;
  }
}

/**
 * Python's group N becomes the named group `gN`. Throws a SyntaxError for what cannot be translated.
 * @param {string} source
 * @param {boolean} ascii Whether to match as with `re.ASCII`.
 */
function translate(source, ascii) {
  const translation = new Translation(source, ascii);
  const body = translation.sequence();
  if (translation.at < source.length) translation.refuse("an unbalanced )");
  const flags = (translation.unicode ? "u" : "") + (translation.usesIgnoreCaseFlag ? "i" : "");
  return { body, flags, groups: translation.groups };
}

module.exports = { SPACE, translate };
