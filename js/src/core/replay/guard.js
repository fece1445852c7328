"use strict";
// Stops the side effects that the hooks did not replay. It prevents accidents, and is not a sandbox.

const { AsyncLocalStorage } = require("node:async_hooks");
const processes = require("node:child_process");
const dgram = require("node:dgram");
const dns = require("node:dns");
const net = require("node:net");
const threads = require("node:worker_threads");
const { WRAP_IN_TOOL } = require("../session.js");

// tsx compiles through esbuild's service process, and connects to its own launcher by a pipe. Both are
// allowed.
const COMPILER = /[\\/]node_modules[\\/](@esbuild[\\/][\w-]+|esbuild)[\\/]bin[\\/]esbuild$/;
const COMPILERS_PIPE = /[\\/]tsx-[^\\/]+[\\/]\d+\.pipe$/;
const LOCAL = /^(localhost|127\.0\.0\.1)$/i;

/** True inside a tool that --allow-tool names. @type {AsyncLocalStorage<boolean>} */
const lifted = new AsyncLocalStorage();

/**
 * @typedef {(action: string, advice: string, canWait?: boolean) => void} Refuse Returns only if it `canWait`.
 */

/**
 * Replaces a function with `guarded`. Where the guard is lifted, the original is still called.
 * @param {any} owner
 * @param {string} name
 * @param {(this: any, args: any[], original: Function) => any} guarded
 */
function replace(owner, name, guarded) {
  const original = owner[name];
  if (typeof original !== "function") return;
  owner[name] = new Proxy(original, {
    apply: (_, self, args) =>
      lifted.getStore() ? original.apply(self, args) : guarded.call(self, args, original),
  });
}

/** @param {Refuse} refuse */
function guardConnections(refuse) {
  replace(net.Socket.prototype, "connect", function (args, original) {
    const [first, second] = Array.isArray(args[0]) ? args[0] : args;
    const isPath = typeof first === "string" && Number.isNaN(Number(first));
    const given =
      typeof first === "object" ? first : isPath ? { path: first } : { port: first, host: second };
    if (COMPILERS_PIPE.test(given?.path ?? "")) return original.apply(this, args);
    const host = typeof given?.host === "string" ? given.host : "localhost";
    refuse(`connect to ${given?.path ?? `${host}:${given?.port}`}`, WRAP_IN_TOOL, true);
    return Object.assign(this, { connecting: true });
  });
  for (const name of ["connect", "send"]) {
    replace(dgram.Socket.prototype, name, () => refuse("send a UDP datagram", WRAP_IN_TOOL, true));
  }
  for (const owner of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
    for (const name of Object.getOwnPropertyNames(owner).filter((each) =>
      /^(lookup|resolve|reverse)/.test(each),
    )) {
      replace(owner, name, function (args, original) {
        if (name !== "lookup" || !(!args[0] || net.isIP(args[0]) || LOCAL.test(args[0]))) {
          return refuse(`look up ${args[0]}`, WRAP_IN_TOOL);
        }
        // The C library may open a connection to resolve a name, which the kernel's filter would stop.
        return original.call(this, args[0] && !net.isIP(args[0]) ? "127.0.0.1" : args[0], ...args.slice(1));
      });
    }
  }
}

/** @param {Refuse} refuse */
function guardProcesses(refuse) {
  /** @param {unknown} file @param {unknown} given */
  const check = (file, given) => {
    const words = Array.isArray(given) ? given : [];
    if (COMPILER.test(String(file)) && String(words[0]).startsWith("--service=")) return;
    refuse(`run ${[file, ...words].join(" ")}`, WRAP_IN_TOOL);
  };
  replace(processes.ChildProcess.prototype, "spawn", function (args, original) {
    check(args[0]?.file, args[0]?.args?.slice(1));
    return original.apply(this, args);
  });
  for (const [owner, name] of /** @type {const} */ ([
    [processes, "spawnSync"],
    [processes, "execSync"],
    [processes, "execFileSync"],
    [process, "execve"],
  ])) {
    replace(owner, name, function (args, original) {
      check(args[0], args[1]);
      return original.apply(this, args);
    });
  }
  replace(process, "kill", function (args, original) {
    const [pid, signal = "SIGTERM"] = args;
    if (Number(pid) !== process.pid && signal !== 0) refuse(`send ${signal} to process ${pid}`, WRAP_IN_TOOL);
    try {
      return original.apply(this, args);
    } catch (error) {
      // The kernel's backstop denies even the test of whether a process exists.
      if (signal === 0 && Reflect.get(Object(error), "code") === "EPERM") return true;
      throw error;
    }
  });
}

/** Passes our variables to every worker. One with an environment of its own would start without the guard. */
function guardWorkers() {
  const { AGENT_REPLAY_SESSION, NODE_OPTIONS } = process.env;
  const Worker = new Proxy(threads.Worker, {
    construct(Kind, [file, options], kind) {
      const env =
        options?.env === threads.SHARE_ENV
          ? options.env
          : { ...(options?.env ?? process.env), AGENT_REPLAY_SESSION, NODE_OPTIONS };
      return Reflect.construct(Kind, [file, lifted.getStore() ? options : { ...options, env }], kind);
    },
  });
  Object.assign(threads, { Worker });
}

module.exports = { guardConnections, guardProcesses, guardWorkers, lifted, replace };
