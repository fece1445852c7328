"use strict";
// Reads and validates the collector's address, token and certificate authority.

const { readFileSync } = require("node:fs");
const { AgentReplayError, causeOf } = require("../../core/config/errors.js");

/** @typedef {{url: string, token: string, authority?: string}} Server */

/** @param {import("../../core/config/index.js").Settings} settings @returns {Server} */
function configuredServer(settings) {
  const [given, token] = [settings.text("server"), settings.text("token")];
  if (given.includes("@")) {
    throw new AgentReplayError(
      `${settings.origin("server")} cannot hold a user or a password. Put the secret in AGENT_REPLAY_TOKEN.`,
    );
  }
  if (!isAddress(given)) {
    throw new AgentReplayError(
      `${settings.origin("server")} is not an address. Set it to the collector's, such as http://localhost:4318.`,
    );
  }
  if (/[^ -~]/.test(token)) {
    throw new AgentReplayError(
      `${settings.origin("token")} holds a character that no token has. Copy it again.`,
    );
  }
  const url = given.replace(/\/+$/, "").replace(/\/v1\/traces$/, "");
  const file = /^https/i.test(url) && settings.path("tls_ca");
  if (!file) return { url, token };
  try {
    const authority = readFileSync(file, "utf8");
    if (!authority.includes("-----BEGIN ")) throw new Error("it holds no PEM certificate");
    return { url, token, authority };
  } catch (error) {
    throw new AgentReplayError(
      `${file} cannot be used (${causeOf(error)}). ` +
        `Set ${settings.origin("tls_ca")} to the certificate of the authority that signed the collector's.`,
    );
  }
}

/** True for an ASCII http or https URL with a usable port, and no query or fragment. @param {string} text */
function isAddress(text) {
  const isPlain = /^https?:\/\/[!-~]+$/i.test(text) && !/[?#]/.test(text);
  return isPlain && URL.canParse(text) && new URL(text).port !== "0";
}

module.exports = { configuredServer };
