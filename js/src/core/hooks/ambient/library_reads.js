"use strict";
// Decides which libraries' reads of the clock and of random values are recorded, and under what key.
//
// Frameworks put timestamps and random ids into requests and into the state that an agent prints, so those have
// to come back in a replay. Plumbing reads the same things for deadlines, jitter, log lines and keys. It runs
// differently in a replay, or not at all, and is left alone.

const { LIBRARY_READS_PER_FUNCTION, LIBRARY_READS_PER_RUN } = require("../../config/limits.js");
const callers = require("../callers.js");

/** Packages that are left alone. A scope stands for all its packages. */
const PLUMBING = new Set(
  [
    // Servers, queues and schedulers.
    "express fastify @fastify koa hono @hono next bullmq bottleneck p-queue lru-cache chokidar",
    // Clients and drivers.
    "undici axios got ky node-fetch gaxios ws @grpc openai @anthropic-ai @google @aws-sdk @smithy @azure",
    "pg ioredis redis @redis mongodb mysql2 tarn knex",
    // Logs, progress bars, telemetry and developers' tools.
    "pino winston debug ora dotenv @dotenvx langsmith langfuse @langfuse @opentelemetry @sentry dd-trace",
    "posthog-node @posthog prom-client otel-agent-replay tsx esbuild jiti ts-node typescript vitest @vitest @jest",
    // Sign-ins and cryptography, whose draws are keys that must not be stored.
    "jose jsonwebtoken bcrypt bcryptjs argon2 @noble @scure tweetnacl node-forge openpgp sshpk ssh2 ethers viem",
    "uid-safe random-bytes express-session iron-session pkce-challenge openid-client oauth4webapi otplib otpauth",
  ].flatMap((line) => line.split(" ")),
);
/** In any other package, a file is plumbing if its path has one of these words. */
const SECRET_WORDS = /(?<![a-z])(auth|credentials|crypto|csrf|oauth|passwords?|security)(?![a-z])/;
const PLUMBING_WORDS =
  /(?<![a-z])(pool|connection|transport|retry|heartbeat|log|logger|metrics|instrumentation|telemetry|tracers|tracing)(?![a-z])/;

/** By file: its path from the package's name on, or "" if it is left alone. @type {Map<string, string>} */
const modules = new Map();

/** @param {import("../callers.js").Origin} origin */
function moduleOf({ file, owner }) {
  if (!modules.has(file)) {
    const name = file.slice(file.lastIndexOf("/node_modules/") + "/node_modules/".length);
    const isLeft = !owner || PLUMBING.has(owner.split("/")[0]) || SECRET_WORDS.test(name);
    modules.set(file, isLeft ? "" : name);
  }
  return modules.get(file);
}

/**
 * Returns the key of a library's read, or null if it is not to be recorded. The key names the file and the
 * function, so it is the same wherever the library is installed.
 * @param {import("../../session.js").Session} session @param {NodeJS.CallSite[]} frames The reader and its caller.
 */
function libraryKey(session, [frame, outer]) {
  const module = frame && moduleOf(callers.originOf(frame));
  // What the user's code asks for directly, such as a new trace id, is the agent's own.
  if (!module || (PLUMBING_WORDS.test(module) && !callers.isUser(outer))) return null;
  const key = `${module} ${frame.getFunctionName() ?? ""}`;
  const counts = session.state.libraryReads;
  const [count, total] = [counts.get(key) ?? 0, counts.get("") ?? 0];
  // A library that polls must not use up the reads that the agent's own code may make.
  if (count >= LIBRARY_READS_PER_FUNCTION || total >= LIBRARY_READS_PER_RUN) return null;
  counts.set(key, count + 1).set("", total + 1);
  return key;
}

module.exports = { libraryKey };
