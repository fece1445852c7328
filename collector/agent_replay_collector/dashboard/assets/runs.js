// The list of runs. Its filters and page are all kept in the URL.

const PAGE_RUNS = 50;
const CHOICES = {
  status: { "": "Any status", failed: "Failed", ok: "OK", running: "Running", unknown: "Unknown" },
  since: { "": "Any time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" },
  all: { "": "Without replays", true: "With replays and forks" },
};

async function runsScreen({ query, signal, show }) {
  const { cursor, ...filters } = query;
  const addressWith = (changes) => address("runs", { ...filters, ...changes });
  const results = el("section", { class: "d-card" });
  const focusedField = document.activeElement?.name;
  try {
    const { runs, next } = await getJson("ui/runs", { parameters: { limit: PAGE_RUNS, ...query }, signal });
    const isFiltered = Object.keys(query).length > 0;
    if (!runs.length && !isFiltered) return welcomeScreen({ signal, show });
    const footer = el("footer", {}, el("span", { class: "muted" }, `${format.count(runs.length, "run")}${next || cursor ? " on this page" : ""}`),
      cursor ? link(addressWith({}), {}, "← Newest") : "", next ? link(addressWith({ cursor: next }), {}, "Older →") : "");
    if (runs.length) results.append(runsTable(runs, addressWith), footer);
    else results.append(emptyNotice("No run fits. ", link(address("runs"), {}, "Clear the filters")));
  } catch (error) {
    results.append(el("div", { class: "d-body" }, errorBox(error)));
  }
  const form = filterForm(filters, addressWith);
  show("Runs", page(el("div", { class: "d-head" }, el("h1", {}, "Runs")), form, filterChips(filters, addressWith), results));
  if (focusedField) form.elements[focusedField]?.focus();
}

function filterForm(filters, addressWith) {
  const search = el("input", { type: "search", name: "grep", "aria-label": "Search", placeholder: "Search any text, or paste an id" });
  const agent = el("input", { type: "search", name: "agent", "aria-label": "Agent", placeholder: "Agent" });
  const selects = Object.entries(CHOICES).map(([name, titles]) => {
    const given = filters[name] ?? "";
    const date = new Date(given);
    const own = Object.hasOwn(titles, given) ? {} : { [given]: name === "since" && +date ? `Since ${date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}` : given };
    const options = Object.entries({ ...titles, ...own }).map(([value, title]) => el("option", { value }, title));
    return el("select", { name, "aria-label": titles[""] }, ...options);
  });
  for (const field of [search, agent, ...selects]) field.value = filters[field.name] ?? "";
  const form = el("form", { class: "d-filters", role: "search", autocomplete: "off" }, search, agent, ...selects, el("button", { type: "submit" }, "Search"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    navigate(addressWith(Object.fromEntries(new FormData(form))));
  });
  for (const select of selects) select.addEventListener("change", () => form.requestSubmit());
  return form;
}

/** Returns a removable chip for each filter that the form has no field for. */
function filterChips(filters, addressWith) {
  const others = Object.entries(filters).filter(([name]) => !["grep", "agent", ...Object.keys(CHOICES)].includes(name));
  return el("p", { class: "d-chips" }, ...others.map(([name, value]) =>
    link(addressWith({ [name]: "" }), { title: "Remove this filter" }, el("span", {}, `${name}: ${value}`), "×")));
}

function runsTable(runs, addressWith) {
  const number = (title, write) => ({ title, kind: "d-number", cell: write });
  const summary = (run) => {
    const text = run.error ? `${run.error.type}: ${run.error.message}` : (run.goal ?? "");
    const label = run.labels[0]?.label;
    return el("div", { class: "d-summary" },
      run.origin ? el("span", { class: "d-tag" }, `from rpl_${run.origin.slice(-12)}${run.ending ? `: ${run.ending}` : ""}`) : "",
      run.fidelity === "view-only" ? el("span", { class: "d-tag", title: run.gaps.join("\n") }, "view-only") : "",
      label ? link(addressWith({ label }), { class: "d-tag" }, label) : "",
      el("span", { title: text.slice(0, 1000) }, text.slice(0, 300)));
  };
  const runTable = table("runs", [
    { title: "Run", cell: (run) => runLink(run.id) },
    { title: "Status", cell: (run) => status(run.status) },
    { title: "Agent", cell: (run) => link(addressWith({ agent: run.agent }), { class: "d-quiet" }, run.agent) },
    { title: "Summary", kind: "d-lead", cell: summary },
    number("Calls", (run) => el("span", { title: `${format.count(run.model_calls, "model call")}, ${format.count(run.tool_calls, "tool call")}` }, format.number(run.model_calls + run.tool_calls))),
    number("Cost", (run) => format.dollars(run.cost_usd)),
    number("Took", (run) => format.duration(run.duration_ms)),
    number("Started", (run) => ago(run.started_at)),
  ], runs);
  runTable.tBodies[0].addEventListener("click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a").click();
  });
  return runTable;
}
