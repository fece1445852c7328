"use strict";
// Hooks the wall clock and the monotonic clocks, and shortens the waits between retries in a replay.

const { RealDate, isNative, realNow } = require("../../real_date.js");
const { current, processSession } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");
const { isMock, patchReal, whenReal } = require("./mocks.js");
const { readHere } = require("./reads.js");

/** Returns the time in milliseconds. It is recorded in nanoseconds. @param {Function} hook */
function now(hook, fresh = realNow()) {
  return Math.round(readHere(hook, "time", fresh * 1e6) / 1e6);
}

/**
 * Replaces Date with a proxy, which keeps the real prototype and statics, so `instanceof` and subclasses
 * work.
 */
function hookDate() {
  /** @param {DateConstructor} target @param {any[]} args @param {Function} kind @returns {object} */
  function construct(target, args, kind) {
    return Reflect.construct(target, args.length ? args : [now(construct)], kind === hooked ? target : kind);
  }
  function apply() {
    return new RealDate(now(apply)).toString();
  }
  const hooked = new Proxy(RealDate, { construct, apply });
  RealDate.prototype.constructor = hooked;
  globalThis.Date = hooked;
}

function hookPerformance() {
  // Fake timers replace the global, but not this module's export.
  const { performance } = require("node:perf_hooks");
  patchReal(Object.getPrototypeOf(performance), "now", (hook, real, self) => {
    return readHere(hook, "perf_counter", Math.round(real.call(self) * 1e6)) / 1e6;
  });
}

function hookHrtime() {
  const realBigint = process.hrtime.bigint;
  /** @param {Function} hook */
  const monotonic = (hook) => BigInt(readHere(hook, "monotonic", Number(realBigint())));
  const hrtimeHook = patch(process, "hrtime", (real, _, [since]) => {
    if (since !== undefined) real(since); // Let Node throw its own error for a wrong argument.
    const nanoseconds =
      monotonic(hrtimeHook) - (since ? BigInt(since[0]) * 10n ** 9n + BigInt(since[1]) : 0n);
    return [Number(nanoseconds / 10n ** 9n), Number(nanoseconds % 10n ** 9n)];
  });
  const bigintHook = patch(process.hrtime, "bigint", () => monotonic(bigintHook));
}

/** Shortens a library's `sleep` or `delay`. Its other timers are deadlines, which must not fire early. */
function shortenSleeps() {
  const hook = patch(globalThis, "setTimeout", (real, self, args) => {
    const scope = current();
    const frames = scope && args[1] >= 50 ? callers.stack(3, hook) : [];
    const sleeper = frames.find((frame) => /^(sleep|delay)\d*$/.test(frame.getFunctionName() ?? ""));
    if (scope && sleeper && callers.originOf(sleeper).kind === "library") {
      args[1] = 1000 * scope.session.pause(args[1] / 1000, { byUser: false });
    }
    return real.apply(self, args);
  });
}

function install() {
  patchReal(RealDate, "now", (hook, real) => now(hook, real()), isNative);
  whenReal(() => globalThis.Date === RealDate, hookDate);
  hookPerformance();
  whenReal(() => [process.hrtime, process.hrtime.bigint].every((each) => each && !isMock(each)), hookHrtime);
  if (processSession()?.live === false) shortenSleeps();
}

module.exports = { install };
