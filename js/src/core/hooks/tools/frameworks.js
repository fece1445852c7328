"use strict";
// Reaches into agent frameworks as they load. The functions that run their tools and queries are private
// or are frozen ES exports, so a statement that wraps each is appended to its file. No line or column moves.

const fs = require("node:fs");
const Module = require("node:module");
const { contained, processSession } = require("../../session.js");
const { patch } = require("../patches.js");

const KEY = "otel-agent-replay.frameworks";
/**
 * For each framework, its files and the top-level functions and classes that its hook wraps. The hook exports a
 * function under each of those names, which is given the original and returns the replacement.
 * @type {Record<string, {files: RegExp, names: string[], hook: () => Record<string, any>}>}
 */
const FRAMEWORKS = {
  "the AI SDK": {
    files: /\/node_modules\/ai[^/]*\/dist\/[^/]+\.[cm]?js$/,
    names: ["executeToolCall", "parseToolCall"],
    hook: () => require("./vercel.js"),
  },
  "OpenAI Agents": {
    files:
      /\/node_modules\/@openai\/agents-core\/dist\/(tool|runner\/toolExecution|runImplementation)\.m?js$/,
    names: ["tool", "shellTool", "applyPatchTool", "executeHandoffCalls", "_runComputerActionAndScreenshot"],
    hook: () => require("./openai_agents.js"),
  },
  LangChain: {
    files: /\/node_modules\/@langchain\/core\/dist\/(tools\/index|callbacks\/manager)\.c?js$/,
    names: ["tool", "StructuredTool", "CallbackManager"],
    hook: () => require("./langchain.js"),
  },
  Mastra: {
    files: /\/node_modules\/@mastra\/core\/dist\/[^/]+\.c?js$/,
    names: ["createTool", "CoreToolBuilder"],
    hook: () => require("./mastra.js"),
  },
  libSQL: {
    files: /\/node_modules\/@libsql\/client\/lib-(esm|cjs)\/sqlite3\.js$/,
    names: ["_createClient", "executeStmt", "executeMultiple"],
    hook: () => require("../databases/libsql.js"),
  },
};
const HOOK = `globalThis[Symbol.for("${KEY}")]`;

/** @param {unknown} file A path or a URL. */
function frameworkOf(file) {
  return Object.keys(FRAMEWORKS).find((name) => FRAMEWORKS[name].files.test(String(file)));
}

/**
 * Appends our statements if this is a framework's file.
 * @template {string | Buffer} T @param {unknown} file @param {T} source @returns {T | string | Buffer}
 */
function withStatements(file, source) {
  const framework = frameworkOf(file);
  const text = framework ? source.toString() : "";
  if (!framework || text.includes(HOOK)) return source;
  const statements = FRAMEWORKS[framework].names.flatMap((name) => {
    const declaration = `\\n(export )?((async )?function ${name}\\(|class ${name} |var ${name} = class )`;
    if (!new RegExp(declaration).test(text)) return [];
    // A CommonJS file has copied the original into its exports by now.
    const exported = `\nexports.${name} = ${name};`;
    const wrapped = `\n${name} = ${HOOK}?.("${framework}", "${name}", ${name}) ?? ${name};`;
    return [wrapped + (text.includes(exported) ? exported : "")];
  });
  if (!statements.length) return source;
  const extended = `${text}${statements.join("")}\n`;
  return typeof source === "string" ? extended : Buffer.from(extended);
}

/** Patches the module loaders. This also runs on the thread where a loader such as tsx reads ES modules. */
function extendModules() {
  const registerHooks = Reflect.get(Module, "registerHooks");
  if (registerHooks) {
    /** @param {string} url @param {any} context @param {Function} next */
    const load = (url, context, next) => {
      const loaded = next(url, context);
      return loaded.source && frameworkOf(url)
        ? { ...loaded, source: withStatements(url, Buffer.from(loaded.source)) }
        : loaded;
    };
    registerHooks({ load });
  }
  // Node's ESM loader reads files with this. `module.register` would slow every import, and change how import
  // errors print.
  patch(fs.promises, "readFile", (real, self, args) => {
    const reading = real.apply(self, args);
    const isModule = args[0] instanceof URL && args.length === 1 && frameworkOf(args[0].pathname);
    return isModule
      ? reading.then((/** @type {Buffer} */ source) => withStatements(args[0].pathname, source))
      : reading;
  });
  patch(Module.prototype, "_compile", (compile, self, [source, name, ...rest]) =>
    compile.call(self, withStatements(name, source), name, ...rest),
  );
}

function install() {
  /** @param {string} framework @param {string} name @param {Function} original */
  function wrap(framework, name, original) {
    const session = processSession();
    return (
      session &&
      contained(session, `hooking ${framework}`, () => FRAMEWORKS[framework].hook()[name](original))
    );
  }
  Object.defineProperty(globalThis, Symbol.for(KEY), { value: wrap });
  extendModules();
}

module.exports = { extendModules, install };
