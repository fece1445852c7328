"use strict";
// Hooks the sign-ins of AWS's credential providers and of google-auth-library. A recording hides them, and a
// replay gets stand-ins that the launcher replaces in a live call. Python's hooks/sign_in.py does the same.

const { AsyncLocalStorage } = require("node:async_hooks");
const { ChildProcess } = require("node:child_process");
const { MISSING, contained, current, processSession, within } = require("../session.js");
const { onEachModule, patch } = require("./patches.js");

const STAND_IN = "agent-replay-sign-in";
const VARIABLE = "AGENT_REPLAY_SESSION";
const AWS_PROVIDERS = /\/node_modules\/@aws-sdk\/credential-provider(s|-[a-z-]+)\/dist-cjs\/index\.js$/;
const AWS_FACTORY = /^(defaultProvider|from(Ini|SSO|Process|Http|TokenFile|WebToken|TemporaryCredentials))$/;
const GOOGLE_AUTH = /\/node_modules\/google-auth-library\/build\/src\/index\.js$/;

/** The settings that this process has recorded, as JSON by key. @type {Map<string, string>} */
const kept = new Map();
/** How often each run has tried each sign-in. @type {WeakMap<object, Map<string, number>>} */
const attempts = new WeakMap();
/** Holds true during a real sign-in. @type {AsyncLocalStorage<boolean>} */
const signingIn = new AsyncLocalStorage();

/**
 * Signs in out of the other hooks' sight, or in a replay gives a stand-in. A recorded failure is thrown again.
 * @param {string} key
 * @param {() => any} real
 * @param {(settings: Record<string, any>) => any} standIn
 * @param {(result: any) => {settings?: object, secrets?: unknown[]}} [describe]
 */
async function signIn(key, real, standIn, describe = () => ({})) {
  const scope = current();
  if (!scope) return real();
  const { session } = scope;
  const counts = attempts.get(session) ?? new Map();
  attempts.set(session, counts.set(key, (counts.get(key) ?? 0) + 1));
  const attempt = `${key} ${counts.get(key)}`;
  if (!session.live) {
    const settings = session.recall(scope, "sign-in", key);
    if (settings === MISSING) return real(); // The recording has it as steps.
    const failure = session.recall(scope, "sign-in error", attempt);
    if (failure !== MISSING) throw Object.assign(new Error(failure.message), { name: failure.class });
    return standIn(settings);
  }
  try {
    const result = await signingIn.run(true, () => within(null, real));
    contained(session, "recording a sign-in", () => keep(session, key, describe(result)));
    return result;
  } catch (error) {
    if (error instanceof Error)
      session.remember(scope, "sign-in error", attempt, { class: error.name, message: error.message });
    throw error;
  }
}

/**
 * Records settings with the process, since later jobs use the same client, and shows the redactor the secrets.
 * @param {import("../session.js").Session} session
 * @param {string} key
 * @param {{settings?: object, secrets?: unknown[]}} described
 */
function keep(session, key, { settings, secrets = [] }) {
  for (const secret of secrets) if (typeof secret === "string") session.learnHeader("access_token", secret);
  const host = processSession();
  if (!host || !settings || kept.get(key) === JSON.stringify(settings)) return;
  kept.set(key, JSON.stringify(settings));
  host.remember({ session: host }, "sign-in", key, settings);
}

/** Returns a copy of a package's exports, which may be read-only, with hooked providers. @param {any} exported */
function withAwsHooks(exported) {
  const copy = Object.defineProperty({ ...exported }, "__esModule", { value: exported.__esModule });
  for (const name of Object.keys(copy).filter((each) => AWS_FACTORY.test(each))) {
    patch(copy, name, (factory, self, args) => {
      const provider = factory.apply(self, args);
      const profile = encodeURIComponent(args[0]?.profile ?? "");
      const keys = {
        accessKeyId: STAND_IN,
        secretAccessKey: STAND_IN,
        sessionToken: `${STAND_IN}.aws.${profile}`,
      };
      return (/** @type {any[]} */ ...options) =>
        signIn(
          `aws credentials ${profile}`,
          () => provider(...options),
          // They count as expired, so that a tool that runs for real fetches its own.
          () => ({ ...keys, expiration: new Date(0) }),
          (found) => ({ secrets: [found.secretAccessKey, found.sessionToken] }),
        );
    });
  }
  return copy;
}

/** @param {any} library */
function hookGoogle({ GoogleAuth, OAuth2Client }) {
  // These count as expired too.
  const tokens = (file = "") => ({
    access_token: `${STAND_IN}.google.${encodeURIComponent(file)}`,
    expiry_date: 1,
  });
  patch(GoogleAuth.prototype, "getClient", (real, auth, args) =>
    signIn(
      "google client",
      () => real.apply(auth, args),
      ({ project }) => {
        const client = Object.assign(new OAuth2Client(), { projectId: project });
        client.refreshHandler = async () =>
          current()?.session.live === false
            ? tokens(auth.keyFilename)
            : { access_token: (await (await auth.getClient()).getAccessToken()).token, expiry_date: 1 };
        return client;
      },
      (client) => ({ settings: { project: client.projectId ?? null } }),
    ),
  );
  // The first is private, and lies behind `getProjectId`.
  for (const [method, name] of [
    ["getProjectIdAsync", "project"],
    ["getUniverseDomain", "universe"],
  ]) {
    if (!GoogleAuth.prototype[method]) continue;
    patch(GoogleAuth.prototype, method, (real, auth, args) =>
      signIn(
        `google ${name}`,
        () => real.apply(auth, args),
        (settings) => settings[name] ?? (name === "universe" ? "googleapis.com" : null),
        (value) => ({ settings: { [name]: value } }),
      ),
    );
  }
  // The clients of service accounts, users and the metadata service all fetch tokens through this private one.
  patch(OAuth2Client.prototype, "refreshToken", (real, client, args) =>
    signIn(
      "google refresh",
      () => real.apply(client, args),
      () => ({ tokens: tokens(client.keyFile), res: null }),
      (result) => ({ secrets: [result.tokens?.access_token] }),
    ),
  );
}

/** @param {any} loaded A CommonJS module. Node loads these packages as such for `import` too. */
function hookModule(loaded) {
  if (AWS_PROVIDERS.test(loaded.filename)) loaded.exports = withAwsHooks(loaded.exports);
  else if (GOOGLE_AUTH.test(loaded.filename)) hookGoogle(loaded.exports);
}

function install() {
  // The hooks stay out of a command that a sign-in starts. `gcloud` and `aws` are Python programs.
  patch(ChildProcess.prototype, "spawn", (spawn, child, [options]) => {
    if (!signingIn.getStore()) return spawn.call(child, options);
    const envPairs = options.envPairs.filter(
      (/** @type {string} */ pair) => !pair.startsWith(`${VARIABLE}=`),
    );
    return spawn.call(child, { ...options, envPairs });
  });
  onEachModule((loaded) => {
    const session = processSession();
    if (session) contained(session, "hooking a sign-in", () => hookModule(loaded));
  });
}

module.exports = { install };
