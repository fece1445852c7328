"use strict";
// Tells whether the user's source names an environment variable, or a text shows its value.

const { readFileSync } = require("node:fs");
const { rule } = require("../../redact/patterns.js");
const { isWholeWord } = require("../../redact/vault.js");
const { withoutHooks } = require("../../session.js");
const { Sources } = require("../../sources.js");

const NAMED = rule("named_in_source");
const UNMISTAKABLE_LENGTH = 8;

/** The words in the user's files that may be the name of a variable, or its prefix or suffix. */
class SourceNames {
  #sources = new Sources();
  /** @type {Set<string>} */
  #files = new Set();
  #names = new Set(["TZ"]); // Node reads this one where no hook sees it.
  /** @type {Set<string>} */
  #prefixes = new Set();
  /** @type {Set<string>} */
  #suffixes = new Set();

  /** Reads every file that has been loaded since the last call. That takes tens of milliseconds. */
  update() {
    this.#add(process.execArgv.concat(process.argv).join(" "));
    for (const { path, text } of withoutHooks(() => this.#sources.findNew())) {
      if (!this.#files.has(path)) this.#add(text ?? "");
      this.#files.add(path);
    }
  }

  /** Reads one file, if it is new. @param {string} file */
  addFile(file) {
    if (this.#files.has(file)) return;
    this.#files.add(file);
    try {
      this.#add(withoutHooks(() => readFileSync(file, "utf8")));
    } catch {
      // A script's name need not be a real file.
    }
  }

  /** @param {string} name */
  has(name) {
    return (
      this.#names.has(name) ||
      [...this.#prefixes].some((prefix) => name.startsWith(prefix)) ||
      [...this.#suffixes].some((suffix) => name.endsWith(suffix))
    );
  }

  /** @param {string} source */
  #add(source) {
    const changesCase = source.includes("process.env") && /\.to(?:Lower|Upper)Case\(\)/.test(source);
    for (const [, name] of source.matchAll(/\benv\.(\w+)/g)) this.#names.add(name);
    for (const found of NAMED.all(source, 0, "g")) {
      const [prefix, quoted] = [found.group(2), found.group(3)];
      const written = found.group(1) || prefix || quoted || "";
      for (const name of [written, changesCase ? written.toUpperCase() : written]) {
        this.#names.add(name);
        if (/[^_].*[^_]/.test(name) && (prefix || name.endsWith("_"))) this.#prefixes.add(name);
        else if (name.length > 2 && quoted && name.startsWith("_")) this.#suffixes.add(name);
      }
    }
  }
}

/** @param {string} text @param {string} word */
function hasWord(text, word) {
  let at = text.indexOf(word);
  while (at >= 0 && !isWholeWord(text, at, at + word.length)) at = text.indexOf(word, at + word.length);
  return at >= 0;
}

/** True if the text holds the value, and not just by chance. @param {string} text @param {string} name @param {string} value */
function shows(text, name, value) {
  if (!text.includes(value)) return false;
  if (value.length >= UNMISTAKABLE_LENGTH || hasWord(text, name)) return true;
  return value.length > (/^[0-9]+$/.test(value) ? 2 : 1) && hasWord(text, value);
}

module.exports = { hasWord, shows, sourceNames: new SourceNames() };
