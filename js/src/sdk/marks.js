"use strict";
// The functions by which an agent labels its own run. Outside a recording, they do nothing.

const names = require("../core/record/names.js");
const { current } = require("../core/session.js");

/**
 * Converts labels to span attributes.
 * @param {import("../index.js").Labels} labels @returns {Record<string, string>}
 */
function labelsOf({ promptVersion, sessionId, userId, release }) {
  const given = {
    [names.PROMPT_VERSION]: promptVersion,
    "session.id": sessionId,
    "user.id": userId,
    "service.version": release,
  };
  const set = Object.entries(given).filter(([, value]) => value !== undefined && value !== null);
  return Object.fromEntries(set.map(([name, value]) => [name, String(value)]));
}

/** @param {import("../index.js").Labels} labels */
function annotate(labels) {
  const attributes = labelsOf(labels);
  if (Object.keys(attributes).length) current()?.session.note(attributes);
}

/** @param {string} reason */
function fail(reason) {
  const scope = current();
  scope?.session.note({ [names.FAILURE]: String(reason), [names.FAILED_AT]: scope.parent?.spanId });
}

function currentRun() {
  const traceId = current()?.session.traceId;
  return traceId ? { id: names.replayId(traceId), traceId } : undefined;
}

module.exports = { annotate, currentRun, fail, labelsOf };
