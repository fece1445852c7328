// Builds DOM elements. A string always becomes text, and is never parsed as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "circle", "polyline", "polygon", "text", "title"]);

/** Creates an element. `on…` attributes are listeners, `style` is an object, and null or false is left out. */
function el(tag, attributes, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null) continue;
    if (name.startsWith("on")) made.addEventListener(name.slice(2).toLowerCase(), value);
    else if (name === "style") for (const pair of Object.entries(value)) made.style.setProperty(...pair);
    else if (name.startsWith("aria-")) made.setAttribute(name, value);
    else if (value !== false) made.setAttribute(name, value === true ? "" : value);
  }
  return fill(made, children);
}

function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) parent.append(child);
  return parent;
}

const ICONS = {
  previous: "M10 3 5 8l5 5",
  next: "m6 3 5 5-5 5",
  theme: "M8 2a6 6 0 1 0 6 6.6A4.6 4.6 0 0 1 8 2z",
  help: "M5.5 5.8a2.5 2.5 0 1 1 3.7 2.2C8.4 8.5 8 9 8 10m0 2.7v.1",
  link: "m6.5 9.5 3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
  shield: "M8 2 3 4v4c0 3 2 5 5 6 3-1 5-3 5-6V4z",
  problem: "M8 2.5 2 13h12zM8 7v2.3m0 1.9v.1",
};

function icon(name) {
  return el("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, el("path", { d: ICONS[name] }));
}

function iconButton(name, label, onclick) {
  return el("button", { type: "button", class: "square", "aria-label": label, title: label, onclick }, icon(name));
}

function badge(text, tone) {
  return el("span", { class: `badge ${tone ?? ""}` }, text);
}

function statusBadge(status) {
  return badge(status, { ok: "good", failed: "bad", running: "info" }[status]);
}

function facts(pairs) {
  return el("dl", { class: "v-facts" }, pairs.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function note(...children) {
  return el("p", { class: "v-note" }, children);
}
