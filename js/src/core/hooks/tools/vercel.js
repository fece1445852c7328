"use strict";
// Hooks the tools of the Vercel AI SDK. Versions 6 and 7 run every tool through `executeToolCall`, which they
// do not export, so a statement is appended to its file as that loads. No line or column moves.

const fs = require("node:fs");
const Module = require("node:module");
const { current } = require("../../session.js");
const { patch } = require("../patches.js");
const { known, missedTheAiSdk } = require("./missed_tools.js");

const KEY = "otel-agent-replay.ai";
const FILE = /\/node_modules\/ai[^/]*\/dist\/[^/]+\.[cm]?js$/;
const TARGET_FUNCTION = "\nasync function executeToolCall(";
const STATEMENT = `\nexecuteToolCall = globalThis[Symbol.for("${KEY}")]?.(executeToolCall) ?? executeToolCall;\n`;
/** A property of the functions that `tool()` returns, which record their own steps. */
const MARKED = Symbol.for("otel-agent-replay.tool");

/**
 * Appends our statement if this is the SDK's file.
 * @template {string | Buffer} T @param {unknown} name @param {T} source @returns {T | string | Buffer}
 */
function withStatement(name, source) {
  if (!FILE.test(String(name)) || !source.includes(TARGET_FUNCTION) || source.includes(STATEMENT))
    return source;
  return typeof source === "string" ? source + STATEMENT : Buffer.concat([source, Buffer.from(STATEMENT)]);
}

/** Patches the module loaders. This also runs on the thread where a loader such as tsx reads ES modules. */
function extendModules() {
  const registerHooks = Reflect.get(Module, "registerHooks");
  if (registerHooks) {
    /** @param {string} url @param {any} context @param {Function} next */
    const load = (url, context, next) => {
      const loaded = next(url, context);
      return loaded.source && FILE.test(url)
        ? { ...loaded, source: withStatement(url, Buffer.from(loaded.source)) }
        : loaded;
    };
    registerHooks({ load });
  }
  // Node's ESM loader reads files with this. `module.register` would slow every import, and change how import
  // errors print.
  patch(fs.promises, "readFile", (real, self, args) => {
    const reading = real.apply(self, args);
    const isModule = args[0] instanceof URL && args.length === 1 && FILE.test(args[0].pathname);
    return isModule
      ? reading.then((/** @type {Buffer} */ source) => withStatement(args[0], source))
      : reading;
  });
  patch(Module.prototype, "_compile", (compile, self, [source, name, ...rest]) =>
    compile.call(self, withStatement(name, source), name, ...rest),
  );
}

/**
 * Returns a proxy of the tool whose `execute` is recorded.
 * @param {import("../../session.js").Scope} scope @param {string} name @param {any} tool
 */
function recordedTool(scope, name, tool) {
  /** @param {unknown} input @param {any} options */
  function execute(input, options) {
    return require("./tool_call.js").invoke(current() ?? scope, {
      name,
      body: tool.execute,
      run: () => tool.execute(input, options),
      given: input,
      callId: options?.toolCallId ?? null,
      signal: options?.abortSignal,
      isForModel: true,
    });
  }
  return new Proxy(
    {},
    { get: (_, field) => (field === "execute" ? execute : tool[field]), has: (_, field) => field in tool },
  );
}

function install() {
  /** @param {Function} original */
  function wrap(original) {
    known.seesTheAiSdk = true;
    return (/** @type {any} */ given) => {
      const scope = current();
      const name = given?.toolCall?.toolName;
      const tool = given?.tools?.[name];
      if (!scope || typeof tool?.execute !== "function" || tool.execute[MARKED]) return original(given);
      if (missedTheAiSdk(scope)) return original(given);
      return original({ ...given, tools: { ...given.tools, [name]: recordedTool(scope, name, tool) } });
    };
  }
  Object.defineProperty(globalThis, Symbol.for(KEY), { value: wrap });
  extendModules();
}

module.exports = { MARKED, extendModules, install };
