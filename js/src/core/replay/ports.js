"use strict";
// Moves a replayed server to a free loopback port, and ends a replay that only waits for a client.

const net = require("node:net");
const { setInterval } = require("node:timers");
const { withoutHooks } = require("../session.js");
const { replace } = require("./guard.js");

const WRAP_IN_CAPTURE = "Wrap the function that handles a request in capture(), and record again.";
const IDLE_RESOURCES = /^(TCPServerWrap|PipeWrap|TTYWrap|MessagePort)$/;
const POLL_MS = 100;

/**
 * Patches `listen`. While a server listens, `listening` is called regularly with how long it has been idle.
 * @param {import("./guard.js").Refuse} refuse
 * @param {(advice: string, idleSeconds: number) => void} listening
 */
function guardPorts(refuse, listening) {
  replace(net.Server.prototype, "listen", function (args, original) {
    const options = typeof args[0] === "object" ? args[0] : { port: args[0], host: args[1] };
    const port = Number(options?.port) || 0;
    const address = this.address.bind(this);
    this.address = () => address() && { ...address(), ...(port && { port }) };
    const emit = this.emit;
    this.emit = (/** @type {string} */ event, /** @type {any[]} */ ...given) =>
      event === "connection"
        ? refuse("accept a connection", WRAP_IN_CAPTURE)
        : emit.call(this, event, ...given);
    let idlePolls = 0;
    const poll = () => {
      idlePolls = process.getActiveResourcesInfo().every((kind) => IDLE_RESOURCES.test(kind))
        ? idlePolls + 1
        : 0;
      if (this.listening) listening(WRAP_IN_CAPTURE, (idlePolls * POLL_MS) / 1000);
    };
    withoutHooks(() => setInterval(poll, POLL_MS).unref());
    return original.call(this, 0, "127.0.0.1", ...args.filter((each) => typeof each === "function"));
  });
}

module.exports = { guardPorts };
