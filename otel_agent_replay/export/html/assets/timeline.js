// Renders the timeline: lanes for the whole run, above a waterfall that zooms to the visible rows.

const LONGEST_PAUSE_MS = 10_000;
const MOST_SUBAGENT_TRACKS = 50; // the waterfall still has every step

/** Places each step on a time axis on which long pauses, such as waits for the user, are shortened. */
function axisOf(steps) {
  const spans = [];
  const cuts = [];
  let [busyUntil, cut, total] = [0, 0, 1];
  for (const at of steps.map((_, each) => each).sort((one, other) => steps[one].start - steps[other].start)) {
    const { start, ms } = steps[at];
    if (start - busyUntil > LONGEST_PAUSE_MS) {
      cut += start - busyUntil - LONGEST_PAUSE_MS / 10;
      cuts.push([start - cut, cut]);
    }
    busyUntil = Math.max(busyUntil, start + Math.max(ms ?? 0, 0));
    spans[at] = [start - cut, start - cut + Math.max(ms ?? 0, 0)];
    total = Math.max(total, spans[at][1]);
  }
  return { spans, total, pauses: cuts.length, timeAt: (place) => place + (cuts.findLast(([from]) => from <= place)?.[1] ?? 0) };
}

/** Returns the step numbers of each agent, keyed by the step that started it, or 0 for the main agent. */
function tracksOf({ steps, tree }) {
  const tracks = new Map(Object.keys(tree?.names ?? [0]).map((agent) => [Number(agent), []]));
  steps.forEach((step, at) => tracks.get(step.parent ?? 0)?.push(at + 1));
  return tracks;
}

function barKind(run, number) {
  const step = run.steps[number - 1];
  return step.tone === "bad" || number === run.blame?.step ? "v-kind-failed" : `v-kind-${step.kind}`;
}

function trackView(run, axis, owner, numbers, cursor) {
  const lane = (number) => run.steps[number - 1].lane ?? 0;
  const lanes = numbers.reduce((most, number) => Math.max(most, lane(number) + 1), 1);
  const box = (number) => {
    const [from, to] = axis.spans[number - 1].map((place) => (1000 * place) / axis.total);
    return `M${Math.min(from, 998).toFixed(2)} ${lane(number) + 0.1}h${Math.max(to - from - 1, 2).toFixed(2)}v.8H${Math.min(from, 998).toFixed(2)}z`;
  };
  const onclick = (event) => {
    const { left, top, width, height } = chart.getBoundingClientRect();
    const [place, row] = [((event.clientX - left) / width) * axis.total, Math.floor(((event.clientY - top) / height) * lanes)];
    const away = (number) => {
      const [from, to] = axis.spans[number - 1];
      return Math.max(from - place, place - to, 0) + (lane(number) === row ? 0 : axis.total / 50);
    };
    if (numbers.length) cursor.go(numbers.reduce((best, number) => (away(number) < away(best) ? number : best)));
  };
  const shapes = new Map();
  for (const number of numbers) {
    const kind = barKind(run, number);
    shapes.set(kind, (shapes.get(kind) ?? "") + box(number));
  }
  const chosen = el("path", { class: "v-chosen" });
  const style = { height: `${Math.min(lanes * 16, 128)}px` };
  const chart = el("svg", { viewBox: `0 0 1000 ${lanes}`, preserveAspectRatio: "none", "aria-hidden": true, style, onclick },
    [...shapes].map(([kind, d]) => el("path", { class: kind, d })), chosen);
  const name = owner ? `↳ ${run.tree.names[owner]}` : "Main agent";
  return {
    element: el("div", { class: "v-track" }, el("span", { title: name }, name), chart),
    update: () => chosen.setAttribute("d", (run.steps[cursor.at - 1].parent ?? 0) === owner ? box(cursor.at) : ""),
  };
}

function timelineTab(panel, run, cursor, signal) {
  const axis = axisOf(run.steps);
  const agents = [...tracksOf(run)];
  const tracks = agents.slice(0, 1 + MOST_SUBAGENT_TRACKS).map(([owner, numbers]) => trackView(run, axis, owner, numbers, cursor));
  const ruler = el("div", { class: "v-ruler" });
  const inSight = el("span");
  const render = (step, number, _, tag) => {
    const [from, to] = axis.spans[number - 1];
    return [
      el("span", { class: "v-label" }, stepLabel(step, number), blameBadge(run, number), tag, el("span", { class: "v-gist v-wide" }, step.target ?? ""),
        el("span", { class: "v-took" }, format.duration(step.ms))),
      el("span", { class: "v-water" }, el("span", { class: barKind(run, number), style: { "--at": from, "--length": to - from } })),
    ];
  };
  const onview = (numbers) => {
    if (!numbers.length) return;
    const from = Math.min(...numbers.map((number) => axis.spans[number - 1][0]));
    const span = Math.max(...numbers.map((number) => axis.spans[number - 1][1]), from + 1) - from;
    panel.style.setProperty("--from", from);
    panel.style.setProperty("--span", span);
    inSight.style.marginLeft = `${(100 * from) / axis.total}%`;
    inSight.style.width = `${(100 * span) / axis.total}%`;
    const time = (share) => axis.timeAt(from + span * share);
    const origin = time(0) > 0 ? `${format.duration(time(0))} in` : "0";
    fill(ruler, el("span", {}, origin), [0.25, 0.5, 0.75].map((share) => el("span", {}, `+${format.duration(time(share) - time(0))}`)));
  };
  const onpick = (at) => cursor.set({ at, tab: at === cursor.at ? "steps" : "timeline" });
  const list = stepList(run, cursor, { label: "Steps in time", render, onpick, onview, signal });
  list.element.addEventListener("keydown", (event) => event.key === "Enter" && onpick(cursor.at));
  const kinds = [...new Set(run.steps.map((step) => step.kind)), "failed"];
  fill(panel,
    el("div", { class: "v-tracks" }, tracks.map((track) => track.element),
      agents.length > tracks.length && el("div", { class: "v-legend" }, `The rows below have ${format.count(agents.length - tracks.length, "more sub-agent")}.`),
      el("div", { class: "v-window", title: "The part of the run that is shown below" }, inSight)),
    el("div", { class: "v-legend" },
      kinds.map((kind) => el("span", {}, kindDot({ kind }), kind, kind === "failed" && run.blame?.step && " or blamed")),
      el("span", { class: "v-end" }, axis.pauses ? `${format.count(axis.pauses, "long pause")} shortened. ` : "", "Click the chosen row to open it.")),
    list.bar,
    el("div", { class: "v-scale", "aria-hidden": true }, el("span", { class: "v-label" }, "Step"), ruler),
    list.element);
  return () => {
    tracks.forEach((track) => track.update());
    list.update();
  };
}
