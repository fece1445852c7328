// Folds the steps of a run and follows one sub-agent. The tree comes as data from view/step_tree.py. Only the
// reader's choices are kept here, as `Folds` keeps them for the player, and a test checks that the two agree.

/** Creates the folding state of a run that has nested steps. `shown` lists the visible ones, in the tree's order. */
function createFolds(run) {
  const { order, sizes, agents, names } = run.tree;
  const size = (number) => sizes[number - 1];
  const parent = (number) => (run.steps[number - 1].depth ? run.steps[number - 1].parent : 0);
  const siblings = new Map();
  const ranks = run.steps.map((_, at) => siblings.set(parent(at + 1), (siblings.get(parent(at + 1)) ?? 0) + 1).get(parent(at + 1)));

  function ancestors(number) {
    const found = [];
    while ((number = parent(number))) found.push(number);
    return found;
  }

  function update() {
    let at = folds.followed ? order.indexOf(folds.followed) : 0;
    const end = folds.followed ? at + size(folds.followed) + 1 : order.length;
    folds.shown = [];
    for (; at < end; at += 1 + (folds.folded.has(order[at]) ? size(order[at]) : 0)) folds.shown.push(order[at]);
  }

  const folds = {
    folded: new Set(),
    followed: 0,
    shown: order,
    size,
    parent,
    agentName: (number) => names[agents[number - 1]],
    /** Returns the sub-agent that a step starts or belongs to, or 0. */
    agentAt: (number) => (names[number] ? number : agents[number - 1]),
    level: (number) => (run.steps[number - 1].depth ?? 0) - (run.steps[folds.followed - 1]?.depth ?? 0),
    placeAmongSiblings: (number) => (number === folds.followed ? [1, 1] : [ranks[number - 1], siblings.get(parent(number))]),

    toggle(number) {
      const holder = size(number) ? number : parent(number);
      if (holder && !folds.folded.delete(holder)) folds.folded.add(holder);
      update();
      return holder;
    },

    toggleAll(number) {
      Object.assign(folds, { followed: 0, folded: new Set(folds.folded.size ? [] : order.filter(size)) });
      update();
      return (folds.folded.size && ancestors(number).at(-1)) || number;
    },

    toggleFollow(number) {
      if (!folds.followed && !folds.agentAt(number)) return 0;
      folds.followed = folds.followed ? 0 : folds.agentAt(number);
      folds.folded.delete(folds.followed);
      update();
      return number;
    },

    reveal(number) {
      const above = ancestors(number);
      const isOutside = ![0, number, ...above].includes(folds.followed);
      if (isOutside) folds.followed = 0;
      if (above.filter((each) => folds.folded.delete(each)).length || isOutside) update();
    },
  };
  return folds;
}

/** Applies a change of the folds to a step, and selects the step that it returns. Returns whether there was one. */
function refold(cursor, change, number = cursor.at) {
  const at = change(number);
  if (at) cursor.go(at);
  return Boolean(at);
}

function foldKeys(cursor, say) {
  const { folds } = cursor;
  return !folds ? [] : [
    { keys: { f: () => refold(cursor, folds.toggle) || say("This step holds no others, and is inside none.") }, does: "Fold or unfold this sub-agent" },
    { keys: { F: () => refold(cursor, folds.toggleAll) }, does: "Fold or unfold them all" },
    { keys: { o: () => refold(cursor, folds.toggleFollow) || say("This step belongs to the main agent.") }, does: "Follow only this sub-agent, and back" },
  ];
}

/** Creates the buttons that fold every step and follow a sub-agent. */
function foldBar(run, cursor) {
  const { folds } = cursor;
  const all = el("button", { type: "button", onclick: () => refold(cursor, folds.toggleAll) });
  const follow = el("button", { type: "button", onclick: () => refold(cursor, folds.toggleFollow) });
  const name = el("span", { class: "v-gist" });
  return {
    element: el("div", { class: "v-folds", role: "group", "aria-label": "Sub-agents" }, name, follow, all),
    update() {
      const agent = folds.followed || folds.agentAt(cursor.at);
      name.title = name.textContent = (folds.followed ? "Following " : "") + run.tree.names[agent];
      all.textContent = folds.folded.size ? "Unfold all" : "Fold all";
      follow.textContent = folds.followed ? "Show all" : "Follow";
      follow.hidden = !agent;
    },
  };
}

/**
 * Creates the list of a run's steps, which is a tree if they are nested. `render(step, number, isProblem, tag)` draws a
 * row. The other options are those of `virtualList`.
 */
function stepList(run, cursor, { render, ...options }) {
  const { folds } = cursor;
  const problems = new Set(run.problems);
  if (!folds) {
    const list = virtualList({ ...options, render: (number) => render(run.steps[number - 1], number, problems.has(number)) });
    return { element: list.element, update: () => list.show(cursor.listed, cursor.at) };
  }
  const holdsProblem = new Set();
  for (const problem of problems) {
    for (let above = folds.parent(problem); above && !holdsProblem.has(above); above = folds.parent(above)) holdsProblem.add(above);
  }
  // A search lists its matches without their parents, so those rows are flat and name their agent.
  const canFold = (number) => !cursor.query && folds.size(number) > 0;
  const isFolded = (number) => canFold(number) && folds.folded.has(number);

  function row(number) {
    const step = run.steps[number - 1];
    const onclick = (event) => {
      event.stopPropagation();
      folds.toggle(number);
      cursor.go(number);
    };
    const started = run.tree.names[number] ?? step.name;
    const shown = { ...step, depth: cursor.query ? 0 : folds.level(number), target: started === step.name ? step.target : started };
    const tag = isFolded(number) ? format.count(folds.size(number), "step") : cursor.query && run.tree.agents[number - 1] > 0 && folds.agentName(number);
    return [
      canFold(number)
        ? el("span", { class: "v-twisty", "aria-hidden": true, title: isFolded(number) ? "Unfold" : "Fold", onclick }, icon("next"))
        : el("span", { class: "v-twisty" }),
      render(shown, number, problems.has(number) || (isFolded(number) && holdsProblem.has(number)), tag && el("span", { class: "v-tag", title: tag }, tag)),
    ];
  }

  function attributes(number) {
    const named = { "aria-description": folds.agentName(number) };
    if (cursor.query) return { ...named, "aria-level": 1 };
    const [rank, total] = folds.placeAmongSiblings(number);
    const expanded = canFold(number) ? !isFolded(number) : null;
    return { ...named, "aria-level": folds.level(number) + 1, "aria-posinset": rank, "aria-setsize": total, "aria-expanded": expanded };
  }

  const list = virtualList({ ...options, render: row, treeAttributes: attributes });
  list.element.addEventListener("keydown", (event) => {
    const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
    if (!isPlain || !canFold(cursor.at) || event.key !== (isFolded(cursor.at) ? "ArrowRight" : "ArrowLeft")) return;
    event.preventDefault();
    refold(cursor, folds.toggle);
  });
  const bar = foldBar(run, cursor);
  return {
    element: list.element,
    bar: bar.element,
    update() {
      bar.update();
      list.show(cursor.listed, cursor.at);
    },
  };
}
