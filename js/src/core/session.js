"use strict";
// The one seam. A hook turns a call into an effect and hands it to the current session.
// The recorder lets the hook perform it and writes it down; a replay answers it.

const { AsyncLocalStorage } = require("node:async_hooks");

/** What `recall` gives where the recording read nothing. */
const MISSING = Symbol.for("otel-agent-replay.missing");
/** Positions in an outcome. Its chunks lie between them, counting from 1. */
const HEAD = 0;
const END = -1;
/** The advice for an effect that no hook can record. */
const WAY_OUT = "Move that call into a function wrapped by tool(), and record again.";

/**
 * The JSON in AGENT_REPLAY_SESSION, by which a launcher or a hooked process names its children's run.
 * @typedef {object} Handover
 * @property {string} home
 * @property {string} trace_id
 * @property {string} parent The span that a new interpreter's span goes under.
 * @property {string} root
 * @property {string} agent
 * @property {boolean} [failures_only]
 * @property {number} [launcher]
 * @property {number} [pid]
 * @property {string} [grandparent]
 * @property {string} [scratch] In a replay, the folder that holds its plan.
 * @property {string[]} [recorded]
 * @property {import("./config/handed_config.js").HandedConfig | null} [config]
 */

/** @typedef {{file: string, line: number, function: string}} Site A line of the user's code. */
/** @typedef {Record<string, any>} Attributes One that is null or undefined is left out. */

/**
 * Anything that an agent asks of the world. Nothing in it has been redacted.
 * @typedef {object} Effect
 * @property {string} kind
 * @property {string} name
 * @property {Record<string, any>} request JSON data, as in the span format. A replay must ask for the same.
 * @property {Site | null} [site]
 * @property {Record<string, any>} [details] JSON data that is kept and not matched.
 * @property {Attributes} [attributes] The session adds a model call's gen_ai.*, by `details.protocol`.
 * @property {string | null} [retryOf] The span of the first attempt.
 * @property {{headers: Record<string, string>, body: Buffer | string}} [sent] Of a model call. Never stored.
 */

/**
 * @typedef {object} Outcome
 * @property {any} value The result, or the head of a stream.
 * @property {Record<string, any> | null} [error] A tagged exception.
 * @property {any[]} chunks Buffers of a body, or tagged items of a generator.
 * @property {number[]} [times]
 * @property {string} end
 */

/**
 * A recorded outcome. A hook awaits the turn of each part before it hands that over: END alone for a
 * plain value or error, and HEAD, each chunk, then END for a stream.
 * @typedef {object} Served
 * @property {Outcome} outcome With its placeholders filled in.
 * @property {boolean} [isFinal] The tool is not to run instead, even if its code has changed.
 * @property {(position: number) => Promise<void>} turn Waits for what came first in the recording.
 * @property {(signal?: AbortSignal) => Promise<void>} stall Waits to be interrupted, as the recorded call was.
 * @property {() => void} overrun The agent reads further than it did in the recording. Ends the replay.
 * @property {(reason: string) => void} runInstead The hook runs the tool, with its inner effects served.
 */

/**
 * @typedef {object} Ending
 * @property {unknown} [error] What was thrown, as it is. values.js encodes and describes it.
 * @property {string} [end] `complete` unless given.
 * @property {Attributes} [attributes] `error.type` and `error.message` mark a failure that threw nothing.
 */

/**
 * How a run of its own began inside a longer process.
 * @typedef {{kind: string, name: string, data: Record<string, any>}} Entry
 */

/** @typedef {{name: string, outer: ToolFrame | null, callId: string | null, printed: string[]}} ToolFrame */
/** @typedef {{session: Session, parent?: Call | null, tool?: ToolFrame | null}} Scope */

/**
 * One effect in progress. Hooks report to it in the same way whether they perform it or serve its answer.
 * This base class ignores everything, should recording fail to start.
 */
class Call {
  spanId = "";
  /** @type {Served | null} What to give the agent. If null, the hook performs the effect. */
  answer = null;

  /** A stream has started. @param {any} _value */
  opened(_value) {}

  /** @param {any} _item A Buffer that is the session's to keep, or a tagged value. */
  chunk(_item) {}

  /**
   * Only the first call counts.
   * @param {any} [_value] JSON data. If null or undefined, what `opened` was given stays.
   * @param {Ending} [_ending]
   */
  finish(_value, _ending) {}

  /** Matches a part of the request that is known only late. @param {string} _name @param {Buffer} _sent */
  confirm(_name, _sent) {}

  /** The tool that is about to run has been edited since the recording. */
  hasChanged() {}

  /** Runs a tool's own code. @template T @param {Scope} scope @param {() => T} run @returns {T} */
  inside(scope, run) {
    return within(scope, run);
  }

  /** Starts a request or a process for real. @template T @param {() => T} run @returns {T} */
  perform(run) {
    return aside(run);
  }

  /** Variables that make a child process part of this effect. @returns {Record<string, string>} */
  childEnvironment() {
    return {};
  }
}

/** What the hooks remember during one run. */
class RunState {
  /** @type {Set<() => void>} `end` calls each first. */
  unfinished = new Set();
  /** @type {{request: object, first: string}[]} Those that may be retried, each with its first span. */
  failedRequests = [];
  /** @type {Set<string>} Those already remembered. */
  variables = new Set();
  /** @type {Map<string, string>} A stored file's digest, and its reference. */
  contents = new Map();
  /** @type {Map<string, unknown>} Each path that the run has written to, and who alone did. */
  written = new Map();
  /** A replay has written or changed a file where the recording did not. */
  hasStrayed = false;
  /** An effect or a captured call has begun. */
  hasStepped = false;
  /** Reads of the clock and of random numbers by the user's code. */
  reads = 0;
  /** The end of what it has written to stdout. */
  printed = "";
}

/** No method of a live session throws. This base class records nothing. */
class Session {
  /** Whether effects reach the real world. */
  live = true;
  traceId = "";
  /** The folder that the run's paths are relative to. */
  root = "";
  state = new RunState();
  ended = false;

  /** @param {Scope} _scope @param {Effect} _effect @returns {Call} */
  begin(_scope, _effect) {
    return new Call();
  }

  /**
   * Keeps something that the agent read from its surroundings. In a replay, what `recall` gave comes here too.
   * @param {Scope} _scope @param {string} _kind @param {string} _key @param {any} _value
   */
  remember(_scope, _kind, _key, _value) {}

  /** Says something about the run, once. @param {Attributes} _attributes */
  note(_attributes) {}

  /** @param {string} _sentence @param {{blocksReplay?: boolean}} [_options] */
  gap(_sentence, _options) {}

  /** Our own code failed. @param {string} _doing @param {unknown} _error */
  fault(_doing, _error) {}

  /** @param {string} _name @param {string} _value */
  learnHeader(_name, _value) {}

  /**
   * Starts a run of its own, for one job.
   * @param {Entry} _entry @param {Attributes} _labels @param {{failuresOnly?: boolean}} [_options]
   * @returns {Session}
   */
  enter(_entry, _labels, _options) {
    return new Session();
  }

  /**
   * Ends the run, synchronously. For the process's own session, the hooks call it as the process exits.
   * @param {unknown} [_error] What was thrown and not caught.
   * @param {{exitCode?: number}} [_result]
   */
  end(_error, _result) {}

  // A live session has no answers, so what follows does nothing there.

  /**
   * What the recording read here, or MISSING.
   * @param {Scope} _scope @param {string} _kind @param {string} _key @returns {any}
   */
  recall(_scope, _kind, _key) {
    return MISSING;
  }

  /** How long a timer should really last. @param {number} seconds @param {{byUser: boolean}} _options */
  pause(seconds, _options) {
    return seconds;
  }

  /** Stops a side effect that the recording does not hold. @param {string} _action @param {string} [_advice] */
  refuse(_action, _advice) {}

  /** The same for moving or deleting a file, unless the replay itself made it. @param {string} _file @param {string} _action */
  refuseToLose(_file, _action) {}

  /**
   * Whether a tool's function, or what it uses, has been edited since the recording.
   * @param {{name: string, source: string, site: Site | null}} _tool `source` is the function's text today.
   */
  hasChanged(_tool) {
    return false;
  }
}

/**
 * The npm package and the preloaded hooks may be two copies, of two releases, so this is only ever added to.
 * @typedef {object} Shared
 * @property {AsyncLocalStorage<Scope | null>} scopes
 * @property {Scope | null} process
 * @property {Session | null} session
 * @property {number} aside
 * @property {boolean} [hooked]
 * @property {Set<string>} [installed] The hooks that are in place.
 */
/** @type {Shared} */
const shared = (() => {
  const key = Symbol.for("otel-agent-replay.shared");
  if (!(key in globalThis)) {
    const value = { scopes: new AsyncLocalStorage(), process: null, session: null, aside: 0 };
    Object.defineProperty(globalThis, key, { value });
  }
  return Reflect.get(globalThis, key);
})();

/** Where an effect belongs, or null if the hooks should stand aside. @returns {Scope | null} */
function current() {
  if (shared.aside) return null;
  let scope = shared.scopes.getStore();
  if (scope === undefined || scope?.session.ended) scope = shared.process;
  return scope && !scope.session.ended ? scope : null;
}

function processSession() {
  return shared.session;
}

/**
 * Unless it applies `everywhere`, only the runs that are entered from it see any effect.
 * @param {Session} session
 */
function setProcessSession(session, { everywhere = true } = {}) {
  shared.process = everywhere ? { session } : null;
  shared.session = session;
}

/**
 * Runs a function, and all that it starts, in a scope. `within(null, ...)` hides that from the hooks.
 * @template T @param {Scope | null} scope @param {() => T} run @returns {T}
 */
function within(scope, run) {
  return shared.scopes.run(scope, run);
}

/**
 * Hides a function from the hooks until it returns, but not the callbacks that it leaves behind.
 * @template T @param {() => T} run @returns {T}
 */
function aside(run) {
  shared.aside += 1;
  try {
    return run();
  } finally {
    shared.aside -= 1;
  }
}

/**
 * Guards our own code, never the agent's call: a fault becomes a gap, and the agent goes on.
 * @template T @param {Session} session @param {string} doing @param {() => T} run @returns {T | undefined}
 */
function contained(session, doing, run) {
  try {
    return aside(run);
  } catch (error) {
    aside(() => session.fault(doing, error));
    return undefined;
  }
}

module.exports = {
  Call,
  END,
  HEAD,
  MISSING,
  Session,
  WAY_OUT,
  aside,
  contained,
  current,
  processSession,
  setProcessSession,
  shared,
  within,
};
