"use strict";
// Installs the hooks.

const { syncBuiltinESMExports } = require("node:module");
const { withoutHooks, contained, processSession, shared } = require("../session.js");

/**
 * The hooks, by the name that a gap uses if one cannot be installed. Each is loaded only when needed.
 * @type {Record<string, () => {install: () => void}>}
 */
const HOOKS = {
  "the process's end": () => require("./process_exit.js"),
  stdout: () => require("./stdout_log.js"),
  fetch: () => require("./http/fetch.js"),
  "node:http": () => require("./http/client.js"),
  "child processes": () => require("./processes/index.js"),
  "the clock": () => require("./ambient/clock.js"),
  "random numbers": () => require("./ambient/randomness.js"),
  "the environment": () => require("./ambient/variables.js"),
  files: () => require("./ambient/files.js"),
  "changes to files": () => require("./ambient/changes.js"),
  stdin: () => require("./ambient/stdin.js"),
  "cloud sign-ins": () => require("./sign_in.js"),
  "sockets and threads": () => require("./unrecorded.js"),
  "database drivers": () => require("./databases/index.js"),
  frameworks: () => require("./tools/frameworks.js"),
};

/** @param {string} name */
function hook(name) {
  shared.installed ??= new Set();
  if (shared.installed.has(name)) return;
  HOOKS[name]().install();
  shared.installed.add(name);
}

/**
 * Installs the HTTP hooks before there is a session, because a client keeps the `fetch` or `request` that it
 * finds when it is created. The database hooks must see how a pool sets up its first connection.
 */
function installEarly() {
  withoutHooks(() => {
    hook("fetch");
    hook("node:http");
    hook("database drivers");
    syncBuiltinESMExports();
  });
}

/**
 * Installs all the hooks, once per process across all copies of this package. A failure becomes a gap, or is
 * thrown if there is no session yet.
 */
function install({ isPreloaded = false } = {}) {
  if (shared.hooked) return;
  shared.hooked = true;
  const session = processSession();
  for (const name of Object.keys(HOOKS).filter((each) => isPreloaded || each !== "frameworks")) {
    if (session) contained(session, `hooking ${name}`, () => hook(name));
    else hook(name);
  }
  withoutHooks(syncBuiltinESMExports);
}

module.exports = { install, installEarly };
