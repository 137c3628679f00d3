// The pages that list batches: the overview, all batches, and what a search finds.
import { bar, chart } from "./charts.js";
import { card, count, dim, empty, h, head, href, legend, link, pager, table, tabs } from "./dom.js";
import { batchTable, gib, jobTable, machineTable, notices, outageTable, spans, sum, unlessUnknown } from "./tables.js";

const FILTERS = [["", "all"], ["active", "in progress"], ["finished", "finished"], ["failed", "with failures"]];
const figure = (name) => [name, (user) => user[name.toLowerCase()] > 0 && count(user[name.toLowerCase()]), "number labelled"];
const tile = (name, value, note, tone = "") =>
  h("div", { class: `card tile ${tone}`, "data-key": name }, dim(name), h("b", {}, value), h("small", {}, note));

function jobsTile(pool, state) {
  const users = pool.users.filter((user) => user[state]).length;
  const note = !pool.has_all_queues ? "some are not known" : users ? `of ${count(users)} user${users > 1 ? "s" : ""}` : "";
  const value = pool.has_all_queues ? count(pool.jobs[state]) : pool.jobs[state] ? `${count(pool.jobs[state])}+` : "?";
  return tile(`Jobs ${state}`, value, note, pool.jobs[state] ? state : "");
}

export function overview(pool, query) {
  const { total, used, machines, timeline, users } = pool, { user } = query, whose = user ? ` of ${user}` : "";
  const states = Object.entries(machines).map(([state, number]) => `${count(number)} ${state}`).join(", ");
  const content = [
    notices(pool),
    h("div", { class: "tiles" },
      tile("Machines", count(sum(machines)), states),
      pool.out > 0 && tile("Out of service", count(pool.out), link("See why", "machines"), "held"),
      tile("Cores claimed", count(used.cores), `of ${count(total.cores)}`),
      tile("GiB claimed", gib(used.memory), `of ${gib(total.memory)}`),
      total.gpus > 0 && tile("GPUs claimed", count(used.gpus), `of ${count(total.gpus)}`),
      ["running", "idle", "held"].map((state) => jobsTile(pool, state))),
    h("div", { class: "pair" },
      card("cores", "Cores", [legend({ running: "claimed", cores: "in the pool" }), spans("overview", query)],
        chart(timeline, { cores: "cores", running: "claimed" }, "Cores over time")),
      card("jobs", "Jobs", [legend({ running: "running", idle: "idle", held: "held" }), spans("overview", query)],
        chart(timeline, { idle: "idle", held: "held", running: "running" }, "Jobs over time", { isPartial: (point) => point.lacks_a_queue }))),
    card("active", `Batches${whose} in progress`, user && link("Show everyone's", "overview"),
      batchTable(pool.batches, pool, unlessUnknown(pool, "No jobs are waiting or running.")),
      pager("overview", query, pool.paging)),
    pool.finished.length > 0 && card("finished", `Batches${whose} that finished last`,
      [link("All", "batches", { user, state: "finished" }), link("With failures", "batches", { user, state: "failed" })],
      batchTable(pool.finished, pool)),
    users.length > 0 && card("users", "Users", null, table([
      ["User", ({ name }) => link(name, "overview", { user: name })],
      ["Cores", ({ cores }) => h("span", { class: "progress" }, bar("running", cores, total.cores), count(cores)), "labelled"],
      ...["Batches", "Running", "Idle", "Held"].map(figure),
    ], users, "", ({ name }) => name)),
  ];
  return { title: `Overview${whose}`, content };
}

export function batches(pool, query) {
  const title = `Batches${query.user ? ` of ${query.user}` : ""}${query.find ? ` that match “${query.find}”` : ""}`;
  const content = [
    notices(pool),
    head(h("h1", {}, title), (query.user || query.find) && link("Show all", "batches", { state: query.state })),
    card("batches", null, null,
      tabs("batches", query, "state", FILTERS, query.state || ""),
      batchTable(pool.batches, pool, unlessUnknown(pool, "There are none.", { needsHistory: true })),
      pager("batches", query, pool.paging)),
  ];
  return { title, content };
}

export function search(found, { find = "" }) {
  const { batches, machines: { machines, outages, paging } } = found, jobs = found.jobs ?? [];
  // A submit node that is silent may have a job of that number too.
  if (jobs.length === 1 && found.has_all_queues && !batches.some(({ name }) => name === find)) {
    return { goTo: href("job", { schedd: jobs[0].schedd, id: jobs[0].id }) };
  }
  const title = `Search for “${find}”`;
  const nothing = found.jobs ? "No batch or machine has that name, and no queue or history has that job." : "No batch or machine has that name.";
  const content = [
    notices(found),
    head(h("h1", {}, title)),
    jobs.length > 0 && card("jobs", "Jobs", null, jobTable(jobs)),
    batches.length > 0 && card("batches", "Batches", found.paging.pages > 1 && link("See all", "batches", { find }), batchTable(batches, found)),
    machines.length > 0 && card("machines", "Machines", paging.pages > 1 && link("See all", "machines", { find }), machineTable(machines)),
    outages.length > 0 && card("outages", "Out of service", null, outageTable(outages)),
    [jobs, batches, machines, outages].every((rows) => !rows.length) && empty(unlessUnknown(found, nothing, { needsHistory: true })),
  ];
  return { title, content };
}
