"use strict";
// The interface between the hooks and a recording or replay. A hook turns an intercepted call into an effect
// and passes it to the current session. A recorder lets the hook perform the effect and writes it to a span.
// A replay returns the recorded outcome instead.

const { AsyncLocalStorage } = require("node:async_hooks");
const { OutputLog } = require("./hooks/output_log.js");

/** What `recall` returns for a read that is not in the recording. */
const MISSING = Symbol.for("otel-agent-replay.missing");
/** HEAD and END are the first and last positions of an outcome. Its chunks come between, counting from 1. */
const HEAD = 0;
const END = -1;
/** The advice given for a call that no hook can record. */
const WRAP_IN_TOOL = "Move that call into a function wrapped by tool(), and record again.";

/**
 * The JSON in AGENT_REPLAY_SESSION, which tells a child process about its run. Python's wire/handover.py
 * describes each field.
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
/** @typedef {Record<string, any>} Attributes Null and undefined values are left out. */

/**
 * One interaction of the agent with the outside world, such as a request or a tool call. It is not yet
 * redacted.
 * @typedef {object} Effect
 * @property {string} kind
 * @property {string} name
 * @property {Record<string, any>} request JSON data, as in the span format. A replay compares it with the
 *   recording.
 * @property {Site | null} [site]
 * @property {Record<string, any>} [details] JSON data that is stored but not compared.
 * @property {Attributes} [attributes] For a model call, the session adds gen_ai.* from `details.protocol`.
 * @property {Record<string, unknown>} [source] Python's `QuerySource`. It is never stored.
 * @property {boolean} [background] It is no step, and a replay may leave it out.
 * @property {string | null} [retryOf] For a retry, the span id of the first attempt.
 * @property {{headers: Record<string, string>, body: Buffer | string}} [sent] A model call's raw request.
 *   It is never stored.
 */

/**
 * How an effect ended, and what it returned.
 * @typedef {object} Outcome
 * @property {any} value The result, or the head of a stream.
 * @property {Record<string, any> | null} [error] A tagged exception.
 * @property {any[]} chunks Buffers of a body, or tagged items of a generator.
 * @property {number[]} [times]
 * @property {string} end
 */

/**
 * A recorded outcome that a replay gives to a hook. The hook awaits each part's turn before it passes that
 * part to the agent: only END for a plain value or error, and HEAD, each chunk, then END for a stream.
 * @typedef {object} Served
 * @property {Outcome} outcome Its redaction placeholders are already filled in.
 * @property {boolean} [isFinal] Use this outcome even if the tool's code has changed.
 * @property {(position: number) => Promise<void>} turn Waits until everything recorded earlier is
 *   delivered.
 * @property {(signal?: AbortSignal) => Promise<void>} stall Waits to be aborted, like the recorded call.
 * @property {() => void} overrun Ends the replay, because the agent read further than in the recording.
 * @property {(reason: string) => void} runInstead Says that the hook will run the tool, whose inner
 *   effects are still replayed.
 */

/**
 * What a hook reports when an effect ends.
 * @typedef {object} Ending
 * @property {unknown} [error] The thrown value itself. values.js encodes and describes it.
 * @property {string} [end] `complete` unless given.
 * @property {Attributes} [attributes] `error.type` and `error.message` mark a failure that threw nothing.
 */

/**
 * The captured call that starts a run inside a longer-lived process.
 * @typedef {{kind: string, name: string, data: Record<string, any>}} Entry
 */

/**
 * A tool call in progress.
 * @typedef {object} ToolFrame
 * @property {string} name
 * @property {ToolFrame | null} outer
 * @property {string | null} callId
 * @property {[string, boolean][]} printed
 * @property {number} printedSize Of all that it printed, also of what was too much to keep.
 * @property {() => void} [runAgain] Has a replay run this call, in place of answering it.
 * @property {boolean} [hasCalledModel]
 */
/** @typedef {{session: Session, parent?: Call | null, tool?: ToolFrame | null}} Scope */

/**
 * One effect in progress. A hook reports to it in the same way whether it performs or replays the effect.
 * This base class ignores everything, and is used when recording the effect could not start.
 */
class Call {
  spanId = "";
  /** The recorded outcome to give the agent. If null, the hook performs the effect. @type {Served | null} */
  answer = null;

  /** Reports the head of a stream, such as a response's status and headers. @param {any} _value */
  opened(_value) {}

  /**
   * Reports one item of a stream: a tagged value, or a Buffer that the caller no longer uses.
   * @param {any} _item
   */
  chunk(_item) {}

  /**
   * Reports the end of the effect. Calls after the first are ignored.
   * @param {any} [_value] JSON data. If null or undefined, the value given to `opened` is kept.
   * @param {Ending} [_ending]
   */
  finish(_value, _ending) {}

  /**
   * In a replay, compares a part of the request that is known only later, such as a child's stdin.
   * @param {string} _name @param {Buffer} _sent
   */
  confirm(_name, _sent) {}

  /** Reports that the tool about to run has been edited since the recording. */
  hasChanged() {}

  /** Runs a tool's own code. @template T @param {Scope} scope @param {() => T} run @returns {T} */
  inside(scope, run) {
    return within(scope, run);
  }

  /** Starts a request or a process for real. @template T @param {() => T} run @returns {T} */
  perform(run) {
    return withoutHooks(run);
  }

  /**
   * Returns the environment variables that put a child's spans under this effect.
   * @returns {Record<string, string>}
   */
  childEnvironment() {
    return {};
  }
}

/** The state that the hooks keep during one run. */
class RunState {
  /** Callbacks that end the effects still in progress. `end` calls them first. @type {Set<() => void>} */
  unfinished = new Set();
  /**
   * Requests that may be retried, each with the span id of its first attempt.
   * @type {{request: object, first: string}[]}
   */
  failedRequests = [];
  /** The names of the environment variables that are already recorded. @type {Set<string>} */
  variables = new Set();
  /**
   * Maps the digest of each recorded file's content to the reference it is stored under.
   * @type {Map<string, string>}
   */
  contents = new Map();
  /**
   * Maps each path that the run has written to its only writer: a tool's call, null for the agent itself, or
   * another value if the writer is not known.
   * @type {Map<string, unknown>}
   */
  written = new Map();
  /** True once a replay has written or changed a file that the recording did not. */
  hasStrayed = false;
  /** True once an effect or a captured call has started. */
  hasStepped = false;
  /** How often the user's code has read the clock or a random number. */
  reads = 0;
  /** How often each function of a library has, with the total under "". @type {Map<string, number>} */
  libraryReads = new Map();
  /** True once a tool has made a call that is not recorded, at which a replay that ran it would stop. */
  hasUnrecordedCalls = false;
  /** The tools that a model has asked for, each with whether a gap names it. @type {Map<string, boolean>} */
  requestedTools = new Map();
  /** The end of the run's stdout. */
  printed = "";
  /** What a replay has to print again. */
  output = new OutputLog();
}

/** Receives the effects of one run. A live session's methods never throw. This base class records nothing. */
class Session {
  /** True if effects reach the real world, and false in a replay. */
  live = true;
  traceId = "";
  /** The folder that the run's paths are relative to. */
  root = "";
  state = new RunState();
  /** False if the run is discarded unless it fails, so that its result is not worth encoding. */
  keepsSuccess = true;
  ended = false;

  /** Returns what is hidden from a digest of the output. @returns {import("./hooks/output_log.js").Masks} */
  masks() {
    return { redact: String, folders: [this.root] };
  }

  /** Starts an effect. @param {Scope} _scope @param {Effect} _effect @returns {Call} */
  begin(_scope, _effect) {
    return new Call();
  }

  /**
   * Records a value that the agent read, such as the time or a variable. A replay also passes the values that
   * `recall` returned.
   * @param {Scope} _scope @param {string} _kind @param {string} _key @param {any} _value
   */
  remember(_scope, _kind, _key, _value) {}

  /** Adds a note to the run. A repeated note is ignored. @param {Attributes} _attributes */
  note(_attributes) {}

  /**
   * Notes that something is missing from the recording.
   * @param {string} _sentence @param {{blocksReplay?: boolean}} [_options]
   */
  gap(_sentence, _options) {}

  /**
   * Notes a change to a file, whose content is read back later.
   * @param {Scope} _scope @param {import("./record/written_files.js").FileEvent} _event
   */
  fileChanged(_scope, _event) {}

  /** Reports a bug in our own code. @param {string} _activity @param {unknown} _error */
  fault(_activity, _error) {}

  /**
   * Passes a header or variable to the redactor, so that a secret in it is removed everywhere.
   * @param {string} _name @param {string} _value
   */
  learnHeader(_name, _value) {}

  /**
   * Starts a separate run for one call of a captured function.
   * @param {Entry} _entry @param {Attributes} _labels @param {{failuresOnly?: boolean}} [_options]
   * @returns {Session}
   */
  enter(_entry, _labels, _options) {
    return new Session();
  }

  /**
   * Ends the run, synchronously. For the process's own session, the hooks call it as the process exits.
   * @param {unknown} [_error] What was thrown and not caught.
   * @param {{exitCode?: number, returned?: unknown}} [_result] `returned` is a tagged value.
   */
  end(_error, _result) {}

  // The remaining methods are for replays, and do nothing in a live session.

  /**
   * Returns the value that the recording read here, or MISSING.
   * @param {Scope} _scope @param {string} _kind @param {string} _key @returns {any}
   */
  recall(_scope, _kind, _key) {
    return MISSING;
  }

  /**
   * Returns how many seconds a timer should really wait.
   * @param {number} seconds @param {{byUser: boolean}} _options
   */
  pause(seconds, _options) {
    return seconds;
  }

  /**
   * Stops a side effect that the recording does not hold.
   * @param {string} _action
   * @param {string} [_advice]
   * @param {boolean} [_canWait] Outside the captured call that is being replayed, return instead.
   */
  refuse(_action, _advice, _canWait) {}

  /**
   * True if this is the next query that the recording has an answer to from its server.
   * @param {Scope} _scope @param {Record<string, any>} _request
   */
  isNextQuery(_scope, _request) {
    return false;
  }

  /**
   * Stops the move or deletion of a file, unless the replay itself created it.
   * @param {string} _file @param {string} _action
   */
  refuseToLose(_file, _action) {}

  /**
   * True if the tool may have changed, because a source file has been edited since the recording.
   * @param {{name: string}} _tool
   */
  hasChanged(_tool) {
    return false;
  }
}

/**
 * State on `globalThis`. The npm package and the preloaded hooks may be two copies from different releases,
 * so fields may be added here, but never renamed or removed.
 * @typedef {object} Shared
 * @property {AsyncLocalStorage<Scope | null>} scopes
 * @property {Scope | null} process The scope of effects outside any captured call, if those are recorded.
 * @property {Session | null} session
 * @property {number} aside The depth of nested `withoutHooks` calls.
 * @property {boolean} [hooked]
 * @property {Set<string>} [installed] The hooks that are in place.
 * @property {Set<string>} [drivers] The packages of the database drivers that are hooked.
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

/**
 * Returns the scope that an effect belongs to, or null if it should not be intercepted.
 * @returns {Scope | null}
 */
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
 * Sets the process's session. If `everywhere` is false, only effects inside captured calls are intercepted.
 * @param {Session} session
 */
function setProcessSession(session, { everywhere = true } = {}) {
  shared.process = everywhere ? { session } : null;
  shared.session = session;
}

/**
 * Runs a function, and all the asynchronous work that it starts, in a scope. A null scope turns the hooks
 * off.
 * @template T @param {Scope | null} scope @param {() => T} run @returns {T}
 */
function within(scope, run) {
  return shared.scopes.run(scope, run);
}

/**
 * Turns the hooks off until a function returns. Callbacks that it schedules are intercepted as usual.
 * @template T @param {() => T} run @returns {T}
 */
function withoutHooks(run) {
  shared.aside += 1;
  try {
    return run();
  } finally {
    shared.aside -= 1;
  }
}

/**
 * Runs our own code with the hooks off. If it throws, the run gets a gap and the agent continues. Never wrap
 * the agent's own call in this.
 * @template T @param {Session} session @param {string} activity Completes "failed while ...".
 * @param {() => T} run @returns {T | undefined}
 */
function contained(session, activity, run) {
  try {
    return withoutHooks(run);
  } catch (error) {
    withoutHooks(() => session.fault(activity, error));
    return undefined;
  }
}

module.exports = {
  Call,
  END,
  HEAD,
  MISSING,
  Session,
  WRAP_IN_TOOL,
  withoutHooks,
  contained,
  current,
  processSession,
  setProcessSession,
  shared,
  within,
};
