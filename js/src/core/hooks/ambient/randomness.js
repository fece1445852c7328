"use strict";
// Hooks Math.random, and the random functions of node:crypto and Web Crypto.

const crypto = require("node:crypto");
const { patch } = require("../patches.js");
const { readHere } = require("./reads.js");

/**
 * Web Crypto's limit for one call. Anything larger is bulk data, not an id or a seed, and is not recorded.
 */
const MAX_BYTES = 65_536;

/** @param {any} owner */
function hookUuid(owner) {
  const hook = patch(owner, "randomUUID", (real, self, args) => {
    const digits = readHere(hook, "uuid", real.apply(self, args).replaceAll("-", ""));
    return digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  });
}

/** Hooks a function that returns the buffer it has filled. @param {any} owner @param {string} name */
function hookBytes(owner, name) {
  const hook = patch(owner, name, (real, self, args) => {
    const filled = real.apply(self, args);
    if (filled?.byteLength <= MAX_BYTES && args.length === 1) {
      const bytes = Buffer.from(filled.buffer ?? filled, filled.byteOffset, filled.byteLength);
      bytes.write(readHere(hook, `bytes ${bytes.length}`, bytes.toString("hex")), "hex");
    }
    return filled;
  });
}

function install() {
  const random = patch(Math, "random", (real) => readHere(random, "random", real()));
  const integer = patch(crypto, "randomInt", (real, self, args) => {
    const fresh = real.apply(self, args);
    return fresh === undefined ? fresh : readHere(integer, `integer ${args.join(" ")}`, fresh);
  });
  hookUuid(crypto);
  hookBytes(crypto, "randomBytes");
  hookBytes(crypto, "randomFillSync");
  const web = Object.getPrototypeOf(crypto.webcrypto);
  hookUuid(web);
  hookBytes(web, "getRandomValues");
}

module.exports = { install };
