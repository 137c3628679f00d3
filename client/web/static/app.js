// Signing in, following the address, and asking again while the page is in view.
import { banner, clock, dim, href } from "./dom.js";
import { batches, overview, search } from "./page-batches.js";
import { job, jobs, node } from "./page-jobs.js";
import { machine, machines } from "./page-machines.js";
import { arrive, hasContent, show } from "./visits.js";

// A page is a function from the server's answer, and the query in the address, to its title and its content.
// With it goes the tab under which it belongs.
const PAGES = new Map(Object.entries({
  overview: [overview, "overview"], batches: [batches, "batches"], search: [search, ""],
  jobs: [jobs, "jobs"], job: [job, "jobs"], node: [node, "jobs"],
  machines: [machines, "machines"], machine: [machine, "machines"],
}));
const REFRESH_MS = 2000, SOON_MS = 500, TIMEOUT_MS = 15000;
const [main, alarm, login, find, pulse, refusal] =
  ["main", "#alarm", "#login", "#find", "#pulse", "#refusal"].map((name) => document.querySelector(name));
let timer, latest = 0;

function setAlarm(words) {
  if (alarm.textContent !== words) alarm.textContent = words;
  alarm.hidden = !words;
  main.classList.toggle("stale", Boolean(words));
}

async function ask(name, search) {
  try {
    const response = await fetch(`api/${name}?${search}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : { status: response.status, error: await response.text() };
  } catch {
    return { isCutOff: true };
  }
}

const isAwaited = (answer) =>
  answer.pending || answer.is_awaited || Object.values(answer).some((part) => part?.value === null && !part.error);

async function refresh() {
  clearTimeout(timer);
  const [path, words = ""] = location.hash.slice(1).split(/\?(.*)/s), turn = ++latest;
  const name = PAGES.has(path) ? path : "overview", [page, tabName] = PAGES.get(name);
  for (const tab of document.querySelectorAll("header nav a")) tab.setAttribute("aria-current", tab.hash === `#${tabName}`);
  const answer = await ask(name, words);
  if (turn !== latest) return;
  login.hidden = answer.status !== 401;
  main.hidden = !login.hidden;
  setAlarm(answer.isCutOff ? "pycondor web does not answer. This page keeps trying."
    : answer.down ? `The pool is down or out of reach, and this page keeps trying: ${answer.down}` : "");
  if (!login.hidden) return login.elements[0].focus();
  timer = setTimeout(() => document.hidden || refresh(), isAwaited(answer) ? SOON_MS : REFRESH_MS);
  if (answer.isCutOff || answer.down) return hasContent() || show("No answer", []);
  if (answer.error) return show("Not available", banner(answer.error));
  // A page that shrank to a few words would lose its scroll.
  if (isAwaited(answer) && hasContent()) return;
  if (answer.pending) return show("Asking the pool", dim("Asking the pool…"), { isPartial: true });
  const { title, content, goTo } = page(answer, Object.fromEntries(new URLSearchParams(words)));
  if (goTo) return location.replace(goTo);
  show(title, content, { isPartial: isAwaited(answer) });
  pulse.textContent = `Updated ${clock(Date.now() / 1000, { second: "2-digit" })}`;
}

async function signIn(token) {
  const request = { method: "POST", headers: { Authorization: `Bearer ${token.trim().replace(/[^!-~]/g, "?")}` } };
  const response = await fetch("api/session", request).catch(() => null);
  refusal.textContent = response?.status === 401 ? "That is not the token." : "";
  refresh();
}

function follow() {
  const token = location.hash.match(/^#token=(.*)/s)?.[1];
  if (token !== undefined) history.replaceState(null, "", location.pathname);
  arrive();
  token === undefined ? refresh() : signIn(token);
}

function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(form.elements[0].value.trim());
    form.reset();
  });
}

onSubmit(login, signIn);
onSubmit(find, (words) => words && (location.hash = href("search", { find: words })));
addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
follow();
