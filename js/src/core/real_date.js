"use strict";
// The real Date and clock, even if fake timers were installed before this package was loaded.

const { statSync } = require("node:fs");

/** True for V8's own function of that name. A proxy or a bound function has no name in its text. */
function isNative(/** @type {unknown} */ value, /** @type {string} */ name) {
  const text = typeof value === "function" ? Function.prototype.toString.call(value) : "";
  return text === `function ${name}() { [native code] }`;
}

/** @type {DateConstructor} Node makes a file's times with a reference of its own to the class. */
const RealDate = isNative(Date, "Date")
  ? Date
  : Object.getPrototypeOf(statSync(process.execPath).mtime).constructor;

/** Returns the true time in milliseconds. `Date.now` itself may be a stub. */
function realNow() {
  return new RealDate().getTime();
}

module.exports = { RealDate, isNative, realNow };
