"use strict";
// Hooks Math.random, and the random functions of node:crypto and Web Crypto.

const crypto = require("node:crypto");
const { isNative } = require("../../real_date.js");
const { patchReal } = require("./mocks.js");
const { readHere } = require("./reads.js");

/**
 * Web Crypto's limit for one call. Anything larger is bulk data, not an id or a seed, and is not recorded.
 */
const MAX_BYTES = 65_536;
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** @param {any} owner */
function hookUuid(owner) {
  patchReal(owner, "randomUUID", (hook, real, self, args) => {
    const fresh = real.apply(self, args);
    if (!UUID.test(fresh)) return fresh; // It comes from a stub.
    const digits = readHere(hook, "uuid", fresh.replaceAll("-", ""));
    return digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  });
}

/** Hooks a function that returns the buffer it has filled. @param {any} owner @param {string} name */
function hookBytes(owner, name) {
  patchReal(owner, name, (hook, real, self, args) => {
    const filled = real.apply(self, args);
    if (filled?.byteLength <= MAX_BYTES && args.length === 1) {
      const bytes = Buffer.from(filled.buffer ?? filled, filled.byteOffset, filled.byteLength);
      bytes.write(readHere(hook, `bytes ${bytes.length}`, bytes.toString("hex")), "hex");
    }
    return filled;
  });
}

function install() {
  patchReal(Math, "random", (hook, real) => readHere(hook, "random", real()), isNative);
  patchReal(crypto, "randomInt", (hook, real, self, args) => {
    const fresh = real.apply(self, args);
    return fresh === undefined ? fresh : readHere(hook, `integer ${args.join(" ")}`, fresh);
  });
  hookUuid(crypto);
  hookBytes(crypto, "randomBytes");
  hookBytes(crypto, "randomFillSync");
  const web = Object.getPrototypeOf(crypto.webcrypto);
  hookUuid(web);
  hookBytes(web, "getRandomValues");
}

module.exports = { install };
