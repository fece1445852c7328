"use strict";
// Records what passes through a child's pipes, for a real child and for a replayed one.

const { errorMonitor } = require("node:events");
const { BODY_BYTES } = require("../../config/limits.js");
const { hideOurFrames } = require("../../errors.js");
const { contained } = require("../../session.js");
const { patch } = require("../patches.js");
const { STREAMS, exitCodeOf, finish } = require("./effect.js");

/**
 * @param {import("../../session.js").Scope} scope
 * @param {import("../../session.js").Call} call
 * @param {any} child
 */
function follow(scope, call, child) {
  const { session } = scope;
  /** @type {Buffer[][]} */
  const data = [[], [], []];
  const sizes = [0, 0, 0];
  /**
   * The timing that a replay needs. Each turn holds the bytes so far on each pipe when the agent wrote again.
   * @type {{turns: number[][], awaits_end: boolean, signals: number}}
   */
  const pace = { turns: [], awaits_end: false, signals: 0 };
  let hasAnswered = false;
  /** @type {unknown} */
  let failure;

  /** @param {number} pipe @param {any} chunk @param {any} [encoding] */
  function onData(pipe, chunk, encoding) {
    if (!chunk?.length || !(typeof chunk === "string" || chunk instanceof Uint8Array)) return;
    if (pipe === 0 && hasAnswered) pace.turns.push([...sizes]);
    hasAnswered = pipe !== 0;
    const bytes =
      typeof chunk === "string"
        ? Buffer.from(chunk, Buffer.isEncoding(encoding) ? encoding : "utf8")
        : Buffer.from(chunk);
    if (sizes[pipe] <= BODY_BYTES) data[pipe].push(bytes);
    sizes[pipe] += bytes.length;
  }

  function end() {
    if (!session.state.unfinished.delete(end)) return;
    contained(session, "recording a process", () => {
      const pipes = STREAMS.flatMap((name, pipe) => (child[name] ? [[name, Buffer.concat(data[pipe])]] : []));
      const exit_code = failure ? null : exitCodeOf(child.exitCode, child.signalCode);
      if (call.answer) call.confirm("stdin", Buffer.concat(data[0]));
      pace.turns.push(sizes);
      finish(
        scope,
        call,
        { exit_code, pid: child.pid, ...Object.fromEntries(pipes), pace },
        { error: failure },
      );
    });
  }

  for (const name of child.stdin ? ["write", "end"] : []) {
    patch(child.stdin, name, (original, self, args) => {
      if (!child.stdin.writableEnded) onData(0, args[0], args[1]);
      pace.awaits_end ||= name === "end" && child.exitCode === null && child.signalCode === null;
      return original.apply(self, args);
    });
  }
  for (const pipe of [1, 2].filter((each) => child[STREAMS[each]])) {
    patch(child[STREAMS[pipe]], "push", (original, self, args) => {
      onData(pipe, args[0]);
      return original.apply(self, args);
    });
  }
  patch(child, "kill", (original, self, args) => {
    const isSent = original.apply(self, args);
    if (isSent && args[0] !== 0) pace.signals += 1;
    return isSent;
  });
  child.on(errorMonitor, (/** @type {any} */ error) => {
    if (child.pid !== undefined) return;
    failure = hideOurFrames(error);
    end();
  });
  child.on("close", end);
  session.state.unfinished.add(end);
}

module.exports = { follow };
