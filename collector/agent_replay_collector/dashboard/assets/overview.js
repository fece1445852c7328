// The overview screen: the metrics in total and for each agent, and the failure groups.

const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", all: "All" };
const DEFAULT_PERIOD = "30d";

async function overviewScreen({ query, signal, show }) {
  const period = query.period ?? DEFAULT_PERIOD;
  const parameters = { period, offset: -new Date().getTimezoneOffset() };
  const data = await getJson("ui/overview", { parameters, signal });
  if (data.is_empty) return welcomeScreen({ signal, show });

  const since = period === "all" ? null : new Date(data.start * 1000).toISOString();
  const runsWith = (filter) => address("runs", { ...filter, since });
  const choices = Object.entries(PERIODS).map(([name, title]) =>
    link(address("", { period: name }), { "aria-current": String(name === period) }, title));
  const head = el("div", { class: "d-head" }, el("h1", {}, "Overview"),
    el("nav", { class: "d-choices", "aria-label": "Period" }, ...choices));
  const tiles = el("div", { class: "d-tiles" }, ...FIGURES.map((figure) => tile(figure, data)));
  show("Overview", page(head, tiles, agentsCard(data, runsWith), groupsCard(data, runsWith)));
}

function tile(figure, data) {
  const id = `help-${figure.key}`;
  const help = el("span", { class: "d-help", tabindex: "0", "aria-describedby": id }, "?");
  const ends = [0, data.all.trend.length - 1].map((at) => el("span", {}, bucketName(data, at)));
  return el("section", { class: "d-card d-tile", "aria-label": figure.title },
    el("h2", {}, figure.title, help, el("span", { class: "d-tip", role: "tooltip", id }, figure.help)),
    el("p", { class: "d-row" }, figureValue(figure, data.all.now), figureChange(figure, data.all)),
    el("p", { class: "muted" }, figure.basis(data.all.now)),
    figureTrend(figure, data.all, data),
    el("p", { class: "d-axis" }, ...ends));
}

function agentsCard(data, runsWith) {
  if (!data.agents.length) {
    return card("Agents", "", emptyNotice("No runs in this period. ", link(address("", { period: "all" }), {}, "Show all time")));
  }
  const name = (agent) => el("div", {},
    link(runsWith({ agent: agent.name }), { class: "d-name" }, agent.name),
    agent.now.failed
      ? link(runsWith({ agent: agent.name, status: "failed" }), { class: "d-under" }, `${format.number(agent.now.failed)} failed`)
      : el("span", { class: "d-under" }, "none failed"));
  const figures = FIGURES.map((figure) => ({
    title: figure.title,
    help: figure.help,
    cell: (agent) => el("div", { class: "d-figure" }, figureValue(figure, agent.now), figureTrend(figure, agent, data)),
  }));
  const columns = [{ title: "Agent", kind: "d-lead", cell: name }, ...figures];
  return card("Agents", countLabel(data.agents, data.agent_count), table("agents", columns, data.agents));
}

function groupsCard(data, runsWith) {
  if (!data.groups.length) return card("Failure groups", "", emptyNotice("Nothing went wrong in this period."));
  const name = ({ signature, agents }) => {
    const [what, ...error] = signature.split(": ");
    const more = agents.length > 3 ? ` and ${agents.length - 3} more` : "";
    return el("div", {},
      link(runsWith({ signature }), { class: "d-name", title: signature }, what, el("span", { class: "d-error" }, error.join(": "))),
      el("span", { class: "d-under" }, agents.slice(0, 3).join(", ") + more));
  };
  const runs = (group) => {
    const points = group.trend.map((value, at) => ({ value, part: value, tip: `${bucketName(data, at)}: ${format.count(value, "run")}` }));
    return el("div", { class: "d-figure" }, el("span", { class: "d-value" }, format.number(group.runs)), bars("Runs over time", points));
  };
  const newest = (group) => el("div", {}, runLink(group.newest), el("span", { class: "d-under" }, ago(group.last_ms)));
  const columns = [
    { title: "What went wrong", kind: "d-lead", cell: name },
    { title: "Runs", cell: runs },
    { title: "Newest", cell: newest },
  ];
  return card("Failure groups", countLabel(data.groups, data.group_count), table("groups", columns, data.groups));
}

function countLabel(rows, count) {
  return rows.length < count ? `the ${rows.length} with most runs, of ${format.number(count)}` : format.number(count);
}
