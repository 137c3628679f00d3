import { cardWidth, clock, count, h, svg } from "./dom.js";

export const bar = (tone, amount, total) =>
  h("span", { class: "bar" }, amount > 0 && h("i", { class: tone, style: { width: `${(100 * amount) / total}%` } }));

export function histogram(counts, label) {
  const most = Math.max(...counts);
  return svg("svg", { class: "histogram", viewBox: `0 0 ${counts.length * 14} 24`, role: "img", "aria-label": label },
    counts.map((jobs, at) => {
      const height = jobs ? Math.max(3, (24 * jobs) / most) : 1;
      return svg("rect", { class: jobs ? "running" : "waiting", x: at * 14, y: 24 - height, width: 12, height }, svg("title", {}, `${count(jobs)} job(s)`));
    }));
}

// A point with no height is a gap.
function trace(points, floor, tone) {
  const runs = [[]];
  for (const point of points) Number.isFinite(point[1]) ? runs.at(-1).push(point) : runs.push([]);
  return svg("g", { class: tone }, runs.filter((run) => run.length).map((run) => {
    const line = `M${run.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}h0`;
    return [svg("path", { class: "area", d: `${line}V${floor}H${run[0][0]}Z` }), svg("path", { class: "trace", d: line })];
  }));
}

export function sparkline(percents) {
  const x = (at) => 1 + (148 * at) / Math.max(1, percents.length - 1);
  return svg("svg", { class: "spark", viewBox: "0 0 150 24", role: "img", "aria-label": "Claimed cores over time" },
    trace(percents.map((percent, at) => [x(at), percent === null ? NaN : 22 - percent / 5]), 23, "running"));
}

// An even number, so that the line at half of it is a whole one.
function roundedUp(number) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(number / 4)));
  return Math.ceil(number / unit) * unit;
}

// `series` maps tones to the points' keys. It is as wide as half the page, or all of a narrow one.
// Where a point `isPartial`, the line has a gap, and what is known is dashed.
export function chart(points, series, label, { isPercent = false, gap = "no answer", isPartial = () => false } = {}) {
  const width = cardWidth() < 820 ? cardWidth() : Math.round(cardWidth() / 2 - 24), unit = isPercent ? "%" : "";
  const [left, right, top, floor] = [52, width - 8, 8, 122], keys = Object.values(series);
  if (points.length < 2) return h("p", { class: "dim" }, "The chart begins with the second sample, in a few seconds.");
  const most = isPercent ? 100 : roundedUp(Math.max(1, ...points.flatMap((point) => keys.map((key) => point[key] || 0))));
  const first = points[0].time, span = Math.max(1, points.at(-1).time - first), step = (right - left) / (points.length - 1);
  const x = (time) => left + ((right - left) * (time - first)) / span;
  const y = (value) => floor - ((floor - top) * value) / most;
  const stamp = (time) => clock(time, span < 600 ? { second: "2-digit" } : {});
  const told = (point) => !("cores" in point) ? gap
    : keys.map((key) => `${count(point[key])}${unit} ${key}`).join(", ") + (isPartial(point) ? ", and some that are not known" : "");
  const line = (tone, valueOf) => trace(points.map((point) => [x(point.time), y(valueOf(point))]), floor, tone);
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} 142`, role: "img", "aria-label": label },
    [0, most / 2, most].map((value) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, count(value) + unit)]),
    ["start", "middle", "end"].map((anchor, at) =>
      svg("text", { x: x(first + (span * at) / 2), y: 138, "text-anchor": anchor }, stamp(first + (span * at) / 2))),
    Object.entries(series).map(([tone, key]) => [
      line(tone, (point) => (isPartial(point) ? NaN : point[key])),
      line(`${tone} least`, (point) => (isPartial(point) && point[key]) || NaN)]),
    points.map((point) =>
      svg("rect", { class: "probe", x: x(point.time) - step / 2, width: step, y: top, height: floor - top },
        svg("title", {}, `${stamp(point.time)}: ${told(point)}`))));
}
