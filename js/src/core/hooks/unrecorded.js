"use strict";
// Detects calls that the hooks cannot record. A recording notes each in a gap, and a replay's guard stops it.

const { subscribe } = require("node:diagnostics_channel");
const net = require("node:net");
const threads = require("node:worker_threads");
const { WRAP_IN_TOOL, contained, current, shared } = require("../session.js");
const { cloneable } = require("./ambient/variables.js");
const callers = require("./callers.js");
const { Exchange } = require("./http/exchange.js");
const { onFirstUse, patch } = require("./patches.js");

/**
 * Adds the gap that `describe` returns. Calls inside a tool need none, since a replay skips the whole tool.
 * @param {() => string | false} describe
 */
function noteUnrecorded(describe) {
  const scope = current();
  if (!scope?.session.live || (scope.tool && scope.session.state.hasUnrecordedCalls)) return;
  contained(scope.session, "looking at a call that is not recorded", () => {
    const sentence = !callers.isCompiling() && describe();
    if (sentence && scope.tool) scope.session.state.hasUnrecordedCalls = true;
    else if (sentence) scope.session.gap(sentence);
  });
}

/**
 * True if a connection belongs to a recorded HTTP request. Those connect later, with no user code on the
 * stack.
 */
function isForRecordedRequest() {
  return (
    Exchange.connecting > 0 && !callers.stack(32).some((frame) => callers.isUser(frame) && !frame.isAsync())
  );
}

/** True if undici is connecting. It reconnects by itself, so its requests are reported instead. */
function isUndici() {
  return callers.stack(16).some((frame) => /\/undici\//.test(callers.originOf(frame).file));
}

/** True if the connection is that of a database driver whose queries are recorded. */
function isRecordedDriver() {
  return shared.drivers?.has(callers.callingPackage());
}

/** @param {any[]} args */
function addressOf(args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  if (first && typeof first === "object") return first.path || `${first.host ?? "localhost"}:${first.port}`;
  return Number.isNaN(Number(first))
    ? first
    : `${typeof second === "string" ? second : "localhost"}:${first}`;
}

/** @param {string} address */
function connectionGap(address) {
  return (
    `The agent connected to ${address} without fetch or node:http, as a database driver, a WebSocket, HTTP/2 ` +
    `or undici does. That was not recorded, so a replay stops there. ${WRAP_IN_TOOL}`
  );
}

/**
 * Wraps a class so that `before` sees, and may replace, its constructor's arguments.
 * @param {Function} Class @param {(args: any[]) => any[]} before
 */
function wrapConstructor(Class, before) {
  /** @type {Function} */
  const watched = new Proxy(Class, {
    construct: (_, args, kind) => Reflect.construct(Class, before(args), kind === watched ? Class : kind),
  });
  Class.prototype.constructor = watched;
  return watched;
}

function install() {
  patch(net.Socket.prototype, "connect", (connect, self, args) => {
    noteUnrecorded(
      () => !isForRecordedRequest() && !isUndici() && !isRecordedDriver() && connectionGap(addressOf(args)),
    );
    return connect.apply(self, args);
  });
  subscribe("undici:request:create", (/** @type {any} */ { request }) => {
    noteUnrecorded(() => !isForRecordedRequest() && connectionGap(String(request.origin)));
  });
  patch(net.Server.prototype, "listen", (listen, self, args) => {
    noteUnrecorded(
      () =>
        "The agent listened for connections, which are not recorded. Wrap the handling of each in capture().",
    );
    return listen.apply(self, args);
  });
  patch(require("node:dgram").Socket.prototype, "send", (send, self, args) => {
    noteUnrecorded(
      () => `The agent sent a UDP datagram. That was not recorded, so a replay stops there. ${WRAP_IN_TOOL}`,
    );
    return send.apply(self, args);
  });
  for (const name of ["WebSocket", "EventSource"]) {
    onFirstUse(globalThis, name, (Class) =>
      wrapConstructor(Class, (args) => {
        noteUnrecorded(() => connectionGap(String(args[0])));
        return args;
      }),
    );
  }
  const Worker = wrapConstructor(threads.Worker, (args) => {
    noteUnrecorded(
      () =>
        "The agent started a worker thread, in which nothing is recorded. A replay runs it again, and stops " +
        `if it opens a connection or starts a process. ${WRAP_IN_TOOL}`,
    );
    return args.map((arg) => cloneable(arg));
  });
  Object.assign(threads, { Worker });
}

module.exports = { install, noteUnrecorded };
