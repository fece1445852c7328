"use strict";
// Hooks ioredis at `sendCommand`. A command is one query from when the app asks until it is settled, however
// often it is queued or sent again. A replay settles it with the parsed reply, which ioredis then converts.

const { setImmediate, setTimeout } = require("node:timers");
const { current, within } = require("../../session.js");
const callers = require("../callers.js");
const { patch } = require("../patches.js");
const { OfflineSocket } = require("./offline_socket.js");
const { Origin, guarded, unsupported } = require("./origin.js");
const { Query, failedConnection } = require("./query.js");
const { describeCommand, parsedReply, storedReply } = require("./redis_replies.js");

/** @typedef {new (message: string) => Error} ErrorClass */

const SYSTEM = "redis";
const POLL_MS = 2;
const SUBSCRIBING = /^(?:[ps]?subscribe|monitor)$/i;
const HANDSHAKE_FILE = /\/built\/redis\/event_handler\.js$/;

/** Who put each command in a pipeline. An automatic one holds those of many runs. @type {WeakMap<object, Origin>} */
const origins = new WeakMap();
/** The commands that have been seen, which pass through when they are sent again. @type {WeakSet<object>} */
const seen = new WeakSet();
/** The commands since each client's MULTI. @type {WeakMap<object, import("./query.js").QueryRequest[]>} */
const transactions = new WeakMap();
/** The clients that have been ready, and have not ended since. @type {WeakSet<object>} */
const wereReady = new WeakSet();
/** The clients that a replay has connected to nothing. @type {WeakSet<object>} */
const offline = new WeakSet();
/** For such a client, the real one of a tool that runs for real. @type {WeakMap<object, any>} */
const twins = new WeakMap();

/** @param {NodeJS.Module} loaded The package's main file. */
function hook(loaded) {
  const { default: Redis, Cluster, Pipeline, ReplyError } = loaded.exports;
  patch(Pipeline.prototype, "sendCommand", (send, pipeline, args) => {
    origins.set(args[0], new Origin(current() ? Origin.frames() : []));
    return send.apply(pipeline, args);
  });
  patch(Redis.prototype, "sendCommand", (send, redis, args) => {
    const [command] = args;
    if (seen.has(command)) return send.apply(redis, args);
    seen.add(command);
    const origin = origins.get(command) ?? new Origin(current() ? Origin.frames() : []);
    const { scope } = origin;
    if (isHandshake(origin.frames)) {
      if (!offline.has(redis)) return send.apply(redis, args);
      setImmediate(() => command.resolve(Buffer.from(command.name === "info" ? "loading:0" : "OK")));
    } else if (!scope) return send.apply(redis, args);
    else if (SUBSCRIBING.test(command.name)) {
      unsupported(scope, "subscribe to messages from Redis");
      if (scope.session.live) return sendForReal(send, redis, args);
    } else if (scope.session.live) {
      guarded("describing a Redis command", () => record(begin(redis, command, origin), command, ReplyError));
      return sendForReal(send, redis, args);
    } else {
      if (redis.status === "wait") redis.connect().catch(() => {}); // `lazyConnect`
      guarded("describing a Redis command", () =>
        serve(begin(redis, command, origin), redis, command, ReplyError),
      );
    }
    return command.promise;
  });
  patch(Redis.prototype, "connect", (connect, redis, args) => {
    if (current()?.session.live === false && !offline.has(redis)) goOffline(redis, ReplyError);
    return connect.apply(redis, args);
  });
  patch(Redis.prototype, "silentEmit", (emit, redis, args) => {
    const scope = current();
    // A replay's connection never drops, so failures to reconnect show only in the commands that they fail.
    const isFirstConnection = redis.status.startsWith("connect") && !wereReady.has(redis);
    if (args[0] === "error" && isFirstConnection && scope?.session.live) {
      guarded("recording a failed connection", () => {
        const query = failedConnection(scope, SYSTEM, attributesOf(redis));
        if (query) report(query, args[1], ReplyError);
      });
    }
    return emit.apply(redis, args);
  });
  patch(Redis.prototype, "setStatus", (set, redis, args) => {
    if (args[0] === "ready") wereReady.add(redis);
    else if (args[0] === "end") wereReady.delete(redis);
    return set.apply(redis, args);
  });
  patch(Cluster.prototype, "connect", (connect, cluster, args) => {
    unsupported(current(), "connect to a Redis cluster");
    return current()?.session.live === false ? new Promise(() => {}) : connect.apply(cluster, args);
  });
  // The commands by which ioredis finds the server are not the app's, and a replay has no need of them.
  patch(loaded.exports.SentinelConnector.prototype, "resolve", (resolve, connector, args) =>
    within(null, () => resolve.apply(connector, args)),
  );
}

/** True if ioredis itself sends the command, to set up a connection. @param {NodeJS.CallSite[]} frames */
function isHandshake(frames) {
  for (const frame of frames) {
    if (callers.isUser(frame)) return false;
    if (HANDSHAKE_FILE.test(callers.originOf(frame).file) || frame.getFunctionName() === "_readyCheck")
      return true;
  }
  return false;
}

/** @param {any} redis */
const attributesOf = ({ options: { db, host, path, port } }) => ({
  "db.namespace": String(db ?? 0),
  "server.address": path || host,
  "server.port": port,
});

/** @param {any} redis @param {any} command @param {Origin} origin */
function begin(redis, command, origin) {
  const { statement, parameters, writes } = describeCommand(command);
  const { db } = redis.options;
  const request = { system: SYSTEM, statement, parameters, ...(db && { database: db }) };
  const queued = transactions.get(redis);
  if (statement === "MULTI") transactions.set(redis, []);
  else if (statement === "EXEC" || statement === "DISCARD") transactions.delete(redis);
  else queued?.push(request);
  return new Query(origin.scope, request, {
    operation: statement,
    writes,
    site: origin.site,
    attributes: attributesOf(redis),
    queued: statement === "EXEC" ? queued : undefined,
  });
}

/**
 * Reports an error. The server's own is kept as its text alone, since ioredis adds the command's arguments.
 * @param {Query} query @param {unknown} error @param {ErrorClass} ReplyError
 */
function report(query, error, ReplyError) {
  if (error instanceof ReplyError) query.finish(...storedReply(error));
  else query.fail(error);
}

/** @param {Query} query @param {any} command @param {ErrorClass} ReplyError */
function record(query, command, ReplyError) {
  const { resolve, reject } = command;
  command.resolve = (/** @type {unknown} */ reply) => {
    guarded("reading a Redis reply", () => query.finish(...storedReply(reply)));
    return resolve.call(command, reply);
  };
  command.reject = (/** @type {unknown} */ error) => {
    guarded("reading a Redis reply", () => report(query, error, ReplyError));
    return reject.call(command, error);
  };
}

/** @param {Function} send @param {any} redis @param {any[]} args */
function sendForReal(send, redis, args) {
  if (!offline.has(redis)) return send.apply(redis, args);
  if (!twins.has(redis)) {
    const twin = redis.duplicate({ lazyConnect: false });
    twins.set(redis, twin);
    redis.once("end", () => twin.disconnect());
  }
  return send.call(twins.get(redis), args[0]);
}

/** Settles a command as the recording did. @param {Query} query @param {any} redis @param {any} command @param {ErrorClass} ReplyError */
async function serve(query, redis, command, ReplyError) {
  try {
    if (query.recorded.value && !query.recorded.value.error) await untilConnected(redis);
    const result = await query.result();
    if (!result) return;
    const reply = parsedReply(result, ReplyError);
    query.finish(result);
    if (result.error) {
      command.reject(Object.assign(reply, { command: { name: command.name, args: command.args } }));
      return;
    }
    if (command.name === "select" && redis.condition) redis.condition.select = Number(command.args[0]);
    if (command.name === "quit") redis.disconnect();
    command.resolve(reply);
  } catch (error) {
    if (query.isOver) return;
    query.fail(error);
    command.reject(error);
  }
}

/** Waits until the app has heard `ready`, which comes before any reply, or `end`. @param {any} redis */
async function untilConnected(redis) {
  // Listeners would pass the emitter's limit where many commands wait, and Node would print a warning.
  while (redis.status !== "ready" && redis.status !== "end")
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

/**
 * Makes each of a client's attempts connect to nothing, or fail as the recording did.
 * @param {any} redis @param {ErrorClass} ReplyError
 */
function goOffline(redis, ReplyError) {
  offline.add(redis);
  const { connector } = redis;
  connector.connect = async () => {
    const [socket, scope] = [new OfflineSocket(), current()];
    connector.stream = socket;
    const query = scope && !scope.session.live && failedConnection(scope, SYSTEM, attributesOf(redis));
    if (!query) return socket;
    socket.connecting = true;
    /** @param {any} error */
    const fail = (error) => {
      if (query.isOver) return;
      report(query, error, ReplyError);
      socket.destroy(error);
    };
    query.result().then((result) => fail(result && parsedReply(result, ReplyError)), fail);
    return socket;
  };
}

module.exports = { hook };
