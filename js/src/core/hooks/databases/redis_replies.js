"use strict";
// Describes a Redis command and its reply as Python's hooks/databases/redis_wire.py does.

const { QUERY_ANSWER_BYTES } = require("../../config/limits.js");
const { rawCell, storedCell, storedParameter } = require("./cells.js");

const MASK = "(not recorded)";
/** These commands take a subcommand, which is part of their name. */
const GROUPS = new Set(
  "ACL CLIENT CLUSTER COMMAND CONFIG FUNCTION MEMORY OBJECT PUBSUB SCRIPT SENTINEL XGROUP XINFO".split(" "),
);
/** Every other command is taken to write. `EXEC` is here because each command that it runs is a query too. */
const READING = new Set(
  `AUTH BITCOUNT BITFIELD_RO BITPOS CLIENT_GETNAME CLIENT_ID CLIENT_INFO CLIENT_LIST CLIENT_SETINFO
    CLIENT_SETNAME CLUSTER_INFO CLUSTER_NODES CLUSTER_SHARDS CLUSTER_SLOTS COMMAND CONFIG_GET DBSIZE DISCARD
    DUMP ECHO EVALSHA_RO EVAL_RO EXEC EXISTS EXPIRETIME FCALL_RO GEODIST GEOHASH GEOPOS GEORADIUSBYMEMBER_RO
    GEORADIUS_RO GEOSEARCH GET GETBIT GETRANGE HELLO HEXISTS HEXPIRETIME HGET HGETALL HKEYS HLEN HMGET HPTTL
    HRANDFIELD HSCAN HSTRLEN HTTL HVALS INFO KEYS LASTSAVE LCS LINDEX LLEN LPOS LRANGE MEMORY_USAGE MGET
    MONITOR MULTI OBJECT PEXPIRETIME PFCOUNT PING PSUBSCRIBE PTTL PUBSUB PUNSUBSCRIBE QUIT RANDOMKEY READONLY
    ROLE SCAN SCARD SCRIPT_EXISTS SDIFF SELECT SINTER SINTERCARD SISMEMBER SMEMBERS SMISMEMBER SORT_RO
    SRANDMEMBER SSCAN SSUBSCRIBE STRLEN SUBSCRIBE SUNION SUNSUBSCRIBE TIME TTL TYPE UNSUBSCRIBE UNWATCH WATCH
    XINFO XLEN XPENDING XRANGE XREAD XREVRANGE ZCARD ZCOUNT ZDIFF ZINTER ZINTERCARD ZLEXCOUNT ZMSCORE
    ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK
    ZSCAN ZSCORE ZUNION SENTINEL_MASTERS SENTINEL_SLAVES SENTINEL_GET-MASTER-ADDR-BY-NAME
    BF.EXISTS BF.MEXISTS FT._LIST FT.AGGREGATE FT.EXPLAIN FT.HYBRID FT.INFO FT.SEARCH JSON.ARRINDEX
    JSON.ARRLEN JSON.GET JSON.MGET JSON.OBJKEYS JSON.OBJLEN JSON.STRLEN JSON.TYPE TS.GET TS.INFO TS.MGET
    TS.MRANGE TS.RANGE TS.REVRANGE VCARD VDIM VEMB VGETATTR VINFO VSIM`.split(/\s+/),
);

/**
 * Returns a command's name in capitals, its arguments without passwords, and whether it writes.
 * @param {{name: string, args: any[]}} command
 */
function describeCommand({ name, args }) {
  const [group, given] = [name.toUpperCase(), args.map(storedParameter)];
  const statement =
    GROUPS.has(group) && given.length ? `${group} ${String(given.shift()).toUpperCase()}` : group;
  const writes = !READING.has(group) && !READING.has(statement.replace(" ", "_"));
  return { statement, parameters: withoutPasswords(statement, given), writes };
}

/**
 * Leaves out the credentials of a command, so that a replay matches it with any or none.
 * @param {string} name @param {any[]} args
 */
function withoutPasswords(name, args) {
  if (name === "AUTH") return [];
  // These characters start the rules that give a password or its hash.
  if (name === "ACL SETUSER")
    return args.map((rule) => (typeof rule === "string" && /^[^><#!]/.test(rule) ? rule : MASK));
  if (name === "CONFIG SET")
    return args.map((word, at) => (/(?:pass|auth)$/i.test(args[at - 1] ?? "") ? MASK : word));
  const at = name === "HELLO" || name === "MIGRATE" ? args.findIndex((word) => /^auth2?$/i.test(word)) : -1;
  if (at < 0) return args;
  return [...args.slice(0, at), ...args.slice(at + (name === "MIGRATE" && args[at].length === 4 ? 2 : 3))];
}

/**
 * Stores a reply as ioredis's parser gave it, before any command's own conversion. `native.types` has RESP's
 * character for each value, outermost first.
 * @param {unknown} parsed @returns {[import("./query.js").QueryResult, number]} The result, and its size.
 */
function storedReply(parsed) {
  let [types, size] = ["", 0];
  /** @param {string} type @param {any} value */
  const typed = (type, value) => {
    types += type;
    return value;
  };
  /** @param {any} value @returns {any} */
  const store = (value) => {
    size += Buffer.isBuffer(value) ? value.length + 1 : 1;
    if (size > QUERY_ANSWER_BYTES || value === null || value === undefined) return typed("_", null);
    if (Buffer.isBuffer(value)) return typed("$", storedCell(value));
    if (value instanceof Error) return typed("-", value.message);
    if (Array.isArray(value)) return typed("*", value).map(store);
    if (typeof value === "object")
      return Object.entries(typed("%", value)).map(([key, item]) => [key, store(item)]);
    if (typeof value === "boolean") return typed("#", value);
    if (typeof value === "string") return typed("(", value); // A big number, or any with `stringNumbers`.
    return Number.isInteger(value) ? typed(":", value) : typed(",", String(value));
  };
  const reply = store(parsed);
  const error = types === "-" && { error: { type: reply.split(" ")[0], message: reply } };
  return [{ reply, ...error, native: { types } }, size];
}

/**
 * Reverses `storedReply`.
 * @param {import("./query.js").QueryResult} result @param {new (message: string) => Error} ReplyError
 */
function parsedReply({ reply, native }, ReplyError) {
  const types = String(native?.types)[Symbol.iterator]();
  /** @param {any} value @returns {any} */
  const parse = (value) => {
    const type = types.next().value;
    if (type === "$") return rawCell(value);
    if (type === "-") return new ReplyError(value);
    if (type === "*") return value.map(parse);
    if (type === "%")
      return Object.fromEntries(value.map((/** @type {any[]} */ [key, item]) => [key, parse(item)]));
    return type === "," ? Number(value) : value;
  };
  return parse(reply);
}

module.exports = { describeCommand, parsedReply, storedReply };
