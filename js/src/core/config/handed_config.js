"use strict";
// The config file as the launcher has parsed it. The preloaded hooks ship without packages, so they have no
// TOML parser. The other half is `otel_agent_replay/config/node.py`.

const { AgentReplayError, causeOf } = require("./errors.js");

/**
 * @typedef {object} HandedConfig
 * @property {string} file
 * @property {Record<string, unknown>} values
 * @property {string[]} withheld Keys whose values may be secret, and so are kept out of the environment.
 * @property {string[]} reader A command that prints `file` and `values` as JSON, with nothing withheld.
 */

const READER_TIMEOUT_MS = 60_000;

/**
 * Returns the config file that applies to this process. The reader runs at most once, and only if needed.
 * @param {HandedConfig} handed @param {NodeJS.ProcessEnv} env @returns {import("./index.js").ConfigFile}
 */
function handedConfig(handed, env) {
  const file = env.AGENT_REPLAY_CONFIG ?? handed.file;
  if (file === "") return { file, values: new Map() };
  const read = () => runReader(handed.reader, { ...env, AGENT_REPLAY_CONFIG: file }, file);
  // A script between the launcher and this process has named another file.
  if (file !== handed.file) return read();

  /** @type {Map<string, unknown> | undefined} */
  let secrets;
  const values = {
    has: (/** @type {string} */ key) => key in handed.values || handed.withheld.includes(key),
    get(/** @type {string} */ key) {
      if (!handed.withheld.includes(key)) return handed.values[key];
      secrets ??= read().values;
      return secrets.get(key);
    },
  };
  return { file, values };
}

/** @param {string[]} command @param {NodeJS.ProcessEnv} env @param {string} file */
function runReader([program, ...args], env, file) {
  try {
    const output = require("node:child_process").execFileSync(program, args, {
      env,
      encoding: "utf8",
      stdio: ["ignore", "pipe", "pipe"],
      maxBuffer: Number.POSITIVE_INFINITY,
      timeout: READER_TIMEOUT_MS,
    });
    const parsed = JSON.parse(output);
    return { file: String(parsed.file), values: new Map(Object.entries(parsed.values)) };
  } catch (error) {
    // For a mistake in the file, the reader prints the cause and the next step.
    const explanation = Object(error).stderr?.trim();
    // A JSON error would quote the output, which holds the secrets.
    const cause = error instanceof SyntaxError ? "its output is not JSON" : causeOf(error);
    throw new AgentReplayError(
      explanation ||
        `${program} could not be run to read ${file} (${cause}). Let Node start that program, ` +
          "or use `key_file` and AGENT_REPLAY_REDACT in place of the file's `key` and `redact`.",
    );
  }
}

module.exports = { handedConfig };
