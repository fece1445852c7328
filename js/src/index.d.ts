/** Labels that `agent-replay ls` and SQL can find a run by. */
export interface Labels {
  sessionId?: string | number | undefined;
  userId?: string | number | undefined;
  release?: string | undefined;
  promptVersion?: string | number | undefined;
}

export interface CaptureOptions extends Labels {
  /** Keep only the runs that fail. A successful run is only counted. */
  failuresOnly?: boolean | undefined;
}

/**
 * Returns a function that behaves like `fn`, and records each call as a run of its own. A run lasts until
 * `fn` returns, or its promise settles. Its arguments are kept, so that a replay can begin the same job.
 * Inside another run, a call only adds its labels to that run.
 *
 *     const handle = capture("support", async (ticket) => { ... });
 *     await handle(ticket);
 */
export function capture<Fn extends (...args: never[]) => unknown>(fn: Fn, options?: CaptureOptions): Fn;
export function capture<Fn extends (...args: never[]) => unknown>(
  name: string,
  fn: Fn,
  options?: CaptureOptions,
): Fn;

/**
 * Marks a function as a tool: every call is a step, and a replay answers it without running it. Use it for
 * the tools of your own loop, and for code that talks to a database or a socket.
 */
export function tool<Fn extends (...args: never[]) => unknown>(name: string, fn: Fn): Fn;

export interface ApprovalOptions {
  risk?: string | undefined;
  /** What the action touches. It is kept, and a replay must ask for the same. */
  scope?: unknown;
  /** Who decides. At the terminal, the default is the user who is logged in. */
  actor?: string | undefined;
  /** Returns the decision, instead of asking at the terminal. */
  decide?: (() => boolean | PromiseLike<boolean>) | undefined;
}

/**
 * Asks whether an action may go ahead, and keeps the request, decision, actor and time. At the terminal,
 * anything but `y` or `yes` is a denial. A replay gives the recorded decision and asks no one.
 * Always await it: a promise counts as true.
 */
export function approval(action: string, options?: ApprovalOptions): Promise<boolean>;

/** Labels the current run. */
export function annotate(labels: Labels): void;

/** Marks the current run as failed although nothing was thrown. The agent goes on. */
export function fail(reason: string): void;

/** Returns the ids of the current run, for a log line or an error report. */
export function currentRun(): { id: string; traceId: string } | undefined;

/**
 * Sends what has been recorded to the collector now, and resolves within 3 seconds to whether nothing is
 * left. Needed only where a process is frozen between calls, as a serverless function is.
 */
export function flush(): Promise<boolean>;
