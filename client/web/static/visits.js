// Showing a page so that the reader keeps their place, through a refresh and after Back or Forward.
import { h, patch } from "./dom.js";

const MOST_VISITS = 30;
const main = document.querySelector("main");
// A visit is one entry of the browser's history. It keeps its content, so that Back has it at once.
const visits = new Map();
let current, shown;

history.scrollRestoration = "manual";

const focusedLink = () => (main.contains(document.activeElement) ? document.activeElement : null);

// A link loses the focus when its row moves.
function refocus(link) {
  const target = link?.getAttribute("href");
  const same = link?.isConnected ? link : target && [...main.querySelectorAll("a")].find((each) => each.getAttribute("href") === target);
  if (same && same !== document.activeElement) same.focus({ preventScroll: true });
}

function bringBack(visit) {
  if (shown) {
    const boxes = [...main.querySelectorAll(".scroll")].map((box) => [box, box.scrollLeft, box.scrollTop]);
    Object.assign(shown, { top: scrollY, focus: focusedLink(), boxes });
  }
  shown = visit;
  main.replaceChildren(visit.content);
  document.title = visit.title;
  for (const [box, left, top] of visit.boxes) box.scrollTo(left, top);
  scrollTo(0, visit.top);
  refocus(visit.focus);
}

// To be called whenever the address has changed.
export function arrive() {
  current = visits.get(history.state);
  if (!current) history.replaceState(Math.random(), "");
  current ??= { top: 0, boxes: [] };
  visits.delete(history.state);
  visits.set(history.state, current);
  if (visits.size > MOST_VISITS) visits.delete(visits.keys().next().value);
  if (current.content) bringBack(current);
}

export const hasContent = () => Boolean(current.content) && !current.isPartial;

export function show(title, content, { isPartial = false } = {}) {
  const fresh = h("div", {}, content), focus = focusedLink();
  Object.assign(current, { title: `${title} · pycondor`, isPartial });
  if (!current.content) return bringBack(Object.assign(current, { content: fresh }));
  document.title = current.title;
  patch(current.content, fresh);
  refocus(focus);
}
