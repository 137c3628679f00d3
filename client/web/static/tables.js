// The tables and remarks that several pages have. What matters most comes first, as a narrow screen wraps the rest.
import { bar, sparkline } from "./charts.js";
import { awaited, badge, banner, count, date, dim, h, link, table, tabs } from "./dom.js";

const SPANS = [["1", "1 h"], ["6", "6 h"], ["24", "24 h"]];
const STATE_WORDS = {
  failed: "failed", held: "held", futile: "cannot run", removed: "removed", running: "running", idle: "idle",
  unborn: "kept back by max_idle or max_materialize", unknown: "not known",
};

export const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);
export const gib = (mib) => count(Math.round((mib || 0) / 102.4) / 10);
export const spans = (page, query) => tabs(page, query, "hours", SPANS, query.hours || "1");
export const notices = ({ problems }) => h("div", { class: "notices" }, problems.map(banner));
export const jobLink = (schedd, id, text = id) => link(text, "job", { schedd, id });

// A queue that does not answer is not an empty one.
export const unlessUnknown = (answer, words, { needsHistory = false } = {}) =>
  answer.has_all_queues && (answer.has_all_history || !needsHistory) ? words : "This is not known until every submit node has answered.";

export const explanation = (why) => awaited(why, ({ reason, details, remedy }) => [
  h("div", {}, reason),
  details.length > 0 && h("pre", {}, details.join("\n")),
  remedy && h("pre", { class: "command" }, remedy),
]);

// Only successes fill the bar.
export function progress(counts, unit = "") {
  const total = sum(counts);
  return h("span", { class: "progress" }, bar("succeeded", counts.succeeded, total), `${count(counts.succeeded)} of ${count(total)}${unit}`);
}

// A count that one of the batch's reasons gives is not repeated.
export function otherStates({ counts, reasons, has_failed_dag }) {
  const isShown = (state) => counts[state] > 0 && !reasons.some(([own, , jobs]) => own === state && jobs === counts[state]);
  return h("div", { class: "states" },
    has_failed_dag && !counts.failed && h("b", { class: "failed" }, "the DAG failed"),
    Object.entries(STATE_WORDS).map(([state, words]) => isShown(state) && h("b", { class: state }, `${count(counts[state])} ${words}`)));
}

export const reasons = (batch) => batch.reasons.map(([state, why, jobs]) =>
  h("div", { class: `reason ${state}` }, h("b", {}, `${count(jobs)} ${state}`), `: ${why}`));

const otherNames = ({ first, count: all }) =>
  all > 0 && h("div", {}, h("small", {}, `with ${first.join(", ")}`, all > first.length && ` and ${count(all - first.length)} more`));

const batchName = ({ schedd, user, name, dag, other_names }) =>
  [link(name, "jobs", { schedd, user, batch: name }), dag > 0 && [dim(" · "), jobLink(schedd, `${dag}.0`, "graph")], otherNames(other_names)];

export const batchTable = (batches, answer, ifEmpty) => table([
  ["Batch", batchName, "name"],
  ["Succeeded", (batch) => progress(batch.counts, batch.dag ? " nodes" : ""), "wide"],
  ["The others", (batch) => [otherStates(batch), reasons(batch)], "text"],
  ["User", (batch) => batch.user, "minor"],
  answer.submit_nodes.length > 1 && ["Submit node", (batch) => batch.schedd, "minor"],
  ["Submitted", (batch) => date(batch.submitted), "minor labelled"],
  batches.some((batch) => !batch.is_active) && ["Ended", (batch) => !batch.is_active && batch.ended > 0 && date(batch.ended), "minor labelled"],
], batches, ifEmpty, (batch) => JSON.stringify([batch.schedd, batch.user, batch.name]));

// Without a `schedd`, each job names its own, and its batch is shown too.
export const jobTable = (jobs, schedd, ifEmpty) => table([
  ["Job", (job) => jobLink(schedd ?? job.schedd, job.id)],
  ["State", (job) => badge(job.state)],
  jobs.some((job) => job.note) && ["Reason or place", (job) => job.note, "text note"],
  ["Command", (job) => [job.node && dim(`${job.node}: `), job.command], "text"],
  !schedd && jobs.some((job) => job.batch) && ["Batch", (job) => job.batch, "text minor"],
  ["User", (job) => job.user, "minor"],
  !schedd && ["Submit node", (job) => job.schedd, "minor"],
  ["Submitted", (job) => date(job.submitted), "minor labelled"],
  ["Run time", (job) => job.ran, "minor labelled"],
], jobs, ifEmpty, (job) => `${job.schedd} ${job.id}`);

// With the id of their `dag`, each names its node. The words begin with "job 12.3" if a job failed.
export const failureTable = (schedd, failures, dag) => h("div", { class: "scroll limited" }, table([
  dag && ["Node", ({ node }) => link(node, "node", { schedd, dag, name: node }), "name"],
  ["What failed", ({ job, what }) => (job && what.startsWith(`job ${job} `) ? ["job ", jobLink(schedd, job), what.slice(job.length + 4)] : what), "text"],
  ["Error file", (failure) => failure.error_file, "text minor"],
], failures));

export const claimed = (key, shown) => ({ used, total }) =>
  total[key] > 0 && h("span", { class: "progress" }, bar("running", used[key], total[key]), `${shown(used[key])} of ${shown(total[key])}`);

export const machineNote = ({ silent_since, note, users }) => silent_since ? `silent since ${date(silent_since)}`
  : note || Object.entries(users).map(([user, cores]) => `${user} (${cores})`).join(", ");

export const machineTable = (machines, ifEmpty) => table([
  ["Machine", ({ name, system }) => [link(name, "machine", { name }), " ", h("small", {}, system)]],
  ["State", (machine) => badge(machine.state)],
  ["Users, or reason", machineNote, "text note"],
  ["Cores", claimed("cores", count), "wide labelled"],
  ["Memory (GiB)", claimed("memory", gib), "wide labelled"],
  machines.some((machine) => machine.total.gpus) && ["GPUs", claimed("gpus", count), "wide labelled"],
  ["Use over time", (machine) => sparkline(machine.use), "wide labelled"],
], machines, ifEmpty, (machine) => machine.name);

export const outageTable = (outages) => table([
  ["Node", (outage) => outage.machine],
  ["Cause", (outage) => outage.state.toLowerCase()],
  ["Reason", (outage) => outage.reason, "text"],
  ["Since", (outage) => date(outage.since), "minor labelled"],
  ["By", (outage) => outage.user, "minor labelled"],
], outages);
