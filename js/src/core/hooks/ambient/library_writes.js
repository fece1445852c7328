"use strict";
// Notes what a package does to the project's data files, which is part of a run's outcome. Unlike the user's
// own changes, these are not recorded as reads, and a replay only lets them happen in its overlay.

const fs = require("node:fs");
const path = require("node:path");
const { WRITTEN_FILES } = require("../../config/limits.js");
const callers = require("../callers.js");

/** @typedef {import("../../record/written_files.js").FileEvent} FileEvent */

/** Logging is no part of the outcome. */
const LOGGERS =
  /^(winston|pino|sonic-boom|bunyan|log4js|streamroller|file-stream-rotator|rotating-file-stream)/;
const NOT_DATA = /\/(\.|node_modules\/)/;

/** The files that packages have written, by run. @type {WeakMap<object, Set<string>>} */
const written = new WeakMap();

/** @param {string} file */
function sizeOf(file) {
  try {
    return fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  } catch {
    return 0; // The write will fail too.
  }
}

/**
 * Returns the change that a write with these flags makes. Call it before the write.
 * @param {string} file @param {unknown} flags @param {boolean} isOpen @returns {FileEvent}
 */
function writeEvent(file, flags, isOpen) {
  const appends = String(flags).includes("a") || Boolean(Number(flags) & fs.constants.O_APPEND);
  return {
    verb: appends ? "append" : "write",
    path: file,
    offset: appends ? sizeOf(file) : undefined,
    isOpen,
  };
}

/**
 * Returns the handler for a package's call, if the change that it makes counts.
 * @param {import("../../session.js").Scope} scope @param {FileEvent} event
 * @returns {import("./file_calls.js").FileCall | null}
 */
function libraryChange(scope, event) {
  const { session } = scope;
  const own = written.get(session) ?? new Set();
  // A file that the run has not written may be missing in a replay, which then cannot move or delete it.
  const counts = !["move", "delete"].includes(event.verb) || own.has(event.source ?? event.path);
  const folder = `${path.dirname(event.path)}/`;
  if (
    !counts ||
    !folder.startsWith(session.root + path.sep) ||
    NOT_DATA.test(folder.slice(session.root.length))
  )
    return null;
  const owners = callers.stack(16).map((frame) => callers.originOf(frame).owner);
  if (!callers.callingPackage() || callers.isCompiling() || owners.some((each) => LOGGERS.test(each)))
    return null;
  function done() {
    own.delete(event.source ?? event.path);
    if (event.verb !== "delete" && own.size < WRITTEN_FILES) written.set(session, own.add(event.path));
    session.fileChanged(scope, event);
  }
  return { serve: null, done, failed() {} };
}

module.exports = { libraryChange, writeEvent };
