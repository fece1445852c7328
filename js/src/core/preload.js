"use strict";
// The module that `agent-replay` adds to NODE_OPTIONS. It installs the hooks before the agent's first line.

const { realpathSync } = require("node:fs");
const { isMainThread } = require("node:worker_threads");

/** Programs that start or build an agent. They are not recorded, and their children inherit the handover. */
const TOOLING = new RegExp(
  "/(node_modules|share/nodejs)/(npm|pnpm|yarn|corepack|tsx|nodemon|cross-env|dotenv-cli|@dotenvx/dotenvx|env-cmd|" +
    "concurrently|npm-run-all2?|turbo|typescript|esbuild|tsup|rimraf)/|/(yarn|pnpm)[^/]*/(.+/)?(yarn|pnpm)[^/]*\\.c?js$",
);

/** Returns the real path of the script that Node was started with, or "". */
function mainScript() {
  try {
    return realpathSync(process.argv[1] ?? "");
  } catch {
    return "";
  }
}

/**
 * Starts recording or replaying this process, as the handover says.
 * @param {import("./session.js").Handover} handover
 */
function start(handover) {
  if (Number.parseInt(process.versions.node, 10) < 20) throw new Error("Node 20 or later is needed");
  if (!isMainThread) {
    if (handover.scratch) require("./replay/index.js").guardThread(handover);
    require("./hooks/tools/frameworks.js").extendModules();
    return;
  }
  const { processSession, setProcessSession } = require("./session.js");
  if (processSession()) return;
  const callers = require("./hooks/callers.js");
  // An agent may be installed as a package and run by its command. That package counts as the user's code.
  const mainPackage = callers.packageOf(mainScript());
  if (mainPackage && mainPackage !== "ts-node") callers.ownPackages.add(mainPackage);
  const session = require(handover.scratch ? "./replay/index.js" : "./record/index.js").start(handover);
  setProcessSession(session);
  if (!session.ended) require("./hooks/install.js").install({ isPreloaded: true });
}

/** True if this process only starts the agent. `node --test` and `node --watch` run it in a child. */
function isTooling() {
  const isRunner = process.execArgv.some((word) => /^--(test|watch|watch-path=.*)$/.test(word));
  return isRunner || TOOLING.test(mainScript());
}

const handoverJson = process.env.AGENT_REPLAY_SESSION;
if (handoverJson && !isTooling()) {
  try {
    start(JSON.parse(handoverJson));
  } catch (error) {
    // A recording continues without hooks, and the launcher reports that. A replay must stop, or the agent
    // would run for real. Only a replay's handover has a scratch folder.
    if (process.env.AGENT_REPLAY_STRICT === "1" || !/"scratch": ?""/.test(handoverJson)) {
      require("node:fs").writeSync(2, `agent-replay: cannot start in Node ${process.version}: ${error}\n`);
      process.exit(70);
    }
  }
}
