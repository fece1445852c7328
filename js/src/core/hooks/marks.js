"use strict";
// `tool` and `approval`, which mark steps that the hooks cannot detect. Outside a recording, they record
// nothing.

const { hideOurFrames } = require("../errors.js");
const { Call, withoutHooks, contained, current, within } = require("../session.js");
const { encode } = require("../values.js");
const callers = require("./callers.js");
const playback = require("./playback.js");
const { invoke } = require("./tools/tool_call.js");
const { MARKED, known } = require("./tools/missed_tools.js");
const { parameterNames } = require("./tools/function_source.js");

/**
 * True for the options that a framework passes after a tool's input. Their ids and times differ in every run.
 * @param {any} value
 */
function isFrameworkOptions(value) {
  const fields = ["toolCallId", "configurable", "callbacks"];
  return value instanceof AbortSignal || (Object(value) === value && fields.some((field) => field in value));
}

/**
 * Returns a call's arguments as an object, by parameter name where that is known. A single object, as a model
 * sends, is used as it is.
 * @param {string[] | null} names @param {any[]} args
 */
function nameArguments(names, args) {
  const given = args.filter((value, at) => !at || !isFrameworkOptions(value));
  if (given.length === 1 && given[0] && Object.getPrototypeOf(given[0]) === Object.prototype) return given[0];
  if (given.length > (names?.length ?? 0)) return { args: given };
  return Object.fromEntries(given.map((value, at) => [names?.[at], value]));
}

/**
 * Marks a function as a tool: every call is a step, and a replay answers it without running it.
 * @template {Function} F @param {string} name @param {F} body @returns {F}
 */
function tool(name, body) {
  if (typeof name !== "string" || !name || typeof body !== "function") {
    throw new TypeError('tool() takes a name and a function, as in tool("search", async (query) => ...).');
  }
  known.names.add(name);
  const names = parameterNames(Function.prototype.toString.call(body));
  return new Proxy(body, {
    get: (_, field) => field === MARKED || Reflect.get(body, field),
    apply(_, self, args) {
      const scope = current();
      const run = () => Reflect.apply(body, self, args);
      const invocation =
        scope &&
        contained(scope.session, "describing a tool call", () => {
          const options = args.slice(1).find(isFrameworkOptions);
          const signal = options instanceof AbortSignal ? options : options?.abortSignal;
          const callId = typeof options?.toolCallId === "string" ? options.toolCallId : null;
          return {
            name,
            body,
            run,
            given: nameArguments(names, args),
            callId,
            signal,
            isForModel: callId !== null,
          };
        });
      return scope && invocation ? invoke(scope, invocation) : run();
    },
  });
}

/**
 * Asks at the terminal. Anything but `y` or `yes` is a denial, and so is the end of the input.
 * @param {string} prompt @returns {Promise<boolean>}
 */
async function ask(prompt) {
  if (process.stdin.readableEnded) return false;
  const lines = require("node:readline").createInterface({
    input: process.stdin,
    output: process.stdout,
    prompt,
  });
  lines.prompt();
  const answer = await new Promise((resolve) => lines.once("line", resolve).once("close", () => resolve("")));
  lines.close();
  return /^y(es)?$/i.test(answer.trim());
}

/** Returns the name of the person at this terminal, or null. @param {() => string} configuredActor */
function terminalUser(configuredActor) {
  try {
    return configuredActor() || require("node:os").userInfo().username;
  } catch {
    return null;
  }
}

/**
 * Asks whether an action may go ahead, and keeps the request, decision, actor and time. It asks at the
 * terminal unless `decide` gives the answer. A replay gives the recorded decision and asks no one.
 * @param {() => string} configuredActor Returns the `actor` setting.
 * @param {string} action
 * @param {{risk?: string, scope?: unknown, actor?: string, decide?: () => unknown}} [options]
 * @returns {Promise<boolean>}
 */
async function requestApproval(configuredActor, action, { risk, scope: actionScope, actor, decide } = {}) {
  if (typeof action !== "string" || (decide !== undefined && typeof decide !== "function")) {
    throw new TypeError(
      'approval() takes an action and options, as in approval("refund", { decide: () => true }).',
    );
  }
  const scope = current();
  const call =
    (scope &&
      contained(scope.session, "starting an approval", () => begin(scope, action, risk, actionScope))) ??
    new Call();
  let value;
  try {
    const prompt = decide ? "" : promptFor(action, risk, actionScope);
    for (let frame = scope?.tool; frame; frame = frame.outer) frame.printed.push([prompt, true]);
    if (call.answer) {
      withoutHooks(() => process.stdout.write(prompt));
      value = await playback.result(call.answer);
    } else {
      const approved = Boolean(await within(null, () => (decide ? decide() : ask(prompt))));
      value = {
        approved,
        actor: actor ?? (decide ? null : withoutHooks(() => terminalUser(configuredActor))),
      };
    }
  } catch (error) {
    call.finish(null, { error: hideOurFrames(error) });
    throw error;
  }
  call.finish(value);
  return Boolean(value.approved);
}

/** @param {string} action @param {string | undefined} risk @param {unknown} scope */
function promptFor(action, risk, scope) {
  const details = Object.entries({ risk, scope })
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([label, value]) => require("node:util").format("%s: %s", label, value));
  return `Allow ${action}${details.length ? ` (${details.join(", ")})` : ""}? [y/N] `;
}

/**
 * @param {import("../session.js").Scope} scope
 * @param {string} action
 * @param {string | undefined} risk
 * @param {unknown} actionScope
 */
function begin(scope, action, risk, actionScope) {
  return scope.session.begin(scope, {
    kind: "approval",
    name: action,
    request: encode({ action, risk: risk ?? null, scope: actionScope ?? null }),
    site: callers.site(scope.session.root),
    details: { action, within_tool: Boolean(scope.tool), ...(scope.tool && { call_id: scope.tool.callId }) },
  });
}

/** Returns the public `approval` function. @param {() => string} configuredActor */
function createApproval(configuredActor) {
  /** @param {string} action @param {Parameters<typeof requestApproval>[2]} [options] */
  return function approval(action, options) {
    return requestApproval(configuredActor, action, options);
  };
}

module.exports = { createApproval, tool };
