"use strict";
// Loads other source in place of a project's files: the old code, or a patch.
// Running a scratch copy instead would change `import.meta.url` and the working directory, and so any prompt
// that holds them. The text is in the overlay. These hooks sit beneath any others, so tsx compiles what they
// return.

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");

const { readFileSync } = fs;
/**
 * Maps each file to the path of its replacement text, or to null if it must not exist.
 * @type {Record<string, string | null>}
 */
let supplied = {};

/** Installs the module hooks, if the helper has listed files to replace. @param {string} scratch */
function supply(scratch) {
  const list = path.join(scratch, "node", "supplied");
  if (!fs.existsSync(list)) return;
  initialize(JSON.parse(readFileSync(list, "utf8")));
  const resolveFilename = Reflect.get(Module, "_resolveFilename");
  /** @this {any} @param {string} request @param {any} parent @param {any[]} rest */
  function resolveSupplied(request, parent, ...rest) {
    try {
      return resolveFilename.call(this, request, parent, ...rest);
    } catch (error) {
      const base = path.resolve(path.dirname(parent?.filename ?? "."), request);
      const endings = /^[./]/.test(request) ? ["", ".js", ".json", "/index.js"] : [];
      const found = endings.map((ending) => base + ending).find((file) => supplied[file]);
      if (found) return found;
      throw error;
    }
  }
  Reflect.set(Module, "_resolveFilename", resolveSupplied);
  const registerHooks = Reflect.get(Module, "registerHooks");
  if (registerHooks) registerHooks({ resolve, load });
  else Module.register(pathToFileURL(__filename), { data: supplied });
}

/**
 * Node calls `initialize`, `resolve` and `load` by these names when this file is registered as a loader.
 * @param {typeof supplied} data
 */
function initialize(data) {
  supplied = data;
}

/** @param {string} url */
function replacementOf(url) {
  return url.startsWith("file:") ? supplied[fileURLToPath(url)] : undefined;
}

/**
 * Resolves a supplied module that is not on the disk.
 * @param {string} specifier @param {any} context @param {Function} next
 */
function resolve(specifier, context, next) {
  const base = context.parentURL?.startsWith("file:") ? context.parentURL : undefined;
  const url =
    /^(\.{0,2}\/|file:)/.test(specifier) && URL.canParse(specifier, base)
      ? new URL(specifier, base).href
      : "";
  return replacementOf(url) && !isOnDisk(fileURLToPath(url))
    ? { url, shortCircuit: true }
    : next(specifier, context);
}

/** @param {string} url @param {any} context @param {Function} next */
function load(url, context, next) {
  const replacement = replacementOf(url);
  if (replacement === null)
    throw Object.assign(new Error(`Cannot find module '${url}'`), { code: "ERR_MODULE_NOT_FOUND" });
  if (!replacement) return next(url, context);
  const source = readFileSync(replacement);
  const loaded = next(url, { ...context, source });
  if (typeof loaded.then !== "function") return { ...loaded, source };
  // Given no source, Node loads CommonJS in its usual way, which reads through the overlay.
  return loaded.then((/** @type {any} */ done) => ({
    ...done,
    source: done.format === "commonjs" ? null : source,
  }));
}

/** @param {string} file */
function isOnDisk(file) {
  try {
    return Boolean(fs.realpathSync.native(file));
  } catch {
    return false;
  }
}

module.exports = { initialize, load, resolve, supply };
