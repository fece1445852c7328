"use strict";
// Routes the sync, callback and promise forms of a node:fs function to one hook, which records or replays it.

const fs = require("node:fs");
const path = require("node:path");
const { setImmediate } = require("node:timers");
const { fileURLToPath } = require("node:url");
const { rethrow, withDeeperStack } = require("../../errors.js");
const { withoutHooks, contained, current } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");
const { libraryChange, writeEvent } = require("./library_writes.js");

/**
 * How a hook handles one call of a node:fs function.
 * @typedef {object} FileCall
 * @property {(result: any) => void} done
 * @property {(error: any) => void} failed
 * @property {(() => any) | null} serve Returns the recorded result, or throws the recorded error. If null,
 *   the real function runs.
 */
/**
 * @typedef {(scope: import("../../session.js").Scope, file: string, args: any[]) => FileCall | null} FileHook
 */

const { O_APPEND, O_CREAT, O_RDWR, O_TRUNC, O_WRONLY } = fs.constants;
const STDIN = "/dev/stdin";
const SYSTEM = /^\/(dev|proc|sys)\//;
const CHANGING = new Set(["open", "createWriteStream", "writeFile", "appendFile", "rename", "unlink", "rm"]);
/** Marks a file that may have more than one writer. */
const MIXED = Symbol("mixed");

/**
 * Returns the absolute path for a path argument, or null for a descriptor or a handle.
 * @param {unknown} given
 */
function absolute(given) {
  if (given instanceof URL) return given.protocol === "file:" ? fileURLToPath(given) : null;
  const name = given instanceof Uint8Array ? Buffer.from(given).toString() : given;
  return typeof name === "string" && name && !name.includes("\0") ? path.resolve(name) : null;
}

/**
 * Returns the absolute path if this call is recorded, or null. A library's call is recorded only for a `.env`
 * file.
 * @param {Function} hook @param {unknown} given
 */
function recordedPath(hook, given) {
  const file = given === 0 ? STDIN : absolute(given);
  if (!file || (SYSTEM.test(file) && file !== STDIN)) return null;
  return path.basename(file).startsWith(".env") || callers.isUser(callers.readers(hook)[0]) ? file : null;
}

/** @param {unknown} flags */
function isWriting(flags) {
  const writing = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_APPEND;
  return typeof flags === "number"
    ? Boolean(flags & writing)
    : typeof flags === "string" && /[wa+]/.test(flags);
}

/**
 * Returns the change that a library's call of a node:fs function makes, or null if that kind is not tracked.
 * @param {string} name @param {any[]} args @returns {import("../../record/written_files.js").FileEvent | null}
 */
function changeOf(name, [first, second, third]) {
  const file = CHANGING.has(name) && absolute(first);
  if (!file) return null;
  if (name === "open") return isWriting(second) ? writeEvent(file, second, true) : null;
  if (name === "createWriteStream") return writeEvent(file, second?.flags ?? "w", true);
  if (name === "unlink" || name === "rm") return { verb: "delete", path: file };
  if (name !== "rename") return writeEvent(file, third?.flag ?? (name === "appendFile" ? "a" : "w"), false);
  const target = absolute(second);
  return target ? { verb: "move", path: target, source: file } : null;
}

/** @param {any} options @returns {BufferEncoding | undefined} */
function encodingOf(options) {
  const encoding = typeof options === "string" ? options : options?.encoding;
  return encoding && encoding !== "buffer" ? encoding : undefined;
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {FileHook} describe
 * @param {"sync" | "callback" | "promise"} form
 */
function hook(owner, name, describe, form) {
  const entry = patch(owner, name, (real, self, args) => {
    const scope = form === "callback" && typeof args.at(-1) !== "function" ? null : current();
    if (!scope) return real.apply(self, args);
    /** @template T @param {() => T} run */
    const guarded = (run) => contained(scope.session, "recording a file", run);
    const fileCall = guarded(() => {
      const file = recordedPath(entry, args[0]);
      const given = form === "callback" ? args.slice(0, -1) : args;
      if (file) return describe(scope, file, given);
      const event = changeOf(name.replace(/Sync$/, ""), given);
      return event && libraryChange(scope, event);
    });
    if (!fileCall) return real.apply(self, args);
    /** @param {any} result */
    const done = (result) => {
      guarded(() => fileCall.done(result));
      return result;
    };
    /** @param {any} error */
    const failed = (error) => {
      guarded(() => fileCall.failed(error));
      return error;
    };
    return FORMS[form](
      fileCall.serve,
      (/** @type {any[]} */ given) => withoutHooks(() => real.apply(self, given)),
      args,
      done,
      failed,
    );
  });
}

/**
 * For each form, runs the real or replayed call and reports its result in that form's way.
 * @type {Record<string, (serve: FileCall["serve"], real: Function, args: any[], done: Function, failed: Function) => any>}
 */
const FORMS = {
  sync(serve, real, args, done, failed) {
    try {
      return done(serve ? serve() : withDeeperStack(() => real(args)));
    } catch (error) {
      rethrow(failed(error));
    }
  },
  promise(serve, real, args, done, failed) {
    return (serve ? new Promise(setImmediate).then(serve) : real(args)).then(
      done,
      (/** @type {any} */ error) => rethrow(failed(error)),
    );
  },
  callback(serve, real, args, done, failed) {
    const callback = args.at(-1);
    /** @param {any} error @param {any[]} results */
    function reply(error, ...results) {
      if (error) failed(error);
      else done(results[0]);
      callback(error, ...results);
    }
    if (!serve) return real([...args.slice(0, -1), reply]);
    new Promise(setImmediate).then(serve).then(
      (result) => process.nextTick(reply, null, result),
      (error) => process.nextTick(reply, error),
    );
  },
};

/** @param {string} name @param {FileHook} describe */
function hookEachForm(name, describe) {
  hook(fs, `${name}Sync`, describe, "sync");
  hook(fs, name, describe, "callback");
  hook(fs.promises, name, describe, "promise");
}

module.exports = { MIXED, STDIN, absolute, encodingOf, hook, hookEachForm, isWriting };
