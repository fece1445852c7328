"use strict";
// Finds the user's source files, which are stored so that `verify` can show that the old code fails.

const { readFileSync, realpathSync, statSync } = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { SOURCE_BYTES } = require("./config/limits.js");

const PACKAGE_FOLDER = path.dirname(__dirname) + path.sep;
const SOURCE = /\.([cm]?[jt]sx?|json)$/;

/** The URL of each script that has been listed, by the inspector's id. @type {Map<string, string>} */
const scriptUrls = new Map();

/** Reports each loaded source file once. */
class Sources {
  /** @type {Set<string>} */
  #seen = new Set();

  /**
   * Returns the files loaded since the last call. The text is null if a file is too large to store. This
   * takes tens of milliseconds, so call it only at the first step, after a failure, and at the end.
   * @returns {{path: string, text: string | null}[]}
   */
  findNew() {
    const found = [];
    for (const file of [...entryPoint(), ...Object.keys(require.cache), ...scripts()]) {
      if (this.#seen.has(file) || !isUserSource(file)) continue;
      this.#seen.add(file);
      try {
        found.push({ path: file, text: statSync(file).size > SOURCE_BYTES ? null : readSource(file) });
      } catch {
        // A script's name need not be a real file.
      }
    }
    return found;
  }
}

/**
 * Reads a file as Python does, because Python compares this text with the current file.
 * @param {string} file
 */
function readSource(file) {
  return readFileSync(file, "utf8")
    .replace(/^\uFEFF/, "")
    .replace(/\r\n?/g, "\n");
}

/** @param {string} file */
function isUserSource(file) {
  const isInstalled = /[\\/](node_modules|\.yarn)[\\/]/.test(file);
  return path.isAbsolute(file) && SOURCE.test(file) && !isInstalled && !file.startsWith(PACKAGE_FOLDER);
}

/** Returns the main script, which the inspector does not list if it failed to compile. */
function entryPoint() {
  try {
    return [realpathSync(process.argv[1] ?? "")];
  } catch {
    return [];
  }
}

/**
 * Lists the loaded scripts through the inspector, the only API that knows which ES modules are loaded. A
 * loader hook would move every import to another thread.
 */
function scripts() {
  /** @type {string[]} */
  const urls = [];
  try {
    const session = new (require("node:inspector").Session)();
    session.connect();
    session.on("Debugger.scriptParsed", ({ params }) => {
      urls.push(params.url);
      if (params.url) scriptUrls.set(params.scriptId, params.url);
    });
    session.post("Debugger.enable");
    session.disconnect();
  } catch {
    // Node was built without the inspector, or its permission model forbids it.
  }
  return urls.flatMap((url) => fileOf(url) ?? []);
}

/** True if the script that the inspector knows by this id is the user's. @param {string} id */
function isUserScript(id) {
  if (!scriptUrls.has(id)) {
    scriptUrls.set(id, "");
    scripts();
  }
  return isUserSource(fileOf(scriptUrls.get(id) ?? "") ?? "");
}

/** Returns the path of a script's file. tsx names some scripts by a `data:` URL. @param {string} url */
function fileOf(url) {
  try {
    if (url.startsWith("file:")) return fileURLToPath(url);
    const named = url.startsWith("data:") && /\?filePath=([^?&]+)$/.exec(url.slice(-4096));
    return named ? decodeURIComponent(named[1] ?? "") : url;
  } catch {
    return null;
  }
}

module.exports = { Sources, fileOf, isUserScript };
