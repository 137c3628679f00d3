// The jobs of a queue or a batch, one job, and one node of a DAG.
import { graph, STATES } from "./dag.js";
import { awaited, badge, card, count, date, dim, facts, h, head, href, legend, link, pager, table, tabs } from "./dom.js";
import { reportCard } from "./report.js";
import { explanation, failureTable, jobLink, jobTable, notices, otherStates, progress, reasons, unlessUnknown } from "./tables.js";

const FILTERS = ["queued", "running", "idle", "held", "failed", "finished"];

const batchCard = (batch) => card("batch", null, null,
  head(h("span", {}, progress(batch.counts, batch.dag ? " nodes succeeded" : " succeeded")), otherStates(batch),
    batch.dag > 0 && jobLink(batch.schedd, `${batch.dag}.0`, "See the graph")),
  reasons(batch));

export function jobs(answer, query) {
  const { schedd, submit_nodes, counts, batch, page } = answer, title = query.batch || "Jobs";
  const filters = page && FILTERS.map((state) => [state, `${count(counts[state])} ${state}`]);
  const content = [
    notices(answer),
    head(h("h1", {}, title), query.user && dim(`of ${query.user}`),
      submit_nodes.length > 1 && (query.batch ? dim(`on ${schedd}`) : tabs("jobs", query, "schedd", submit_nodes.map((name) => [name, name]), schedd))),
    batch && [batchCard(batch), reportCard(schedd, batch, answer.report)],
    page && card("jobs", null, null,
      tabs("jobs", { ...query, schedd }, "state", filters, answer.state),
      awaited(page, ({ jobs, forgotten }) => [
        jobTable(jobs, schedd, forgotten ? "" : unlessUnknown(answer, "There are none.", { needsHistory: ["failed", "finished"].includes(answer.state) })),
        forgotten > 0 && h("p", { class: "dim" }, `${count(forgotten)} of this page's jobs are no longer in the history.`),
      ]),
      pager("jobs", { ...query, schedd, state: answer.state }, answer.paging)),
  ];
  return { title: title + (query.state ? `: ${query.state}` : ""), content };
}

function dagCards(schedd, { id, dag }) {
  const { total, succeeded, failed, futile } = dag, nodeHref = (name) => href("node", { schedd, dag: id, name });
  const heading = `${count(succeeded)} of ${count(total)} nodes done${failed ? `, ${count(failed)} failed` : ""}${futile ? `, ${count(futile)} cannot run` : ""}`;
  return [
    dag.failures.length > 0 && card("failures", "Failures", null, failureTable(schedd, dag.failures, id)),
    card("graph", heading, legend({ succeeded: "done", running: "running", idle: "idle", held: "held", failed: "failed", waiting: "waiting" }),
      dag.nodes ? h("div", { class: "scroll graph" }, graph(dag, nodeHref))
        : [progress({ succeeded, others: total - succeeded }), h("p", { class: "dim" }, "It has no graph: it is too large, or has yet to start.")]),
  ];
}

export function job({ schedd, job, batch, why, story }) {
  const { user, machine, parent } = job;
  const content = [
    head(h("h1", {}, `Job ${job.id}`), badge(job.state), !why && h("span", { class: "note" }, job.note),
      parent > 0 && [link(`Node ${job.node}`, "node", { schedd, dag: `${parent}.0`, name: job.node }), jobLink(schedd, `${parent}.0`, `of DAG ${parent}`)]),
    why && card("why", "Why it waits", null, explanation(why)),
    job.dag && dagCards(schedd, job),
    card("facts", null, null, facts({
      User: user, Command: job.command, Batch: batch ? link(job.batch || batch, "jobs", { schedd, user, batch }) : job.batch,
      "Rerun of": job.rerun_of && jobLink(schedd, job.rerun_of), "Submit node": schedd, Submitted: date(job.submitted), "Run time": job.ran,
      Machine: machine && link(machine, "machine", { name: machine }), ...job.facts,
    })),
    card("story", "Story", null, awaited(story, (lines) => table([
      ["Time", (line) => date(line.time, { second: "2-digit" }), "minor"],
      ["Daemon", (line) => dim(line.who), "minor"],
      ["What happened", (line) => line.text, "text"],
    ], lines, "The logs say nothing of it yet."))),
  ];
  return { title: `Job ${job.id}, ${job.state}`, content };
}

export function node(answer, { name = "" }) {
  const { schedd, dag, failures } = answer, [tone, words] = STATES[answer.letter || (failures.length ? "f" : "")] ?? [];
  const content = [
    head(h("h1", {}, `Node ${name}`), tone && h("span", { class: `badge ${tone}` }, words), jobLink(schedd, dag, `of DAG ${parseInt(dag)}`)),
    failures.length > 0 && card("failures", "Why it failed", null, failureTable(schedd, failures)),
    card("jobs", "Its jobs", null, awaited(answer.page, ({ jobs, count: all }) => [
      jobTable(jobs, schedd, unlessUnknown(answer, "This run of the DAG has no job of it in the queue or the history.", { needsHistory: true })),
      all > jobs.length && h("p", { class: "dim" }, `${count(all - jobs.length)} more are not shown.`),
    ])),
  ];
  return { title: `Node ${name}`, content };
}
