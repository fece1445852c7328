"use strict";
// Hooks the calls that make folders, and copy, move and delete files. A replay gives each its recorded
// result, even though the recorded run has already changed the disk.

const fs = require("node:fs");
const path = require("node:path");
const { MISSING, withoutHooks } = require("../../session.js");
const callers = require("../callers.js");
const { MIXED, absolute, hookEachForm } = require("./file_calls.js");

/** Maps each function of node:fs to the kind of change that is recorded for it. */
const KINDS = {
  mkdir: "mkdir",
  mkdtemp: "mkdtemp",
  unlink: "remove",
  rm: "remove",
  rmdir: "rmdir",
  rename: "rename",
  copyFile: "copy",
  cp: "copy",
};
/** The kinds of change after which the first path no longer exists. */
const REMOVALS = ["remove", "rmdir", "rmtree", "rename"];

/**
 * Returns the hook for one function.
 * @param {string} name @param {string} defaultKind @returns {import("./file_calls.js").FileHook}
 */
function changeHook(name, defaultKind) {
  const hasTarget = defaultKind === "rename" || defaultKind === "copy";
  return (scope, file, args) => {
    const { session, parent = null } = scope;
    const { state, root } = session;
    const target = hasTarget ? absolute(args[1]) : undefined;
    if (target === null) return null;
    const given = args[hasTarget ? 2 : 1];
    if ((given?.encoding ?? given) === "buffer") return null;
    const options = JSON.stringify(given ?? null, ["force", "recursive"]);
    const kind = REMOVALS.includes(defaultKind) && given?.recursive ? "rmtree" : defaultKind;
    const paths = (target ? [file, target] : [file]).map((each) => callers.relative(each, root));
    const key = [kind, ...paths].join(" ");
    const recorded = session.recall(scope, "change", key);
    if (recorded === MISSING && !session.live) {
      state.hasStrayed = true;
      if (REMOVALS.includes(kind)) session.refuseToLose(file, `${target ? "move" : "delete"} ${paths[0]}`);
    }

    function serve() {
      if (recorded.errno) throw Object.assign(new Error(recorded.message), recorded.fields);
      try {
        // A temporary folder gets its recorded name.
        withoutHooks(() =>
          kind === "mkdtemp" ? fs.mkdirSync(recorded.value) : Reflect.get(fs, `${name}Sync`)(...args),
        );
      } catch {
        // The recorded run has already made this change.
      }
      return recorded.value;
    }
    /** @param {unknown} value */
    function done(value) {
      session.remember(scope, "change", key, typeof value === "string" ? { value } : {});
      if (kind === "mkdtemp")
        session.fileChanged(scope, { verb: "temporary", path: path.resolve(`${value}`) });
      else if (kind === "remove" || kind === "rmtree")
        session.fileChanged(scope, { verb: "delete", path: file });
      else if (target)
        session.fileChanged(scope, { verb: kind === "copy" ? "copy" : "move", path: target, source: file });
      if (target) state.written.set(target, state.written.get(file) === parent ? parent : MIXED);
    }
    /** @param {any} error */
    function failed(error) {
      if (!error?.errno) return;
      const failure = { errno: Math.abs(error.errno), message: error.message, fields: { ...error }, options };
      session.remember(scope, "change", key, failure);
    }
    // Do not replay a failure whose cause a fix may have removed, by an option or by an earlier change.
    const mayDiffer = recorded.errno && (state.hasStrayed || recorded.options !== options);
    return { serve: recorded === MISSING || mayDiffer ? null : serve, done, failed };
  };
}

function install() {
  for (const [name, kind] of Object.entries(KINDS)) hookEachForm(name, changeHook(name, kind));
}

module.exports = { install };
