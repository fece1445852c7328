"use strict";

/** An error that the user can fix. Its message gives the cause and the next step. */
class AgentReplayError extends Error {
  name = "AgentReplayError";
}

/** Returns a system error's description, without its code and path. @param {any} error @returns {string} */
function causeOf(error) {
  const message = String(error?.message || error?.code || error);
  return /^E[A-Z]+: ([^,]+),/.exec(message)?.[1] ?? message;
}

module.exports = { AgentReplayError, causeOf };
