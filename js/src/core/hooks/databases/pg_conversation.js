"use strict";
// Makes queries of what passes through one `Connection` of pg, above TLS and the sign-in.

const { processSession } = require("../../session.js");
const { storedParameter } = require("./cells.js");
const { OfflineSocket } = require("./offline_socket.js");
const { guarded, unsupported } = require("./origin.js");
const { Answer, messagesOf } = require("./pg_messages.js");
const { Query } = require("./query.js");
const { operationOf, writesData } = require("./sql_verbs.js");

/**
 * What the app gave to `client.query`.
 * @typedef {object} Submission
 * @property {() => Record<string, unknown>} [connection] Says how to reach the real server.
 * @property {import("./origin.js").Origin} origin
 * @property {boolean} isSetup
 * @property {import("../../session.js").Attributes} attributes
 * @property {string} [statement]
 * @property {any[]} [parameters]
 * @property {string[]} [columns] Those of a cursor, once they are described.
 * @property {number} [offset] The rows that a cursor has read, once it is open.
 */
/**
 * The messages up to a Sync, a Flush or a simple query, which the server then answers. It is one effect. An
 * ordinary query is one round, and a cursor has one to open, one for each read and one to close.
 * @typedef {object} Round
 * @property {Submission | null} submission
 * @property {Set<string>} sent The names of the connection's methods that were called.
 * @property {number} [limit] The most rows that it asks for.
 * @property {Query} [query]
 * @property {Answer} [answer] In a recording, what has come so far.
 * @property {boolean} [isReplayed]
 * @property {boolean} [hasTimedOut]
 */

const SYSTEM = "postgresql";
const ENDS_EXECUTION = ["portalSuspended", "commandComplete", "emptyQuery", "errorMessage"];
const ENDS_DESCRIPTION = ["rowDescription", "noData", "errorMessage"];

/** @param {Round} round */
const awaitsReady = (round) => !round.sent.has("flush");

class Conversation {
  /** The query that the driver is sending, or has sent last. @type {Submission | null} */
  submission = null;
  /** The rounds that the server has yet to answer, oldest first. @type {Round[]} */
  #awaited = [];
  /** @type {Round | null} */
  #open = null;
  #served = Promise.resolve();
  #status = "I"; // Idle, in a Transaction, or in one that had an Error.
  #connection;
  #classes;

  /** @param {any} connection @param {any} classes The exports of pg-protocol's `messages`. */
  constructor(connection, classes) {
    this.#connection = connection;
    this.#classes = classes;
  }

  /**
   * Follows one of the connection's methods that send a message. `send` is not called in a replay.
   * @param {string} method @param {any} given @param {(given: any) => void} send
   */
  send(method, given, send) {
    const { submission } = this;
    if (!submission) return send(given);
    const isOffline = this.#connection.stream instanceof OfflineSocket;
    this.#open ??= {
      submission,
      sent: new Set(),
      isReplayed: submission.origin.scope?.session.live === false,
    };
    const round = this.#open;
    if (isOffline && !round.isReplayed) {
      processSession()?.refuse(
        "send a real query over a connection that the replay had opened",
        "Have the tool take its connection from a pg.Pool, or open its own.",
      );
    }
    if (method === "bind") submission.parameters = this.#bind(given, round.isReplayed ? undefined : send);
    else if (!round.isReplayed) send(given);
    round.sent.add(method);
    if (method === "query") submission.statement = given;
    else if (method === "parse") submission.statement = given.text;
    else if (method === "bind") submission.statement ??= this.#connection.parsedStatements[given.statement];
    else if (method === "execute") round.limit = Number(given?.rows ?? 0);
    if (method !== "query" && method !== "sync" && method !== "flush") return;
    this.#open = null;
    this.#awaited.push(round);
    guarded("describing a query", () => this.#begin(round, submission));
  }

  /**
   * Returns the parameters as they are sent. The mapper may run the app's `toPostgres`, so it runs only once.
   * @param {any} config @param {(config: any) => void} [send]
   */
  #bind(config, send) {
    const map = config.valueMapper ?? ((/** @type {unknown} */ value) => value);
    const values = Array.from(config.values ?? [], (value, at) => map(value, at));
    send?.({ ...config, values, valueMapper: undefined });
    return values;
  }

  /** @param {Round} round @param {Submission} submission */
  #begin(round, submission) {
    const { origin, statement, parameters, offset, isSetup, attributes } = submission;
    const operation = operationOf(statement ?? "");
    const isCopy = operation === "COPY" && /\bstd(?:in|out)\b/i.test(statement ?? "");
    if (isCopy || operation === "LISTEN") {
      const action = isCopy ? "stream data with Postgres's COPY" : "listen for Postgres's notifications";
      unsupported(origin.scope, action);
      return;
    }
    // Nothing is run if the parameters could not be converted.
    if (typeof statement === "string" && (parameters || round.sent.has("query"))) {
      /** @type {import("./query.js").QueryRequest} */
      const request = { system: SYSTEM, statement };
      if (parameters?.length) request.parameters = parameters.map(storedParameter);
      if (offset !== undefined) request.offset = offset;
      if (round.limit) request.options = { rows: round.limit };
      const writes = offset === undefined && writesData(statement);
      round.query = new Query(origin.scope, request, {
        operation,
        writes,
        site: origin.site,
        isSetup,
        attributes,
        connection: round.isReplayed ? submission.connection?.() : undefined,
      });
      if (!awaitsReady(round)) submission.offset = (offset ?? 0) + (round.limit ?? 0);
    }
    if (round.isReplayed) this.#served = this.#served.then(() => this.#serve(round));
  }

  /** Follows an event of the connection, before the driver hears of it. @param {string} name @param {any} message */
  received(name, message) {
    if (name === "readyForQuery") this.#status = message.status;
    const [round] = this.#awaited;
    if (!round) return;
    if (name === "error" || name === "end") {
      for (const { query } of this.#awaited.splice(0))
        if (query) reportBreak(query, this.#connection, message);
      return;
    }
    if (round.isReplayed || !message?.name) return;
    const { query, submission, sent } = round;
    if (name === "rowDescription" && submission)
      submission.columns = message.fields.map((/** @type {any} */ field) => field.name);
    round.answer ??= new Answer(submission?.columns);
    if (query && !query.isOver) round.answer.add(name, message);
    const ends = sent.has("execute") ? ENDS_EXECUTION : ENDS_DESCRIPTION;
    const isLast = awaitsReady(round) ? name === "readyForQuery" : ends.includes(name);
    // The app hears of an error at once, and its run may end before the server is ready again.
    if (isLast || name === "errorMessage") query?.finish(round.answer.result(), round.answer.size);
    if (isLast) this.#awaited.shift();
    // After an error the server ignores all that comes before the next Sync.
    while (isLast && name === "errorMessage" && this.#awaited[0] && !awaitsReady(this.#awaited[0]))
      this.#awaited.shift()?.query?.finish({ native: {} });
  }

  /** Reports that the driver has stopped waiting, as it does after `query_timeout`. @param {Submission} submission */
  abandon(submission) {
    for (const round of this.#awaited) {
      if (round.submission !== submission || !round.query || round.query.isOver) continue;
      round.hasTimedOut = true;
      round.query.end("closed");
    }
  }

  /** Gives the driver the recorded answer to a round. @param {Round} round */
  async #serve(round) {
    const { query, sent } = round;
    const connection = this.#connection;
    /** @type {import("./query.js").QueryResult | null} */
    let result = { native: {} };
    try {
      if (query) result = await query.result();
    } catch (error) {
      if (!query?.isOver) return void connection.stream.destroy(error);
      if (!round.hasTimedOut) return;
    }
    if (!result) return void connection.stream.push(null);
    query?.finish(result);
    this.#awaited.shift();
    const messages = [...messagesOf(result, this.#classes)];
    const { error, status } = result.native ?? {};
    // Only an error of syntax or of a name keeps a named statement from being prepared.
    if (sent.has("parse") && !error?.code?.startsWith("42")) messages.unshift(["parseComplete", {}]);
    if (error)
      this.#status =
        this.#status === "I" || /^\s*commit/i.test(round.submission?.statement ?? "") ? "I" : "E";
    const isFatal = error?.severity === "FATAL";
    if (awaitsReady(round) && !isFatal) messages.push(["readyForQuery", { status: status ?? this.#status }]);
    // What a callback throws must be an uncaught exception, and not this promise's rejection.
    await new Promise((resolve) => {
      process.nextTick(() => {
        resolve(undefined);
        for (const [name, message] of messages) connection.emit(name, message);
        if (isFatal) connection.stream.push(null);
      });
    });
  }
}

/**
 * Reports that the connection broke before the query had its answer.
 * @param {Query} query @param {any} connection @param {unknown} [error] The socket's.
 */
function reportBreak(query, { stream }, error) {
  if (error) query.fail(error);
  else query.end(stream.readableEnded ? "cut" : "closed");
}

module.exports = { Conversation, SYSTEM, reportBreak };
