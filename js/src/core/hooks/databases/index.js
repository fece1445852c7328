"use strict";
// Hooks each database driver as it loads. They are CommonJS, so an `import` of one comes through here too.

const { contained, processSession, shared, withoutHooks } = require("../../session.js");
const { onEachModule } = require("../patches.js");

const DRIVER_FILE = /\/node_modules\/(pg\/lib\/client|pg-pool\/index|ioredis\/built\/index)\.js$/;
/** @type {Record<string, (loaded: NodeJS.Module) => void>} */
const HOOKS = {
  "pg/lib/client": (loaded) => require("./pg.js").hookClient(loaded),
  "pg-pool/index": (loaded) => require("./pg.js").hookPool(loaded.exports),
  "ioredis/built/index": (loaded) => require("./ioredis.js").hook(loaded),
};

/** @param {NodeJS.Module} loaded */
function hookIfDriver(loaded) {
  const file = DRIVER_FILE.exec(loaded.filename)?.[1];
  if (!file) return;
  const hook = () => {
    HOOKS[file](loaded);
    shared.drivers ??= new Set();
    shared.drivers.add(file.split("/")[0]);
  };
  const session = processSession();
  if (session) contained(session, `hooking ${file}`, hook);
  else {
    try {
      withoutHooks(hook);
    } catch {
      // There is no run to tell yet. Its connections will be gaps, like any other socket.
    }
  }
}

function install() {
  onEachModule(hookIfDriver);
}

module.exports = { install };
