"use strict";

const { Duplex } = require("node:stream");

/** The socket that a driver gets in a replay. It leads nowhere, and discards what is sent. */
class OfflineSocket extends Duplex {
  connecting = false;

  constructor() {
    super({ read() {}, write: (_chunk, _encoding, done) => done() });
    this.once("finish", () => this.destroy());
    this.once("end", () => this.destroy());
    this.resume();
  }
}

for (const name of ["connect", "ref", "unref", "setKeepAlive", "setNoDelay", "setTimeout"]) {
  Reflect.set(
    OfflineSocket.prototype,
    name,
    /** @this {OfflineSocket} */ function ignored() {
      return this;
    },
  );
}

module.exports = { OfflineSocket };
