"use strict";
// The settings of a Node process. They follow the same rules as Python's `config` package.

const path = require("node:path");
const { AgentReplayError } = require("./errors.js");
const { expandHome } = require("./files.js");

/**
 * The config file's path and values. They come from the launcher (`handed_config.js`), or in the npm package
 * from the file itself (`sdk/config_file.js`).
 * @typedef {{file: string, values: {has(key: string): boolean, get(key: string): unknown}}} ConfigFile
 */

const ON = ["1", "true", "yes", "on"];
const OFF = ["", "0", "false", "no", "off"];

/** Looks up each setting in its environment variable, and then in the config file. */
class Settings {
  /**
   * Copies the environment and the working folder, so that the agent's later changes to them have no effect.
   * @param {NodeJS.ProcessEnv} env @param {ConfigFile} [config]
   */
  constructor(env, { file, values } = { file: "", values: new Map() }) {
    this.env = { ...env };
    this.cwd = process.cwd();
    this.file = file;
    this.values = values;
  }

  /**
   * Returns the unchecked value. A variable that is set wins over the file, even if empty.
   * @param {string} key
   */
  raw(key) {
    return this.env[variableName(key)] ?? this.values.get(key) ?? "";
  }

  /** True if the setting has a value that is not blank. @param {string} key */
  isSet(key) {
    return String(this.raw(key)).trim() !== "";
  }

  /** True if the setting comes from an environment variable. @param {string} key */
  isVariable(key) {
    return this.env[variableName(key)] !== undefined;
  }

  /** Returns where the setting was given, for an error message. @param {string} key */
  origin(key) {
    return !this.isVariable(key) && this.values.has(key) ? `\`${key}\` in ${this.file}` : variableName(key);
  }

  /** @param {string} key @param {string} expected */
  #invalid(key, expected) {
    return new AgentReplayError(`${this.origin(key)} is not valid. Give ${expected}.`);
  }

  /** @param {string} key */
  text(key) {
    const value = this.raw(key);
    if (typeof value !== "string" || value.includes("\0")) throw this.#invalid(key, "text in quotes");
    return value.trim();
  }

  /**
   * Returns an absolute path, or "". A relative path in the file starts at the file's folder.
   * @param {string} key
   */
  path(key) {
    const base = this.isVariable(key) ? this.cwd : path.dirname(this.file);
    return this.text(key) && path.resolve(base, expandHome(String(this.raw(key))));
  }

  /** True if the setting is on. @param {string} key */
  switch(key) {
    const word = String(this.raw(key)).trim().toLowerCase();
    if (!ON.includes(word) && !OFF.includes(word)) throw this.#invalid(key, "true or false");
    return ON.includes(word);
  }

  /**
   * Returns the non-blank items of a list, or of a string split at `separator`.
   * @param {string} key @param {RegExp} separator @returns {string[]}
   */
  list(key, separator) {
    const value = this.raw(key);
    const items = typeof value === "string" ? value.split(separator) : value;
    if (!Array.isArray(items) || items.some((item) => typeof item !== "string")) {
      throw this.#invalid(key, "a list of texts in quotes");
    }
    return items.filter((item) => item.trim());
  }

  /** Returns the store's folder. The default is the one that Python's platformdirs chooses. */
  home() {
    const { XDG_DATA_HOME: dataHome } = this.env;
    const fallback = process.platform === "darwin" ? "~/Library/Application Support" : "~/.local/share";
    return this.path("home") || path.resolve(dataHome?.trim() || expandHome(fallback), "agent-replay");
  }
}

/** @param {string} key */
function variableName(key) {
  return `AGENT_REPLAY_${key.toUpperCase()}`;
}

module.exports = { Settings };
