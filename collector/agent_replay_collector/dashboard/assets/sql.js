// The SQL screen. A query in a link is filled in, but runs only when the user asks.

const SQL_ROWS = 500;
const SQL_CELL_CHARACTERS = 2000;
const EXAMPLES = {
  "Commonest errors": `select error.type, error.message, count(*) as runs, arg_max(id, started_at) as newest
from runs
where status = 'failed' and origin is null
group by all order by runs desc limit 20`,
  "Failure rate by day": `select hour::date as day, agent, sum(runs) as runs, round(sum(failed) / sum(runs), 3) as failure_rate
from run_counts
group by all order by day desc, agent limit 100`,
  "Cost by model": `select name, count(*) as calls, sum(cost_usd) as cost_usd, round(median(latency_ms)) as median_ms
from model_calls
group by name order by calls desc`,
  "Tools that fail": `select name, count(*) as calls, count(error) as errors
from tool_calls
group by name order by errors desc limit 20`,
  "Fix attempts": `select trace_id, attempt, verdict, "time", summary
from attempts
order by "time" desc limit 20`,
  "Views": "show tables",
  "Columns of runs": "describe runs",
};
const lastResult = { text: null, result: null };

async function sqlScreen({ query, signal, show }) {
  const box = el("textarea", { class: "d-sql", rows: "7", spellcheck: "false", autocomplete: "off", autocapitalize: "off", "aria-label": "SQL" });
  box.value = query.q ?? Object.values(EXAMPLES)[0];
  const output = el("div", { "aria-live": "polite" }, lastResult.text === box.value ? lastResult.result : "");
  let running = new AbortController();

  async function run() {
    running.abort();
    const own = AbortSignal.any([signal, (running = new AbortController()).signal]);
    const text = box.value;
    const shared = address("sql", { q: text });
    replaceAddress(shared.length < 8000 ? shared : address("sql"));
    output.replaceChildren(el("p", { class: "d-waiting" }, "Running…"));
    try {
      const started = performance.now();
      const body = { query: text, time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone };
      const result = JSON.parse(await (await request("api/v1/sql", { body, signal: own })).text(), keepLargeIntegers);
      Object.assign(lastResult, { text, result: sqlResult(result, performance.now() - started) });
      output.replaceChildren(lastResult.result);
    } catch (error) {
      if (!own.aborted) output.replaceChildren(errorBox(error));
    }
  }

  box.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());
  const examples = Object.entries(EXAMPLES).map(([title, text]) => button(title, () => {
    box.value = text;
    run();
  }));
  show("SQL", page(
    el("div", { class: "d-head" }, el("h1", {}, "SQL")),
    el("p", { class: "d-row d-examples" }, ...examples),
    box,
    el("p", { class: "d-row" }, button("Run", run, { class: "primary" }), el("span", { class: "muted" }, "or Ctrl+Enter. DuckDB's SQL, read-only.")),
    output));
}

/**
 * A JSON reviver that keeps a large integer as text. A JavaScript number would round a time in nanoseconds.
 */
function keepLargeIntegers(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value;
}

function sqlResult({ columns, rows }, milliseconds) {
  const shown = rows.slice(0, SQL_ROWS);
  const kinds = columns.map((_, at) => (shown.some((row) => typeof row[at] === "number") ? "d-number" : ""));
  const grid = table("result", columns.map((title, at) => ({ title, kind: kinds[at], cell: (row) => el("div", {}, sqlCell(row[at], title)) })), shown);
  const cut = shown.length < rows.length ? `, of which the first ${SQL_ROWS} are shown` : "";
  return card("Result", `${format.count(rows.length, "row")} in ${format.duration(milliseconds)}${cut}`, el("div", { class: "d-scroll" }, grid));
}

function sqlCell(value, column) {
  if (value === null) return el("span", { class: "d-unknown" }, "null");
  const plain = untagged(value);
  const text = typeof plain === "object" ? JSON.stringify(plain) : String(plain);
  if (/^rpl_[0-9a-f]{12}$/.test(text) || (/trace_id$|^origin$/.test(column) && /^[0-9a-f]{32}$/.test(text))) return runLink(text);
  return text.length > SQL_CELL_CHARACTERS ? `${text.slice(0, SQL_CELL_CHARACTERS)}…` : text;
}

/** Converts a tagged value from the API to plain JSON. */
function untagged(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(untagged);
  if (value.$ === "interval") return `${value.value[0] * 86400 + value.value[1] + value.value[2] / 1e6} s`;
  if ("$" in value) return untagged(value.value);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, untagged(item)]));
}
