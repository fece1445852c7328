"use strict";
// Tells the user's code apart from libraries, and finds the line that made a call.

const fs = require("node:fs");
const { findSourceMap } = require("node:module");
const path = require("node:path");
const { crc32 } = require("../crc32.js");
const { withoutHooks } = require("../session.js");
const { fileOf } = require("../sources.js");

/** @typedef {NodeJS.CallSite} Frame */
/** @typedef {{kind: "user" | "helper" | "library" | "node", file: string, owner: string}} Origin */

const PACKAGE_FOLDER = path.dirname(path.dirname(__dirname)) + path.sep;
const CORE = path.dirname(__dirname) + path.sep;
/** Packages that read the clock, a file or a variable on behalf of their caller. */
const HELPERS = new Set([
  "date-fns",
  "dayjs",
  "luxon",
  "moment",
  "moment-timezone",
  "lodash",
  "lodash-es",
  "nanoid",
  "ulid",
  "uuid",
  "@t3-oss/env-core",
  "env-var",
  "envalid",
  "zod",
  "fs-extra",
  "graceful-fs",
  "jsonfile",
  "@sinonjs/fake-timers",
  "sinon",
  "jest-mock",
  "tinyspy",
]);
/** Packages that compile the agent as it loads, with processes, threads and sockets of their own. */
const COMPILERS = new Set(["tsx", "esbuild", "jiti", "ts-node", "@swc/core", "@babel/register"]);
/** Node's own modules that, like the helper packages, act for their caller. */
const NODE_HELPERS = /^node:(internal\/util$|internal\/crypto\/|internal\/test_runner\/mock\/)/;

/** @type {Set<string>} Installed packages that count as the user's code. */
const ownPackages = new Set();
/** @type {Map<string, Origin>} */
const origins = new Map();
/** @type {Map<string, string[]>} */
const sourceLines = new Map();
/** @type {Map<string, string>} */
const lineKeys = new Map();

/** @param {Error} _error @param {Frame[]} frames */
const asFrames = (_error, frames) => frames;

/**
 * Returns up to `limit` stack frames, starting at the caller of `above`.
 * @param {number} limit @param {Function} [above] @returns {Frame[]}
 */
function stack(limit, above = stack) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.prepareStackTrace = asFrames;
    Error.stackTraceLimit = limit;
    /** @type {{stack?: unknown}} */
    const holder = {};
    Error.captureStackTrace(holder, above);
    return Array.isArray(holder.stack) ? holder.stack : [];
  } catch {
    return []; // Error is frozen.
  } finally {
    Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
    Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  }
}

/** Returns the name of the installed package that holds a file, or "". @param {string} file */
function packageOf(file) {
  return /^.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file)?.[1] ?? "";
}

/** Decides whose code a script is. @param {string} name @returns {Origin} */
function classify(name) {
  if (name.startsWith("node:"))
    return { kind: NODE_HELPERS.test(name) ? "helper" : "node", file: name, owner: "" };
  const file = fileOf(name) ?? name;
  const owner = packageOf(file);
  if (!name || file.startsWith(path.join(CORE, "hooks")) || HELPERS.has(owner))
    return { kind: "helper", file, owner };
  const isOurs =
    file.startsWith(CORE) || (path.basename(PACKAGE_FOLDER) === "src" && file.startsWith(PACKAGE_FOLDER));
  return { kind: isOurs || (owner && !ownPackages.has(owner)) ? "library" : "user", file, owner };
}

/** @param {Frame} frame */
function originOf(frame) {
  const name = frame.getFileName() ?? "";
  let origin = origins.get(name);
  if (!origin) {
    origin = classify(name);
    origins.set(name, origin);
  }
  return origin;
}

/**
 * Returns the frame that made a read, and its caller. Our own frames and those of helper packages are
 * skipped.
 * @param {Function} hook The function that was called.
 */
function readers(hook) {
  // Capturing frames is slow, and the first one usually decides, so try a short stack first.
  for (const limit of [2, 24]) {
    const frames = stack(limit, hook);
    const at = frames.findIndex((frame) => originOf(frame).kind !== "helper");
    if (at === 0 || limit > 2) return at < 0 || frames[at].isAsync() ? [] : frames.slice(at, at + 2);
  }
  return [];
}

/** @param {Frame | undefined} frame */
function isUser(frame) {
  return frame !== undefined && originOf(frame).kind === "user";
}

/** True if the call comes from a compiler such as tsx, and not from the agent. */
function isCompiling() {
  return COMPILERS.has(callingPackage());
}

/** Returns the name of the installed package that makes the call, or "". */
function callingPackage() {
  const origin = stack(16)
    .map(originOf)
    .find(({ kind, owner }) => kind === "user" || (owner && owner !== "otel-agent-replay"));
  return origin?.owner ?? "";
}

/** @param {string} file @param {string} root */
function relative(file, root) {
  if (file === root) return ".";
  return file.startsWith(root + path.sep) ? file.slice(root.length + 1) : file;
}

/**
 * Returns a frame's line in the file on disk, through the source map if tsx compiled it.
 * @param {Frame} frame
 */
function lineOf(frame) {
  const line = frame.getLineNumber() ?? 0;
  const entry = findSourceMap(frame.getFileName() ?? "")?.findEntry(
    line - 1,
    (frame.getColumnNumber() ?? 1) - 1,
  );
  const isMapped =
    entry && "originalSource" in entry && fileOf(entry.originalSource) === originOf(frame).file;
  return isMapped ? entry.originalLine + 1 : line;
}

/** @param {Frame} frame */
function functionOf(frame) {
  return frame.getFunctionName() || "<anonymous>";
}

/**
 * Returns the nearest line of the user's code, however many library frames lie between.
 * @param {string} root @returns {import("../session.js").Site | null}
 */
function site(root) {
  return siteIn(stack(48), root);
}

/** @param {Frame[]} frames @param {string} root @returns {import("../session.js").Site | null} */
function siteIn(frames, root) {
  const frame = frames.find(isUser);
  if (!frame) return null;
  return { file: relative(originOf(frame).file, root), line: lineOf(frame), function: functionOf(frame) };
}

/** Returns the lines of the user's code that are running, innermost first, with absolute paths. */
function userStack() {
  return stack(64)
    .filter(isUser)
    .map((frame) => ({ file: originOf(frame).file, line: lineOf(frame), function: functionOf(frame) }));
}

/**
 * Returns the key under which a read is recorded: its line, and the line that called it.
 * @param {Frame[]} frames @param {string} root
 */
function readKey([frame, outer], root) {
  // An awaiting caller is left out, because timing decides whether it shows in the stack.
  const key = lineKey(frame, root);
  return isUser(outer) && !outer.isAsync() ? `${key}\n${lineKey(outer, root)}` : key;
}

/**
 * Identifies a line by its file, function and a checksum of its text, so that moving it keeps the key.
 * @param {Frame} frame @param {string} root
 */
function lineKey(frame, root) {
  const { file } = originOf(frame);
  const place = `${file}:${frame.getPosition()}`;
  let key = lineKeys.get(place);
  if (key === undefined) {
    const hash = crc32((linesOf(file)[lineOf(frame) - 1] ?? "").trim());
    key = `${relative(file, root)}\t${functionOf(frame)}\t${hash.toString(16).padStart(8, "0")}`;
    lineKeys.set(place, key);
  }
  return key;
}

/** @param {string} file */
function linesOf(file) {
  if (!sourceLines.has(file)) {
    try {
      sourceLines.set(
        file,
        withoutHooks(() => fs.readFileSync(file, "utf8")).split(/\r\n|[\n\r\u2028\u2029]/),
      );
    } catch {
      sourceLines.set(file, []); // There is no file, as with `node -e`.
    }
  }
  return sourceLines.get(file) ?? [];
}

module.exports = {
  callingPackage,
  isCompiling,
  isUser,
  originOf,
  ownPackages,
  packageOf,
  readKey,
  readers,
  relative,
  site,
  siteIn,
  stack,
  userStack,
};
