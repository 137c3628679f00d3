// All that comes from the pool enters the page as text nodes or attributes, never as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// What an element stands for. A row or a link is never turned into another, which would take over its focus.
const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("data-key") ?? node.getAttribute?.("href") ?? ""}`;

// Changes only what differs, so that a refresh keeps the focus, the selection and the scroll.
export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const unused = new Map();
  for (const child of [...old.childNodes].reverse()) (unused.get(keyOf(child)) ?? unused.set(keyOf(child), []).get(keyOf(child))).push(child);
  const wanted = [...fresh.childNodes].map((child) => {
    const same = unused.get(keyOf(child))?.pop();
    if (same) patch(same, child);
    return same ?? child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const child of wanted) child === next ? (next = next.nextSibling) : old.insertBefore(child, next);
}

export const href = (page, query = {}) =>
  `#${page}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
export const link = (text, page, query) => h("a", { href: href(page, query) }, text);
export const count = (number) => (number || 0).toLocaleString("en");
export const clock = (time, more) =>
  new Date(time * 1000).toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...more });
export const date = (time, more) => clock(time, { month: "short", day: "numeric", ...more });
export const dim = (text) => h("span", { class: "dim" }, text);
export const badge = (state) => h("span", { class: `badge ${state}` }, state);
export const banner = (text) => h("p", { class: "banner" }, text);
export const empty = (text) => h("p", { class: "dim empty" }, text);
export const head = (...parts) => h("div", { class: "head" }, parts);
// `key` tells it from its neighbours, which come and go.
export const card = (key, title, aside, ...body) =>
  h("section", { class: "card", "data-key": key }, title && head(h("h2", {}, title), aside), body);
export const legend = (names) =>
  h("div", { class: "legend" }, Object.entries(names).map(([tone, name]) => h("span", { class: tone }, name)));
export const facts = (values) =>
  h("dl", {}, Object.entries(values).map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

// The room inside a card that spans the page, in pixels.
export const isNarrow = () => matchMedia("(max-width: 720px)").matches;
export const cardWidth = () => Math.min(document.documentElement.clientWidth, 1280) - (isNarrow() ? 46 : 82);

// `choices` are pairs of a value for `key` and its label.
export const tabs = (page, query, key, choices, current) =>
  h("nav", {}, choices.map(([value, label]) =>
    h("a", { href: href(page, { ...query, page: "", [key]: value }), "aria-current": value === current }, label)));

// A column is its heading, a function from a row to its cell, and perhaps classes.
// On a narrow screen a row wraps, and a cell with the class `labelled` shows its heading.
export function table(columns, rows, ifEmpty, keyOfRow) {
  if (!rows.length) return empty(ifEmpty);
  const used = columns.filter(Boolean);
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, used.map(([name, , kind = ""]) => h("th", { class: kind }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", keyOfRow ? { "data-key": keyOfRow(row) } : {},
      used.map(([name, cell, kind = ""]) => h("td", { class: kind, "data-label": name }, cell(row))))))));
}

export const pager = (name, query, { page, pages }) =>
  pages > 1 && h("div", { class: "head pager" },
    page > 2 && link("First", name, { ...query, page: "" }),
    page > 1 && link("← Previous", name, { ...query, page: page - 1 }),
    dim(`Page ${count(page)} of ${count(pages)}`),
    page < pages && link("Next →", name, { ...query, page: page + 1 }));

// For an answer that may have failed, or be on its way.
export const awaited = ({ value, error }, show) =>
  value ? show(value) : error ? banner(error) : h("p", { class: "dim" }, "Asking…");
