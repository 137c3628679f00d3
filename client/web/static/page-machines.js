// All machines, and one machine.
import { chart } from "./charts.js";
import { awaited, badge, card, count, dim, facts, h, head, legend, link, pager } from "./dom.js";
import { claimed, explanation, gib, jobTable, machineNote, machineTable, notices, outageTable, spans, unlessUnknown } from "./tables.js";

export function machines(pool, query) {
  const title = query.find ? `Machines that match “${query.find}”` : "Machines";
  const content = [
    pool.outages.length > 0 && card("outages", "Out of service", pool.more_outages > 0 && dim(`and ${count(pool.more_outages)} more`), outageTable(pool.outages)),
    card("machines", title, [query.find && link("Show all", "machines"), spans("machines", query)],
      machineTable(pool.machines, "There are none."),
      pager("machines", query, pool.paging)),
  ];
  return { title, content };
}

export function machine(answer, query) {
  const { machine, outages, timeline } = answer;
  const use = (key, title) => card(key, title, [legend({ running: "claimed" }), spans("machine", query)],
    chart(timeline, { running: key }, `${title} claimed over time`, { isPercent: true, gap: "not known" }));
  const content = [
    notices(answer),
    head(h("h1", {}, machine.name), badge(machine.state), dim(machineNote(machine))),
    outages.length > 0 && card("outages", "Out of service", null, outageTable(outages)),
    card("facts", null, null, facts({
      Cores: claimed("cores", count)(machine), "Memory (GiB)": claimed("memory", gib)(machine),
      GPUs: claimed("gpus", count)(machine), System: machine.system,
    })),
    h("div", { class: "pair" }, use("cores", "Cores"), use("memory", "Memory")),
    card("running", "Its jobs", null, awaited(answer.running, ({ jobs }) => jobTable(jobs, null, unlessUnknown(answer, "It runs none.")))),
    // It would say that no job is waiting, when some queue's are only not known.
    (answer.has_all_queues || !["free", "busy"].includes(machine.state)) && card("why", "What it is doing", null, explanation(answer.why)),
  ];
  return { title: machine.name, content };
}
