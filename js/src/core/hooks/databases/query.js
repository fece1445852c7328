"use strict";
// Makes one effect of a database query, in the form of Python's hooks/databases/queries.py.

const { MIB, QUERY_ANSWER_BYTES } = require("../../config/limits.js");
const { TYPED } = require("../../redact/findings.js");
const { stringsOf } = require("../../redact/index.js");
const { Call, contained, processSession } = require("../../session.js");
const playback = require("../playback.js");
const { QuerySecrets } = require("./query_secrets.js");
const { unmarked } = require("./secret_marks.js");

/** @typedef {import("../../session.js").Scope} Scope */
/**
 * Python's model/requests.py describes the members of these two.
 * @typedef {{system: string, statement: string, parameters?: any[], literals?: any[], offset?: number,
 *   options?: Record<string, any>, database?: number}} QueryRequest
 * @typedef {{columns?: string[], rows?: any[][], count?: number, reply?: any,
 *   error?: {type: string, message: string}, native?: Record<string, any>}} QueryResult
 */
/**
 * @typedef {object} Description
 * @property {string} operation
 * @property {boolean} writes
 * @property {import("../../session.js").Site | null} [site]
 * @property {import("../../session.js").Attributes} [attributes] Such as `server.address`.
 * @property {boolean} [isSetup] It only prepares a connection. Whichever run opens a pooled connection sends
 *   it, so it is kept once, with the process, and a replay answers it any number of times.
 * @property {Record<string, unknown>} [connection] In a replay, how to reach the real server, by libpq's names.
 * @property {QueryRequest[]} [queued] For Redis's EXEC, the commands that it runs.
 */

/** The statement of the query that stands for a failure to connect. Success is no effect. */
const CONNECT = "CONNECT";
const MAX_QUERY_TEXT = 1000;
const MAX_SETUP = 1000;

/** The set-up that the process's recording holds. @type {Set<string>} */
const recordedSetup = new Set();
/** Set-up from before the first `capture()`, when there was no recording yet. @type {Map<string, () => void>} */
const earlySetup = new Map();

/** One query in progress. A hook sends it to the server only if its scope is live. */
class Query {
  #call = new Call();
  /** @type {import("../../session.js").Session | undefined} */
  #session;
  /** @type {QuerySecrets | undefined} */
  #secrets;
  /** @type {((result: QueryResult) => void) | undefined} */
  #onSuccess;
  /** @type {AbortController | undefined} */
  #waiting;
  #cutShort = () => this.end("unfinished");
  isOver = false;

  /** @param {Scope | null} given @param {QueryRequest} request @param {Description} description */
  constructor(given, request, description) {
    const host = processSession();
    // A tool that runs for real in a replay has connections of its own.
    const isSetup = Boolean(description.isSetup) && !(given?.session.live && !host?.live);
    const scope = isSetup ? host && { session: host } : given;
    if (host && earlySetup.size) recordEarlySetup();
    if (isSetup && host?.live !== false) {
      const key = JSON.stringify(request);
      if (recordedSetup.has(key) || recordedSetup.size + earlySetup.size >= MAX_SETUP) return;
      this.#onSuccess = (result) => {
        if (host) recordedSetup.add(key);
        else earlySetup.set(key, () => new Query(null, request, description).finish(result));
      };
    }
    if (scope) this.#begin(scope, request, { ...description, isSetup });
  }

  /** @param {Scope} scope @param {QueryRequest} original @param {Description} description */
  #begin(scope, original, { operation, writes, site, attributes, isSetup, queued, connection }) {
    const { session } = scope;
    this.#session = session;
    contained(session, "describing a query", () => {
      this.#secrets = new QuerySecrets(original, queued);
      const { request } = this.#secrets;
      this.#call = session.begin(scope, {
        kind: "query",
        name: operation,
        request,
        site,
        details: isSetup ? { writes, setup: true } : { writes },
        background: isSetup,
        source: connection && { request: original, connection },
        attributes: {
          "db.system.name": request.system,
          "db.operation.name": operation,
          "db.query.text": shortened(request.statement),
          ...attributes,
        },
      });
      session.state.unfinished.add(this.#cutShort);
    });
    if (!session.live && !this.#call.answer) session.refuse(`send ${operation} to a real database`);
  }

  /** In a replay, how the recorded query ended. */
  get recorded() {
    return /** @type {import("../../session.js").Served} */ (this.#call.answer).outcome;
  }

  /**
   * In a replay, waits for the query's turn. Returns its result, which is null if the connection was cut, or
   * throws the recorded error. One that was abandoned in the recording waits to be ended, and then throws.
   * @returns {Promise<QueryResult | null>}
   */
  async result() {
    this.#waiting = new AbortController();
    if (this.isOver) this.#waiting.abort();
    const answer = /** @type {import("../../session.js").Served} */ (this.#call.answer);
    return unmarked(await playback.result(answer, this.#waiting.signal));
  }

  /**
   * Reports the server's answer, which may be an error. A replay reports the one that it served.
   * @param {QueryResult} result
   * @param {number} size Its bytes. Past `QUERY_ANSWER_BYTES` it is not kept, so a hook may stop gathering there.
   */
  finish(result, size = 0) {
    if (this.isOver) return;
    const [session, secrets, { rows, error }] = [this.#session, this.#secrets, result];
    if (size > QUERY_ANSWER_BYTES) {
      session?.gap(
        `A query's result was larger than ${QUERY_ANSWER_BYTES / MIB} MiB, and was not recorded. ` +
          "A replay stops there. Fetch less at a time, or move the query into a function wrapped by tool().",
      );
    } else if (!error) this.#onSuccess?.(result);
    if (session && secrets && size <= QUERY_ANSWER_BYTES) {
      contained(session, "redacting a query", () => {
        const quoted = error ? secrets.quotedIn(stringsOf([error, result.native]).strings.join("\n")) : [];
        for (const secret of quoted) session.learnHeader(TYPED, secret);
        const attributes = {
          ...(rows && { "db.response.returned_rows": rows.length }),
          ...(error && { "error.type": error.type, "error.message": error.message }),
        };
        this.#call.finish(secrets.marked(result), { attributes });
      });
    }
    this.end("lost"); // This is ignored if the result was kept.
  }

  /** Reports that an error came in place of the server's answer. @param {unknown} error */
  fail(error) {
    this.#call.finish(null, { error });
    this.end("complete");
  }

  /** Reports that no answer came: `closed` if the agent stopped waiting, `cut` if the server hung up. @param {string} end */
  end(end) {
    this.isOver = true;
    this.#call.finish(null, { end });
    this.#session?.state.unfinished.delete(this.#cutShort);
    this.#waiting?.abort();
  }
}

function recordEarlySetup() {
  const waiting = [...earlySetup.values()];
  earlySetup.clear();
  for (const record of waiting) record();
}

/** Returns the start of a long statement. No value is cut in two. @param {string} statement */
function shortened(statement) {
  if (statement.length <= MAX_QUERY_TEXT) return statement;
  const [start] = statement.slice(0, MAX_QUERY_TEXT).split(/'|\$\w*\$/);
  return `${start.slice(0, Math.max(0, start.lastIndexOf(" ")))} …`;
}

/**
 * Begins the query for a failure to connect. In a replay, returns null unless that is what comes next.
 * @param {Scope} scope @param {string} system
 * @param {import("../../session.js").Attributes} attributes Those of the connection's queries.
 */
function failedConnection(scope, system, attributes) {
  const address = `${attributes["server.address"]}:${attributes["server.port"]}`;
  const request = { system, statement: CONNECT, parameters: [address] };
  if (!scope.session.live && !scope.session.isNextQuery(scope, request)) return null;
  return new Query(scope, request, { operation: CONNECT, writes: false, attributes });
}

module.exports = { Query, failedConnection };
