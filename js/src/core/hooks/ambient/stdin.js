"use strict";
// Records standard input that is read whole, or that all arrives before the first step. Interactive input is
// not recorded: nothing says which reader each line was for, and single key presses would escape redaction.

const { BODY_BYTES } = require("../../config/limits.js");
const { TYPED } = require("../../redact/findings.js");
const { isSecretLabel } = require("../../redact/names.js");
const { MISSING, contained, current, shared } = require("../../session.js");
const { unpack } = require("../../values.js");
const { onFirstUse, patch } = require("../patches.js");
const { noteUnrecorded } = require("../unrecorded.js");
const { encodingOf } = require("./file_calls.js");

/** @typedef {import("../../session.js").Scope} Scope */

const [KIND, WHOLE, STREAM] = ["stdin bytes", "", "stream"];
const YES_OR_NO = /\by(es)?\W{1,3}no?\b/i;
const UNRECORDED_GAP =
  "The agent read its standard input from a terminal, after its first step, or at great length. " +
  "That was not recorded, so give a replay the same.";

/**
 * Handles a read of all the input at once, such as `readFileSync(0)`.
 * @param {Scope} scope @param {unknown} options @returns {import("./file_calls.js").FileCall}
 */
function readWhole(scope, options) {
  const { session } = scope;
  const [recorded, encoding] = [session.recall(scope, KIND, WHOLE), encodingOf(options)];
  const serve = () => (encoding ? unpack(recorded.bytes).toString(encoding) : unpack(recorded.bytes));
  /** @param {string | Buffer} result */
  function done(result) {
    if (result.length > BODY_BYTES) return session.gap(UNRECORDED_GAP);
    const bytes = typeof result === "string" ? Buffer.from(result, encoding) : Buffer.from(result);
    session.remember(scope, KIND, WHOLE, { bytes });
  }
  return { serve: recorded === MISSING ? null : serve, done, failed() {} };
}

/**
 * Records what arrives on `process.stdin`. The scope is null if only captured calls are recorded.
 * @param {any} stream @param {Scope | null} scope
 */
function follow(stream, scope) {
  /** The input so far. Null once it has been recorded, or cannot be. @type {Buffer[] | null} */
  let chunks = scope && !stream.isTTY ? [] : null;
  let size = 0;
  const onRunEnd = () => keep(true);

  /** @param {boolean} open */
  function keep(open) {
    if (scope && chunks && (chunks.length || !(open || scope.session.state.hasStepped))) {
      const value = { bytes: Buffer.concat(chunks), sizes: chunks.map(({ length }) => length), open };
      scope.session.remember(scope, KIND, STREAM, value);
    }
    chunks = null;
  }

  /** @param {Buffer | string | null} chunk */
  function onChunk(chunk) {
    if (chunk === null) return keep(false);
    size += chunk.length;
    if (chunks && !scope?.session.state.hasStepped && size <= BODY_BYTES)
      return chunks.push(Buffer.from(chunk));
    if (chunks?.length) scope?.session.gap(UNRECORDED_GAP);
    chunks = null;
  }

  scope?.session.state.unfinished.add(onRunEnd);
  patch(stream, "push", (push, self, args) => {
    if (scope) contained(scope.session, "recording the standard input", () => onChunk(args[0] ?? null));
    if (!chunks && args[0]?.length) noteUnrecorded(() => UNRECORDED_GAP);
    return push.apply(self, args);
  });
  return stream;
}

/**
 * Returns a replacement for `process.stdin` that plays the recorded input.
 * @param {{bytes: unknown, sizes: number[], open: boolean}} recorded
 */
function standIn({ bytes, sizes, open }) {
  let [rest, given] = [unpack(bytes), 0];
  // Redaction changes sizes, so the last chunk takes whatever is left.
  function next() {
    if (!rest.length) return open || stream.push(null);
    const chunk = ++given < sizes.length ? rest.subarray(0, sizes[given - 1]) : rest;
    rest = rest.subarray(chunk.length);
    return stream.push(chunk);
  }
  const stream = new (require("node:stream").Readable)({
    highWaterMark: 0,
    read: () => void setImmediate(next),
  });
  return Object.assign(stream, { fd: 0, ref: () => stream, unref: () => stream });
}

/**
 * If a line answers a request for a secret, has redaction remove it everywhere. Returns the line.
 * @param {Scope | null | undefined} scope @param {unknown} prompt @param {any} typed
 */
function learnIfSecret(scope, prompt, typed) {
  if (!scope || typeof prompt !== "string" || typeof typed !== "string") return typed;
  contained(scope.session, "recording an answer", () => {
    const question = prompt.trimEnd().split("\n").at(-1) ?? "";
    if (isSecretLabel(question.replace(/[. ]+$/, "")) && !YES_OR_NO.test(question))
      scope.session.learnHeader(TYPED, typed);
  });
  return typed;
}

function hookQuestions() {
  const readline = require("node:readline");
  patch(readline.Interface.prototype, "question", (question, self, args) => {
    const [scope, last] = [current(), args.at(-1)];
    if (typeof last !== "function") return question.apply(self, args);
    return question.call(self, ...args.slice(0, -1), (/** @type {string} */ typed) =>
      last(learnIfSecret(scope, args[0], typed)),
    );
  });
  patch(readline.promises.Interface.prototype, "question", (question, self, args) => {
    const scope = current();
    return question
      .apply(self, args)
      .then((/** @type {string} */ typed) => learnIfSecret(scope, args[0], typed));
  });
}

function install() {
  onFirstUse(process, "stdin", (stream) => {
    hookQuestions();
    const scope = shared.process;
    const recorded = scope ? scope.session.recall(scope, KIND, STREAM) : MISSING;
    if (!scope || recorded === MISSING) return follow(stream, scope);
    scope.session.remember(scope, KIND, STREAM, recorded);
    return standIn(recorded);
  });
}

module.exports = { install, readWhole };
