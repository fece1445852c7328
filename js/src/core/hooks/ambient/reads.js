"use strict";
// Records and replays reads of the clock and random numbers. A read is not a step, and one that is missing
// from the recording never causes a divergence.

const { LIBRARY_READS, READS_PER_RUN } = require("../../config/limits.js");
const { MISSING, contained, current } = require("../../session.js");
const callers = require("../callers.js");
const { libraryKey } = require("./library_reads.js");

/** The number of reads by libraries since the program last awaited anything. */
let libraryReads = 0;

/**
 * Counts a library's read. Finding the caller costs about a hundred times the read itself, so past the limit
 * the hooks stop checking.
 * @param {import("../../session.js").Scope} scope
 */
function countLibraryRead(scope) {
  if (!libraryReads++) Promise.resolve().then(resetLibraryReads);
  if (libraryReads <= LIBRARY_READS || scope.tool) return;
  scope.session.gap(
    `A library read the clock or random numbers more than ${LIBRARY_READS.toLocaleString("en-US")} times in one go, ` +
      "so the agent's own reads were not recorded until its next `await`. Move that call into a tool().",
  );
}

function resetLibraryReads() {
  libraryReads = 0;
}

/**
 * Records a read. Returns the recorded value in a replay that has one, and otherwise `fresh`. Values are JSON
 * data.
 * @param {import("../../session.js").Scope} scope @param {string} kind @param {string} key @param {any} fresh
 */
function read(scope, kind, key, fresh) {
  const recorded = scope.session.recall(scope, kind, key);
  const value = recorded === MISSING ? fresh : recorded;
  scope.session.remember(scope, kind, key, value);
  return value;
}

/**
 * Like `read`, with the calling line as the key. Returns `fresh` if plumbing made the call.
 * @template T @param {Function} hook The function that was called. @param {string} kind @param {T} fresh
 * @returns {T}
 */
function readHere(hook, kind, fresh) {
  const scope = current();
  // Past the limit, the session has added a gap, and a busy loop should not keep paying for stack traces.
  if (!scope || scope.session.state.reads > READS_PER_RUN) return fresh;
  if (libraryReads > LIBRARY_READS) return fresh;
  const { session } = scope;
  const value = contained(session, "recording a read", () => {
    const frames = callers.readers(hook);
    if (!callers.isUser(frames[0])) {
      countLibraryRead(scope);
      const key = libraryKey(session, frames);
      return key ? read(scope, kind, key, fresh) : fresh;
    }
    session.state.reads += 1;
    return read(scope, kind, callers.readKey(frames, session.root), fresh);
  });
  return value ?? fresh;
}

module.exports = { readHere };
