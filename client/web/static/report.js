// A batch's report: why its jobs failed, and what they used.
import { histogram } from "./charts.js";
import { awaited, card, count, dim, h, table } from "./dom.js";
import { failureTable, jobLink } from "./tables.js";

const UNITS = { time: [[3600, " h"], [60, " min"], [1, " s"]], cores: [[1, ""]], size: [[1024, " GiB"], [1, " MiB"]] };

function amount(resource, size) {
  const units = UNITS[resource] ?? UNITS.size, [perUnit, unit] = units.find(([least]) => size >= least) ?? units.at(-1);
  return (size / perUnit).toLocaleString("en", { maximumFractionDigits: size / perUnit < 10 ? 2 : size / perUnit < 100 ? 1 : 0 }) + unit;
}

const ids = (schedd, group) => h("span", { class: "ids" },
  group.ids.map((id) => [jobLink(schedd, id), " "]),
  group.count > group.ids.length && dim(`and ${count(group.count - group.ids.length)} more`));

const failures = (schedd, report) => [
  table([
    ["Jobs", (group) => h("b", { class: "failed" }, `${count(group.count)} failed`)],
    ["Cause", (group) => group.cause, "text note"],
    ["Which", (group) => ids(schedd, group), "text"],
    ["The first one's error file", (group) => group.error_file, "text minor"],
  ], report.failures, "", (group) => group.cause),
  report.more_failures > 0 && h("p", { class: "dim" }, `${count(report.more_failures)} more failed in other ways.`),
];

const uses = (report) => table([
  ["Used", (use) => h("b", {}, use.resource), "wide"],
  ...["Least", "Median", "Most", "Requested"].map((name) =>
    [name, (use) => use[name.toLowerCase()] !== null && amount(use.resource, use[name.toLowerCase()]), "number labelled"]),
  ["Jobs, from 0 to the most", (use) => histogram(use.histogram, `Jobs by their use of ${use.resource}`), "wide"],
], report.uses);

export const reportCard = (schedd, batch, answer) => card("report", "Report", null, awaited(answer, (report) => {
  const requests = Object.entries(report.next_requests).map(([name, value]) => `${name} = ${value}`);
  const remark = (group, words) => group.count > 0 && h("p", {}, `${count(group.count)} ${words}: `, ids(schedd, group));
  return [
    report.sample > 0 && h("p", { class: "dim" }, `The batch is large, so this is of ${count(report.sample)} of its jobs. pycondor report reads them all.`),
    report.forgotten > 0 && h("p", { class: "dim" }, `${count(report.forgotten)} of its jobs are no longer in the history.`),
    report.failed_nodes.length > 0 && failureTable(schedd, report.failed_nodes, `${batch.dag}.0`),
    report.failures.length > 0 && failures(schedd, report),
    remark(report.reruns, "were rerun, and count by their latest run"),
    remark(report.restarts, "started more than once"),
    report.uses.length > 0 ? uses(report) : !report.forgotten && h("p", { class: "dim" }, "None of its jobs has run to its end."),
    requests.length > 0 && [h("p", {}, batch.is_active ? "So far, these would fit:" : "Next time, ask for:"), h("pre", { class: "command" }, requests.join("\n"))],
  ];
}));
