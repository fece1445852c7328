"use strict";
// Runs patterns that are written in Python's syntax, with the behaviour of Python's `re`.

const { translate } = require("./dialect.js");
const rules = require("./rules.json");

/** A match, with groups numbered as in Python. */
class Match {
  /** @param {RegExpExecArray} found @param {number} groups */
  constructor(found, groups) {
    this.found = found;
    this.groups = groups;
    this.text = found[0];
    this.start = found.index;
    this.end = found.index + found[0].length;
  }

  /** @param {number} number @returns {string | undefined} */
  group(number) {
    return number ? this.found.groups?.[`g${number}`] : this.text;
  }

  /** Returns the offset of a group that matched. @param {number} number */
  startOf(number) {
    return (number ? this.found.indices?.groups?.[`g${number}`]?.[0] : undefined) ?? this.start;
  }

  /** Returns the number of the last group that matched, or 0. */
  lastGroup() {
    let number = this.groups;
    while (number && this.group(number) === undefined) number--;
    return number;
  }
}

/** A pattern that is compiled on first use, because most processes need few of the rules. */
class Pattern {
  /** @type {Record<string, RegExp>} */
  #compiled = {};
  /** @type {ReturnType<typeof translate> | undefined} */
  #translated;

  /** @param {string} source @param {boolean} ascii */
  constructor(source, ascii = true) {
    this.source = source;
    this.ascii = ascii;
  }

  /** @param {string} flags @param {string} text @param {number} at */
  #exec(flags, text, at) {
    this.#translated ??= translate(this.source, this.ascii);
    this.#compiled[flags] ??= new RegExp(this.#translated.body, this.#translated.flags + flags);
    this.#compiled[flags].lastIndex = at;
    const found = this.#compiled[flags].exec(text);
    return found && new Match(found, this.#translated.groups);
  }

  /**
   * Matches at exactly this offset. It is quicker than `matchWithOffsets`, but `startOf` does not work.
   * @param {string} text
   */
  match(text, at = 0) {
    return this.#exec("y", text, at);
  }

  /** @param {string} text */
  matchWithOffsets(text, at = 0) {
    return this.#exec("yd", text, at);
  }

  /** @param {string} text */
  search(text) {
    return this.#exec("g", text, 0);
  }

  /** @param {string} text @returns {Generator<Match>} */
  *all(text, at = 0, flags = "gd") {
    for (let found = this.#exec(flags, text, at); found; found = this.#exec(flags, text, at)) {
      yield found;
      at = found.text ? found.end : found.end + (Number(text.codePointAt(found.end)) > 0xffff ? 2 : 1);
    }
  }
}

/** @param {keyof typeof rules.patterns} name */
const rule = (name, ascii = true) => new Pattern(rules.patterns[name], ascii);

/** Returns a rule that must match the whole text. @param {keyof typeof rules.patterns} name */
const whole = (name, ascii = true) => new Pattern(`(?:${rules.patterns[name]})\\Z`, ascii);

/** @param {keyof typeof rules.words} name */
const words = (name) => new Set(rules.words[name].split(" "));

module.exports = { Match, Pattern, rule, whole, words };
