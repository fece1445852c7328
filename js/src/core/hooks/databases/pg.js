"use strict";
// Hooks the Client and Pool of pg. A replay runs the real driver, on a socket that leads nowhere.

const { setImmediate } = require("node:timers");
const { current } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");
const { OfflineSocket } = require("./offline_socket.js");
const { Origin, guarded } = require("./origin.js");
const { Conversation, SYSTEM, reportBreak } = require("./pg_conversation.js");
const { Answer, messagesOf } = require("./pg_messages.js");
const { failedConnection } = require("./query.js");

/** @typedef {import("./pg_conversation.js").Submission} Submission */

const SENDING_METHODS = ["query", "parse", "bind", "describe", "execute", "close", "flush", "sync"];
/** What Knex, Sequelize and TypeORM send on a new connection, or on their first. */
const LIBRARY_SETUP =
  /^\s*(?:select version\(\)|show server_version|set (?:search_path|client_min_messages|standard_conforming_strings|time zone)\b|with ranges as \(\s*select pg_range)/i;

/** @type {WeakMap<object, Conversation>} */
const conversations = new WeakMap();
/** The clients for which the app's handler of a new connection is running. @type {WeakSet<object>} */
const beingSetUp = new WeakSet();
/** The origin of each request that waits for a pool's client. @type {WeakMap<object, Origin>} */
const waitingOrigins = new WeakMap();
/** The stack of the `pool.query` that has just been given its client. @type {NodeJS.CallSite[] | null} */
let poolFrames = null;

/** @param {NodeJS.Module} loaded pg's `lib/client.js`. */
function hookClient(loaded) {
  const Client = loaded.exports;
  const classes = loaded.require("pg-protocol/dist/messages");
  const { prototype } = loaded.require("./connection");
  for (const method of SENDING_METHODS) {
    patch(prototype, method, (send, self, args) => {
      const conversation = conversations.get(self);
      if (!conversation) return send.apply(self, args);
      return conversation.send(method, args[0], (given) => send.call(self, given));
    });
  }
  patch(prototype, "emit", (emit, self, args) => {
    guarded("reading a query's result", () => conversations.get(self)?.received(args[0], args[1]));
    return emit.apply(self, args);
  });

  /** The call of `client.query` that is running. @type {Submission | null} */
  let submitting = null;
  patch(Client.prototype, "query", (query, client, args) => {
    if (!conversations.has(client.connection))
      conversations.set(client.connection, new Conversation(client.connection, classes));
    guarded("describing a query", () => {
      submitting = describe(client, args[0]);
    });
    try {
      return query.apply(client, args);
    } finally {
      submitting = null;
    }
  });
  // `client.query` puts its query object last in the queue, and then calls this.
  patch(Client.prototype, "_pulseQueryQueue", (pulse, client, args) => {
    const submission = submitting;
    submitting = null;
    if (submission) guarded("describing a query", () => follow(client, submission));
    return pulse.apply(client, args);
  });
  patch(Client.prototype, "_connect", (connect, client, [callback]) => {
    const scope = current();
    if (!scope || client._connecting || client._connected) return connect.call(client, callback);
    const origin = new Origin();
    if (scope.session.live) watchConnecting(client, origin);
    else connectOffline(client, scope, classes);
    return connect.call(client, origin.bind(callback));
  });
}

/** @param {any} client @param {any} config @returns {Submission} */
function describe(client, config) {
  const statement = typeof config === "string" ? config : config?.text;
  const frames = poolFrames ?? Origin.frames();
  const isSetup =
    beingSetUp.has(client) ||
    frames.some((frame) => frame.getFunctionName() === "afterCreate") || // Knex's option.
    (LIBRARY_SETUP.test(statement) && !frames.some((frame) => callers.isUser(frame) && !frame.isAsync()));
  const connection = () => connectionOf(client);
  return { origin: new Origin(frames), statement, isSetup, attributes: attributesOf(client), connection };
}

/** Returns a client's parameters under libpq's names. @param {any} client */
function connectionOf({ host, port, user, database, password, ssl, connectionParameters }) {
  const secure = ssl?.rejectUnauthorized === false ? "require" : "verify-full";
  const given = { host, port, user, dbname: database, options: connectionParameters?.options };
  return {
    ...given,
    password: typeof password === "string" ? password : null,
    sslmode: ssl ? secure : "disable",
  };
}

/** Ties the query that was just queued to its submission. @param {any} client @param {Submission} submission */
function follow(client, submission) {
  const query = (client._queryQueue ?? client.queryQueue).at(-1);
  const conversation = /** @type {Conversation} */ (conversations.get(client.connection));
  if (typeof query.callback === "function") query.callback = submission.origin.bind(query.callback);
  patch(query, "submit", (submit, self, args) => {
    conversation.submission = submission;
    return submit.apply(self, args);
  });
  if (typeof query.handleError !== "function") return;
  patch(query, "handleError", (handle, self, args) => {
    if (!client.connection.stream.destroyed) conversation.abandon(submission);
    return handle.apply(self, args);
  });
}

/** @param {any} client */
const attributesOf = ({ database, host, port }) => ({
  "db.namespace": database,
  "server.address": host,
  "server.port": port,
});

/** Records the failure, if the client does not get connected. @param {any} client @param {Origin} origin */
function watchConnecting(client, origin) {
  const { connection } = client;
  /** @param {(query: import("./query.js").Query) => void} [report] */
  const settle = (report) => {
    for (const [name, listener] of Object.entries(listeners)) connection.removeListener(name, listener);
    guarded("recording a failed connection", () => {
      const { scope } = origin;
      const query = report && scope && failedConnection(scope, SYSTEM, attributesOf(client));
      if (query) report?.(query);
    });
  };
  /** @type {Record<string, (message: any) => void>} */
  const listeners = {
    readyForQuery: () => settle(),
    error: (error) => settle((query) => reportBreak(query, connection, error)),
    end: () => settle((query) => reportBreak(query, connection)),
    errorMessage: (message) =>
      settle((query) => {
        const answer = new Answer();
        answer.add("errorMessage", message);
        query.finish(answer.result());
      }),
  };
  for (const [name, listener] of Object.entries(listeners)) connection.on(name, listener);
}

/**
 * Connects a client to nothing, or fails as the recording did.
 * @param {any} client @param {import("../../session.js").Scope} scope @param {any} classes
 */
function connectOffline(client, scope, classes) {
  const { connection } = client;
  const socket = new OfflineSocket();
  connection.stream = socket;
  const query = failedConnection(scope, SYSTEM, attributesOf(client));
  if (!query) {
    setImmediate(() => socket.writable && connection.emit("readyForQuery", { status: "I" }));
    return;
  }
  connection.once("error", (/** @type {unknown} */ error) => query.fail(error));
  connection.once("end", () => reportBreak(query, connection));
  if (query.recorded.end === "closed") return; // The pool's timeout will close it again.
  query.result().then(
    (result) =>
      setImmediate(() => {
        if (result) query.finish(result);
        for (const [name, message] of result ? messagesOf(result, classes) : [])
          connection.emit(name, message);
        socket.push(null);
      }),
    (error) => query.isOver || socket.destroy(error),
  );
}

/** @param {any} Pool */
function hookPool({ prototype }) {
  /** The stack of the `pool.query` that is asking for a client. @type {NodeJS.CallSite[] | null} */
  let asking = null;
  patch(prototype, "query", (query, pool, args) => {
    asking = current() ? Origin.frames() : [];
    try {
      return query.apply(pool, args);
    } finally {
      asking = null;
    }
  });
  patch(prototype, "connect", (connect, pool, [callback]) => {
    const [origin, frames, waiting] = [new Origin(), asking, pool._pendingQueue.length];
    asking = null;
    if (current()?.session.live) dropOfflineClients(pool);
    /** @param {any[]} args */
    const resume = (...args) => {
      poolFrames = args[0] ? null : frames;
      try {
        return origin.run(() => callback(...args));
      } finally {
        poolFrames = null;
      }
    };
    const result = connect.call(pool, typeof callback === "function" ? resume : callback);
    if (pool._pendingQueue.length > waiting) waitingOrigins.set(pool._pendingQueue.at(-1), origin);
    return result;
  });
  patch(prototype, "newClient", (open, pool, args) =>
    (waitingOrigins.get(args[0]) ?? new Origin()).run(() => open.apply(pool, args)),
  );
  patch(prototype, "emit", (emit, pool, args) => {
    if (args[0] !== "connect") return emit.apply(pool, args);
    beingSetUp.add(Object(args[1]));
    try {
      return emit.apply(pool, args);
    } finally {
      beingSetUp.delete(args[1]);
    }
  });
  // The option `onConnect` is run through this. A client has no `release` until the `connect` event that follows.
  if (!prototype._promiseTry) return;
  patch(prototype, "_promiseTry", (attempt, pool, args) => {
    for (const client of pool._clients) if (client._connected && !client.release) beingSetUp.add(client);
    return attempt.apply(pool, args);
  });
}

/** In a replay, a tool that runs for real must get a real connection. @param {any} pool */
function dropOfflineClients(pool) {
  for (const { client } of [...pool._idle])
    if (client.connection?.stream instanceof OfflineSocket) pool._remove(client);
}

module.exports = { hookClient, hookPool };
