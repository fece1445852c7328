"use strict";
// Recognises uploads by other telemetry SDKs. They are not steps: a recording lets them through, and a replay
// drops them.

const LANGSMITH = /\/runs(\/multipart|\/batch|\/[0-9a-f-]{36})?$/;

/**
 * True for a telemetry upload. The SDK must identify itself, since a path alone could be the agent's own
 * request.
 * @param {string} method @param {URL} url @param {Record<string, string>} headers
 */
function isUpload(method, { pathname, searchParams }, headers) {
  const agent = (headers["user-agent"] ?? "").toLowerCase();
  if (agent.startsWith("langsmith")) {
    return (["POST", "PATCH"].includes(method) && LANGSMITH.test(pathname)) || pathname.endsWith("/info");
  }
  if ("x-langfuse-sdk-name" in headers) return /\/(ingestion|v1\/traces)$/.test(pathname);
  // PostHog's feature flags are recorded, because the agent acts on them.
  if (agent.startsWith("posthog-node")) return /\/(batch|events)\/?$/.test(pathname);
  return (
    agent.includes("otel-otlp-exporter") ||
    "datadog-meta-lang" in headers ||
    (pathname.endsWith("/envelope/") && (searchParams.has("sentry_key") || "x-sentry-auth" in headers)) ||
    (headers["openai-beta"] ?? "").startsWith("traces=")
  );
}

module.exports = { isUpload };
