"use strict";
// Keeps a copied environment or a `.env` file out of the run, but for the variables that are used.
//
// A copy is a plain object, in which no hook sees a lookup. So each value waits in memory until something shows
// that it is used: the source names it, it is read by name, or it appears in a request, an error or the output.
// A replay finds a variable wherever in the run it was recorded, so it can be recorded late.

const { randomBytes } = require("node:crypto");
const { entries, without } = require("../../redact/env_files.js");
const { stringsOf } = require("../../redact/index.js");
const { MISSING, contained, shared, withoutHooks } = require("../../session.js");
const { hasWord, shows, sourceNames } = require("./variable_mentions.js");

/**
 * @typedef {import("../../session.js").Scope} Scope
 * @typedef {import("../../session.js").Session} Session
 * @typedef {import("../../redact/env_files.js").Entry} Entry
 * @typedef {{key: string, content: Buffer, ref: string, unused: Entry[]}} EnvFile
 */

// The list of names is recorded again whenever it grows, under the keys "1", "2" and so on.
const [NAMES, WHOLE_LIST] = ["variable names", ""];
/** The parent of a file's later content, so that it is not taken for another read. @type {any} */
const NO_SPAN = { spanId: "0".repeat(16) };

/** @type {WeakMap<Session, HeldVariables>} */
const byRun = new WeakMap();
let hasReadSources = false;

/** The names and values that one run has seen in bulk, and has not recorded so far. */
class HeldVariables {
  /** @type {Map<string, string>} */
  #values = new Map();
  /** In the environment's order, whether each name is recorded. @type {Map<string, boolean>} */
  #listed = new Map();
  /** @type {EnvFile[]} */
  #files = [];
  /** @type {Set<string>} */
  #used = new Set();
  #lists = 0;
  #session;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
    session.state.unfinished.add(() => {
      if (session === shared.process?.session) sourceNames.update();
      this.#useMatching((name) => sourceNames.has(name));
      notice(session, session.state.printed);
    });
  }

  /** @param {string[]} names */
  addNames(names) {
    const fresh = names.filter((name) => !this.#listed.has(name));
    for (const name of fresh) this.#listed.set(name, this.#isUsed(name));
    if (fresh.length) this.#recordNames();
  }

  /** @param {string} name @param {string} value */
  addValue(name, value) {
    if (this.#isUsed(name)) remember({ session: this.#session }, name, value);
    else if (!this.#values.has(name)) this.#values.set(name, value);
  }

  /** Returns the value to record for a read of a `.env` file. @param {string} key @param {Buffer} content */
  addFile(key, content) {
    const known = this.#files.find((file) => file.key === key && file.content.equals(content));
    if (known) return { ref: known.ref };
    const file = {
      key,
      content,
      ref: withoutHooks(() => randomBytes(6).toString("hex")),
      unused: entries(content),
    };
    this.#files.push(file);
    for (const { name, value } of file.unused) this.#session.learnHeader(name, value);
    this.#keep(file, ({ name, isComment }) => !isComment && this.#isUsed(name));
    return { ref: file.ref, content: without(content, file.unused) };
  }

  /** Records a variable that was read by name. @param {string} name */
  use(name) {
    if (this.#used.has(name)) return;
    this.#used.add(name);
    this.#useMatching((other) => other === name);
  }

  /** Records the variables that a text shows. @param {string} text */
  notice(text) {
    this.#release(
      (name, value) => shows(text, name, value),
      (name) => hasWord(text, name),
      true,
    );
  }

  /** @param {(name: string) => boolean} matches */
  #useMatching(matches) {
    this.#release(matches, matches, false);
  }

  /** @param {string} name */
  #isUsed(name) {
    return this.#used.has(name) || this.#session.state.variables.has(name) || sourceNames.has(name);
  }

  /**
   * @param {(name: string, value: string) => boolean} keepsValue @param {(name: string) => boolean} keepsName
   * @param {boolean} comments
   */
  #release(keepsValue, keepsName, comments) {
    const session = this.#session;
    for (const file of this.#files) {
      if (
        !this.#keep(file, ({ name, value, isComment }) => (comments || !isComment) && keepsValue(name, value))
      )
        continue;
      // The last content under a reference is the one that a replay serves.
      const value = { ref: file.ref, content: without(file.content, file.unused) };
      if (session.live) session.remember({ session, parent: NO_SPAN }, "file", file.key, value);
      else session.remember({ session }, "file", file.key, value);
    }
    for (const [name, value] of this.#values) {
      if (!this.#used.has(name) && !keepsValue(name, value)) continue;
      this.#values.delete(name);
      this.#used.add(name);
      remember({ session }, name, value);
    }
    const names = [...this.#listed].filter(
      ([name, isRecorded]) => !isRecorded && (this.#used.has(name) || keepsName(name)),
    );
    for (const [name] of names) this.#listed.set(name, true);
    if (names.length) this.#recordNames();
  }

  /**
   * Keeps the used entries of a file, and those that they interpolate. True if there are any.
   * @param {EnvFile} file @param {(entry: Entry) => boolean} isUsed
   */
  #keep(file, isUsed) {
    const before = file.unused.length;
    for (let found = file.unused.filter(isUsed); found.length; ) {
      const kept = new Set(found);
      file.unused = file.unused.filter((entry) => !kept.has(entry));
      const names = found.flatMap(({ value }) => [...value.matchAll(/\$\{?(\w+)/g)].map(([, name]) => name));
      for (const name of names) this.#used.add(name);
      found = file.unused.filter(({ name, isComment }) => !isComment && names.includes(name));
    }
    return file.unused.length < before;
  }

  #recordNames() {
    const names = [...this.#listed.keys()].filter((name) => this.#listed.get(name));
    const key = names.length === this.#listed.size ? WHOLE_LIST : String(++this.#lists);
    this.#session.remember({ session: this.#session }, NAMES, key, names);
  }
}

/** Records a variable's value, the first time it is read. @param {Scope} scope @param {string} name @param {any} value */
function remember({ session }, name, value) {
  if (session.state.variables.has(name)) return;
  session.state.variables.add(name);
  session.remember({ session }, "variable", name, value ?? null);
}

/** @param {Session} session */
function heldBy(session) {
  if (!hasReadSources) sourceNames.update();
  hasReadSources = true;
  const held = byRun.get(session) ?? new HeldVariables(session);
  byRun.set(session, held);
  return held;
}

/**
 * Returns what a run holds, and what its process does, since a request uses what was loaded at the start.
 * @param {Session} session
 */
function visibleTo(session) {
  return [...new Set([session, shared.process?.session ?? session])].flatMap((each) => byRun.get(each) ?? []);
}

/** Records the held variables that appear in JSON data which the run is about to store. @param {Session} session @param {unknown} shown */
function notice(session, shown) {
  for (const held of visibleTo(session))
    contained(session, "looking for variables", () => held.notice(stringsOf(shown).strings.join("\n")));
}

/**
 * Returns the names that the recording kept, if it listed any, and whether those were all.
 * @param {(kind: string, key: string) => any} recall @returns {{names?: string[], isWhole: boolean}}
 */
function recordedNames(recall) {
  if (recall(NAMES, WHOLE_LIST) !== MISSING) return { names: recall(NAMES, WHOLE_LIST), isWhole: true };
  /** @type {string[] | undefined} */
  let names;
  for (let number = 1; recall(NAMES, String(number)) !== MISSING; number++)
    names = [...new Set([...recall(NAMES, String(number)), ...(names ?? [])])];
  return { names, isWhole: false };
}

module.exports = { heldBy, notice, recordedNames, remember, visibleTo };
