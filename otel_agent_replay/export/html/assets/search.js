// Searches the steps. A message counts only for the first model call that was sent it.

const SEARCH_DELAY_MS = 100;

function stepMatcher(page, query) {
  const known = new Map();
  const inText = ([, title, text]) => {
    if (!known.has(text)) known.set(text, query.test(page.texts[text]));
    return known.get(text) || query.test(title);
  };
  return (step) =>
    [step.kind, step.name, step.target, step.gist, step.error?.type].some((text) => text && query.test(text)) ||
    (step.facts ?? []).some(([, value]) => query.test(value)) ||
    [step.action, step.setup, step.result, step.error?.parts].some((parts) => parts?.some(inText)) ||
    (step.queries ?? []).some((group) => group.queries.some(({ parts }) => parts.some(inText))) ||
    (step.news ?? []).some((message) => page.messages[message][1].some(inText));
}

function searchBox(cursor, signal) {
  let timer;
  let sought = "";
  const search = () => {
    clearTimeout(timer);
    if (input.value === sought) return false;
    cursor.search((sought = input.value));
    return true;
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && !search() && cursor.query) cursor.jump(cursor.listed, event.shiftKey);
    if (event.key === "Escape") {
      input.value = "";
      search();
      input.blur();
    }
  };
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, SEARCH_DELAY_MS);
  };
  const input = el("input", { type: "search", placeholder: "Search  /", "aria-label": "Search the steps", maxlength: 200, oninput, onkeydown });
  const found = el("span", { class: "muted", role: "status" });
  cursor.watch(() => {
    const said = cursor.query ? `${format.number(cursor.listed.length)} found` : "";
    if (found.textContent !== said) found.textContent = said;
  });
  signal.addEventListener("abort", () => clearTimeout(timer));
  return { input, element: el("div", { class: "v-search", role: "search" }, found, input) };
}
