"use strict";
// Hooks the reading of files and folders, and the writing of files. A replay returns what was recorded,
// whatever is on the disk.

const { createHash, randomBytes } = require("node:crypto");
const fs = require("node:fs");
const { setImmediate } = require("node:timers");
const { fileURLToPath } = require("node:url");
const { getSystemErrorMap } = require("node:util");
const { BODY_BYTES, MIB } = require("../../config/limits.js");
const { isEnvFile } = require("../../redact/env_files.js");
const { MISSING, withoutHooks } = require("../../session.js");
const { unpack } = require("../../values.js");
const callers = require("../callers.js");
const { MIXED, STDIN, encodingOf, hook, hookEachForm, isWriting } = require("./file_calls.js");
const { heldBy } = require("./held_variables.js");
const { writeEvent } = require("./library_writes.js");
const { readWhole } = require("./stdin.js");

/** @typedef {import("../../session.js").Scope} Scope */
/** @typedef {import("./file_calls.js").FileHook} FileHook */
/** @typedef {import("./file_calls.js").FileCall} FileCall */

/** A descriptor number that passes Node's validation but is never open. */
const NO_DESCRIPTOR = 2 ** 31 - 1;

/**
 * Rebuilds a recorded system error, with Node's own wording.
 * @param {{errno: number, syscall?: string}} recorded @param {any} given
 */
function systemError({ errno, syscall = "open" }, given) {
  const [code, text] = getSystemErrorMap().get(-errno) ?? ["UNKNOWN", "unknown error"];
  const named = syscall === "read" ? {} : { path: given instanceof URL ? fileURLToPath(given) : given };
  const error = new Error(`${code}: ${text}, ${syscall}${named.path ? ` '${named.path}'` : ""}`);
  return Object.assign(error, { errno: -errno, code, syscall, ...named });
}

/**
 * Handles one read. `keep` converts the result for storage, `give` converts it back, and `isOwn` means that
 * the caller wrote the file itself.
 * @param {Scope} scope @param {string} kind @param {string} file @param {any} given The path as it was given.
 * @param {{keep: (result: any) => object, give: (recorded: any) => any, isOwn?: boolean}} how
 * @returns {FileCall}
 */
function handleRead(scope, kind, file, given, { keep, give, isOwn }) {
  const { session } = scope;
  const key = callers.relative(file, session.root);
  const recorded = session.recall(scope, kind, key);
  const isServed = recorded !== MISSING && !recorded.large && !(isOwn && !recorded.foreign);
  function serve() {
    if (recorded.errno) throw systemError(recorded, given);
    return give(recorded);
  }
  return {
    serve: isServed ? serve : null,
    done: (result) => session.remember(scope, kind, key, keep(result)),
    failed: (error) =>
      error?.errno && session.remember(scope, kind, key, { errno: -error.errno, syscall: error.syscall }),
  };
}

/** @type {FileHook} */
function readFile(scope, file, [given, options]) {
  if (file === STDIN) return readWhole(scope, options);
  const { session, parent = null } = scope;
  const encoding = encodingOf(options);
  const { contents, written } = session.state;
  const foreign = written.has(file) && written.get(file) !== parent;
  /** @param {string | Buffer | {length: number}} result */
  function keep(result) {
    if (result.length > BODY_BYTES) {
      const name = callers.relative(file, session.root);
      session.gap(`${name} is larger than ${BODY_BYTES / MIB} MiB, so a replay reads it from the disk.`);
      return { large: true };
    }
    const content =
      typeof result === "string"
        ? Buffer.from(result, encoding)
        : Buffer.from(/** @type {Buffer} */ (result));
    if (isEnvFile(file)) {
      const value = heldBy(session).addFile(callers.relative(file, session.root), content);
      return { ...value, ...(foreign && { foreign }) };
    }
    const digest = createHash("sha256").update(content).digest("hex");
    const isNew = !contents.has(digest);
    // The reference is random, because a digest would let someone test guesses at a redacted secret.
    if (isNew) contents.set(digest, randomBytes(6).toString("hex"));
    return { ref: contents.get(digest), ...(isNew && { content }), ...(foreign && { foreign }) };
  }
  /** @param {any} recorded */
  const give = ({ content }) => (encoding ? unpack(content).toString(encoding) : unpack(content));
  // A file that the agent wrote itself is not served: it must read back what the current code wrote.
  return handleRead(scope, "file", file, given, { keep, give, isOwn: written.has(file) && !foreign });
}

/** Records the whole file when the stream is created, so that redaction sees all of it. @type {FileHook} */
function createReadStream(scope, file, [given, options]) {
  if (file === STDIN || options?.fs || (options?.fd ?? null) !== null) return null;
  const whole = /** @type {FileCall} */ (readFile(scope, file, [given]));
  const { serve } = whole;
  function keep() {
    try {
      if (serve) return whole.done(serve());
      const status = fs.statSync(file);
      // Reading a pipe or a device here would consume data that the agent should get.
      if (status.isFile())
        whole.done(status.size > BODY_BYTES ? { length: status.size } : fs.readFileSync(file));
    } catch (error) {
      if (!Reflect.get(Object(error), "errno")) throw error;
      whole.failed(Object.assign(Object(error), { syscall: "open" }));
    }
  }
  const settings = typeof options === "string" ? { encoding: options } : options;
  return {
    serve:
      serve && (() => withoutHooks(() => fs.createReadStream(given, { ...settings, fs: inMemoryFs(serve) }))),
    done: keep,
    failed() {},
  };
}

/** Returns the `fs` option that makes a read stream read from memory. @param {() => Buffer} load */
function inMemoryFs(load) {
  /** @type {Buffer} */
  let content;
  let next = 0;
  return {
    /**
     * @param {unknown} _path
     * @param {unknown} _flags
     * @param {unknown} _mode
     * @param {(...args: any[]) => void} done
     */
    open(_path, _flags, _mode, done) {
      try {
        content = load();
        setImmediate(done, null, NO_DESCRIPTOR);
      } catch (error) {
        setImmediate(done, error);
      }
    },
    /**
     * @param {unknown} _fd
     * @param {Buffer} into
     * @param {number} at
     * @param {number} length
     * @param {number | undefined} position
     * @param {(...args: any[]) => void} done
     */
    read(_fd, into, at, length, position, done) {
      const from = position ?? next;
      const size = content.subarray(from, from + length).copy(into, at);
      next = from + size;
      setImmediate(done, null, size, into);
    },
    close: (/** @type {unknown} */ _fd, /** @type {() => void} */ done) => setImmediate(done),
  };
}

/** @type {FileHook} */
function readdir(scope, file, [given, options]) {
  if (options) return null;
  return handleRead(scope, "listdir", file, given, {
    keep: (names) => ({ value: [...names] }),
    give: ({ value }) => value,
  });
}

/** @type {FileHook} */
function exists(scope, file, [given]) {
  const isOwn = scope.session.state.written.get(file) === (scope.parent ?? null);
  return handleRead(scope, "exists", file, given, {
    keep: (value) => ({ value }),
    give: ({ value }) => value,
    isOwn,
  });
}

/**
 * Returns the hook for a function that writes a file.
 * `isOpen` means that it only opens the file.
 * @param {string} defaultFlag @returns {FileHook}
 */
function writeHook(defaultFlag, isOpen = false) {
  return (scope, file, [, , options]) => {
    const { session, parent = null } = scope;
    const { written } = session.state;
    const key = callers.relative(file, session.root);
    const flag = String(options?.flag ?? defaultFlag);
    // Calling `recall` also tells a replay that the write has happened.
    if (session.recall(scope, "write", key) === MISSING) session.state.hasStrayed ||= !session.live;
    // The recorded run has created the file, so an exclusive open would fail.
    else if (flag.includes("x")) fs.rmSync(file, { force: true });
    written.set(file, flag.startsWith("w") || written.get(file) === parent ? parent : MIXED);
    const event = writeEvent(file, flag, isOpen);
    function done() {
      session.remember(scope, "write", key, {});
      session.fileChanged(scope, event);
    }
    return { serve: null, done, failed() {} };
  };
}

/** @type {FileHook} */
function open(scope, file, [, flags]) {
  return isWriting(flags) ? writeHook(String(flags), true)(scope, file, []) : null;
}

/** @type {FileHook} */
function createWriteStream(scope, file, [given, options]) {
  return open(scope, file, [given, options?.flags ?? "w"]);
}

/** @type {FileHook} */
function truncate(scope, file) {
  return {
    serve: null,
    done: () => scope.session.fileChanged(scope, { verb: "write", path: file }),
    failed() {},
  };
}

function install() {
  hookEachForm("truncate", truncate);
  const described = { readFile, readdir, open, writeFile: writeHook("w"), appendFile: writeHook("a") };
  for (const [name, describe] of Object.entries(described)) hookEachForm(name, describe);
  for (const [name, describe] of Object.entries({ existsSync: exists, createReadStream, createWriteStream }))
    hook(fs, name, describe, "sync");
}

module.exports = { install };
