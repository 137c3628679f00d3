// Each page is a function from the server's answer, and the query in the address, to its content.
import { bar, chart, sparkline } from "./charts.js";
import { graph } from "./dag.js";
import { awaited, badge, banner, card, count, date, dim, h, head, href, legend, link, pager, table, tabs } from "./dom.js";

const SPANS = [["1", "1 h"], ["6", "6 h"], ["24", "24 h"]];
const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);
const gib = (mib) => count(Math.round((mib || 0) / 102.4) / 10);
const figure = (name, of) => [name, (row) => (of(row) ? count(of(row)) : dim("–")), "number"];
const spans = (page, query) => tabs(page, query, "hours", SPANS, query.hours || "1");
const tile = (name, value, note, tone = "") =>
  h("div", { class: `card tile ${tone}` }, dim(name), h("b", {}, value), h("small", {}, note));

function progress({ counts }) {
  const { done, failed, removed, running, held } = counts, total = sum(counts);
  return [bar({ done, failed, removed, running, held }, total), h("small", {}, `${count(done)} of ${count(total)}`)];
}

function batchName({ schedd, user, name, dag, reasons, counts }) {
  return [
    link(name, "jobs", { schedd, user, batch: name }),
    dag > 0 && [dim(" · "), link("graph", "job", { schedd, id: `${dag}.0` })],
    reasons.map(([state, why, jobs]) => h("div", { class: `reason ${state}` }, h("b", {}, `${count(jobs)} ${state}`), `: ${why}`)),
    ["failed", "removed"].map((how) => counts[how] > 0 && h("div", { class: `reason ${how}` }, h("b", {}, `${count(counts[how])} ${how}`))),
    counts.unborn > 0 && h("div", { class: "reason" }, `${count(counts.unborn)} more are kept back by max_idle or max_materialize`),
  ];
}

function overview(pool, query) {
  const { total, used, jobs, machines, timeline, users } = pool;
  const states = Object.entries(machines).map(([state, number]) => `${count(number)} ${state}`).join(", ");
  const having = (state) => {
    const number = users.filter((user) => user[state]).length;
    return number ? `of ${count(number)} user${number > 1 ? "s" : ""}` : "";
  };
  return [
    pool.problems.map(banner),
    h("div", { class: "tiles" },
      tile("Machines", count(sum(machines)), states),
      pool.out > 0 && tile("Out of service", count(pool.out), link("See why", "machines"), "held"),
      tile("Cores claimed", count(used.cores), `of ${count(total.cores)}`),
      tile("GiB claimed", gib(used.memory), `of ${gib(total.memory)}`),
      total.gpus > 0 && tile("GPUs claimed", count(used.gpus), `of ${count(total.gpus)}`),
      ["running", "idle", "held"].map((state) => tile(`Jobs ${state}`, count(jobs[state]), having(state), jobs[state] ? state : ""))),
    h("div", { class: "pair" },
      card("Cores", [legend({ running: "claimed", cores: "in the pool" }), spans("overview", query)],
        chart(timeline, { cores: "cores", running: "claimed" }, "Cores over time")),
      card("Jobs", [legend({ running: "running", idle: "idle", held: "held" }), spans("overview", query)],
        chart(timeline, { idle: "idle", held: "held", running: "running" }, "Jobs over time"))),
    card(query.user ? `Batches of ${query.user}` : "Batches", query.user && link("Show everyone's", "overview"),
      table([
        ["Batch", batchName, "text"],
        ["User", (batch) => batch.user],
        pool.submit_nodes.length > 1 && ["Submit node", (batch) => batch.schedd],
        ["Submitted", (batch) => date(batch.submitted)],
        ["Done", progress],
        ...["Running", "Idle", "Held"].map((name) => figure(name, (batch) => batch.counts[name.toLowerCase()])),
      ], pool.batches, "No jobs are queued."),
      pager("overview", query, pool)),
    users.length > 0 && card("Users", null, table([
      ["User", (user) => link(user.name, "overview", { user: user.name })],
      ["Cores", (user) => [bar({ running: user.cores }, total.cores), count(user.cores)]],
      ...["Batches", "Running", "Idle", "Held"].map((name) => figure(name, (user) => user[name.toLowerCase()])),
    ], users)),
  ];
}

const explanation = (why) => awaited(why, ({ reason, details, remedy }) => [
  h("div", {}, reason),
  details.length > 0 && h("pre", {}, details.join("\n")),
  remedy && h("pre", { class: "command" }, remedy),
]);

function machines(pool, query) {
  const use = (key, shown) => ({ used, total }) =>
    total[key] > 0 && [bar({ running: used[key] }, total[key]), h("small", {}, `${shown(used[key])} of ${shown(total[key])}`)];
  const note = ({ silent_since, note, users }) => silent_since ? `silent since ${date(silent_since)}`
    : note || Object.entries(users).map(([user, cores]) => `${user} (${cores})`).join(", ");
  return [
    pool.outages.length > 0 && card("Out of service", pool.more_outages > 0 && dim(`and ${count(pool.more_outages)} more`), table([
      ["Node", (outage) => outage.machine],
      ["Cause", (outage) => outage.state.toLowerCase()],
      ["Since", (outage) => date(outage.since)],
      ["By", (outage) => outage.user || dim("–")],
      ["Reason", (outage) => outage.reason || dim("–"), "text"],
    ], pool.outages)),
    card(query.find ? `Machines that match “${query.find}”` : "Machines", [query.find && link("Show all", "machines"), spans("machines", query)],
      table([
        ["Machine", ({ name, system }) => [link(name, "machines", { find: name }), " ", h("small", {}, system)]],
        ["State", (machine) => badge(machine.state)],
        ["Cores", use("cores", count)],
        ["Memory (GiB)", use("memory", gib)],
        pool.machines.some((machine) => machine.total.gpus) && ["GPUs", use("gpus", count)],
        ["Use over time", (machine) => sparkline(machine.use)],
        ["Users, or reason", note, "text"],
      ], pool.machines, "There are none."),
      pager("machines", query, pool)),
    pool.why && card(`What ${pool.machines[0].name} is doing`, null, explanation(pool.why)),
  ];
}

function jobs({ schedd, submit_nodes, problems, counts, page }, { after, ...query }) {
  const states = ["running", "idle", "held"].map((state) => [state, `${count(counts[state])} ${state}`]);
  return [
    problems.map(banner),
    head(h("h1", {}, query.batch || "Jobs"), query.user && dim(`of ${query.user}`),
      submit_nodes.length > 1 && tabs("jobs", query, "schedd", submit_nodes.map((name) => [name, name]), schedd)),
    card(null, null,
      head(tabs("jobs", query, "state", [["", `${count(sum(counts))} queued`], ...states, ["finished", "latest finished"]], query.state || ""), dim("")),
      awaited(page, ({ jobs, next }) => [
        table([
          ["Job", (job) => link(job.id, "job", { schedd, id: job.id })],
          ["User", (job) => job.user],
          ["State", (job) => badge(job.state)],
          ["Command", (job) => [job.node && dim(`${job.node}: `), job.command], "text"],
          ["Submitted", (job) => date(job.submitted)],
          ["Run time", (job) => job.ran],
          ["Reason or place", (job) => job.note, "text"],
        ], jobs, "There are none."),
        head(after && link("← First", "jobs", query), next && link("Next →", "jobs", { ...query, after: next })),
      ])),
  ];
}

function job({ schedd, job, why, story }) {
  const { dag } = job;
  const facts = { User: job.user, Command: job.command, Submitted: date(job.submitted), "Run time": job.ran, ...job.facts };
  return [
    head(h("h1", {}, `Job ${job.id}`), badge(job.state), !why && dim(job.note),
      job.parent > 0 && link(`Node ${job.node} of DAG ${job.parent}`, "job", { schedd, id: `${job.parent}.0` })),
    why && card("Why it waits", null, explanation(why)),
    dag && card(`${count(dag.done)} of ${count(dag.total)} nodes done${dag.failed ? `, ${count(dag.failed)} failed` : ""}`,
      legend(Object.fromEntries(["done", "running", "idle", "held", "failed", "waiting"].map((tone) => [tone, tone]))),
      dag.nodes
        ? h("div", { class: "scroll graph" }, graph(dag, (node) => href("job", { schedd, id: job.id, node })))
        : [bar({ done: dag.done, failed: dag.failed }, dag.total), dim("It has no graph: it is too large, or has yet to start.")]),
    card(null, null, h("dl", {}, Object.entries(facts).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))))),
    card("Story", null, awaited(story, (lines) => table([
      ["Time", (line) => date(line.time, { second: "2-digit" })],
      ["Daemon", (line) => dim(line.who)],
      ["What happened", (line) => line.text, "text"],
    ], lines, "The logs say nothing of it yet."))),
  ];
}

export const PAGES = new Map(Object.entries({ overview, machines, jobs, job }));
