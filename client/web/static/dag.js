// A DAG in layers, from the top down. A layer that is too wide for one row becomes a block of rows.
import { cardWidth, svg } from "./dom.js";

export const STATES = {
  w: ["waiting", "waiting"], t: ["waiting", "throttled"], q: ["idle", "idle"],
  s: ["running", "PRE script"], r: ["running", "running"], p: ["running", "POST script"],
  h: ["held", "held"], d: ["succeeded", "done"], f: ["failed", "failed"], x: ["waiting", "cannot run"],
};
// Names are in a monospaced font of 12 px, so their widths need no measuring.
const LETTER = 7.3, LINE = 14, PADDING = 16, SPACE = 8, GAP = 30;
const LEAST_BOX = 104, LEAST_BOX_IN_BLOCK = 72, LONGEST_LINE = 36, MOST_EDGES = 3000;

function layersOf(nodes) {
  const depths = [], layers = [];
  nodes.forEach(([, parents], at) => {
    depths[at] = parents.reduce((depth, parent) => Math.max(depth, depths[parent] + 1), 0);
    (layers[depths[at]] ??= []).push(at);
  });
  return layers;
}

// The whole name, as names often differ in one letter. Lines end after a separator where there is one.
const linesOf = (name) => name.match(new RegExp(`.{1,${LONGEST_LINE}}$|.{12,${LONGEST_LINE - 1}}[-_./+]|.{${LONGEST_LINE}}`, "gsu"));

export function graph({ nodes, states }, hrefOf) {
  const room = cardWidth() - 18, places = [], shapes = [], edges = new Set();
  const lines = nodes.map(([name]) => (name ? linesOf(name) : []));
  const box = (at, x, y, width, height) => {
    const name = nodes[at][0], [tone, words] = STATES[states[at]] || STATES.w;
    return svg("a", { class: `box ${tone}`, href: hrefOf(name) }, svg("title", {}, `${name}: ${words}`),
      svg("rect", { x: x - width / 2, y, width, height, rx: 7 }),
      lines[at].map((line, n) => svg("text", { class: "name", x, y: y + 16 + n * LINE }, line)),
      svg("text", { class: "state", x, y: y + height - 7 }, words));
  };
  // Each shape's x is from the middle.
  let y = 4, widest = 0;
  for (const layer of layersOf(nodes)) {
    const named = layer.filter((at) => nodes[at][0]), largest = (size) => named.reduce((most, at) => Math.max(most, size(at)), 0);
    const textWidth = PADDING + LETTER * largest((at) => Math.max(...lines[at].map((line) => line.length)));
    const boxHeight = named.length ? 22 + LINE * largest((at) => lines[at].length) : 6;
    let boxWidth = Math.max(LEAST_BOX, textWidth), height = boxHeight;
    if (named.length > 1 && layer.length * (boxWidth + SPACE) > room) {
      boxWidth = Math.max(LEAST_BOX_IN_BLOCK, textWidth);
      const pitch = boxWidth + SPACE, columns = Math.max(1, Math.min(named.length, Math.floor((room - SPACE) / pitch)));
      const width = columns * pitch + SPACE;
      height = Math.ceil(named.length / columns) * (boxHeight + SPACE) + SPACE;
      widest = Math.max(widest, width + 2);
      shapes.push(svg("rect", { class: "block", x: -width / 2, y, width, height, rx: 9 }));
      for (const at of layer) places[at] = { x: 0, top: y, bottom: y + height };
      named.forEach((at, n) => shapes.push(
        box(at, ((n % columns) - (columns - 1) / 2) * pitch, y + SPACE + Math.floor(n / columns) * (boxHeight + SPACE), boxWidth, boxHeight)));
    } else {
      widest = Math.max(widest, layer.length * (boxWidth + SPACE));
      // Each under its parents, so that few edges cross.
      const pull = (at) => nodes[at][1].reduce((sum, parent) => sum + places[parent].x, 0) / (nodes[at][1].length || 1);
      layer.sort((a, b) => pull(a) - pull(b)).forEach((at, n) => {
        const x = (n - (layer.length - 1) / 2) * (boxWidth + SPACE), middle = y + height / 2;
        places[at] = nodes[at][0] ? { x, top: y, bottom: y + height } : { x, top: middle, bottom: middle };
        shapes.push(nodes[at][0] ? box(at, x, y, boxWidth, height) : svg("circle", { cx: x, cy: middle, r: 3 }));
      });
    }
    y += height + GAP;
  }
  nodes.forEach(([, parents], at) => {
    for (const parent of edges.size < MOST_EDGES ? parents : []) {
      const from = places[parent], to = places[at], bend = to.top - GAP / 2;
      edges.add(`M${from.x},${from.bottom}C${from.x},${bend} ${to.x},${bend} ${to.x},${to.top}`);
    }
  });
  const height = Math.max(0, y - GAP + 4);
  return svg("svg", { class: "dag", width: widest, height, viewBox: `${-widest / 2} 0 ${widest} ${height}`, "aria-label": "The DAG's nodes" },
    svg("path", { d: [...edges].join("") }), shapes);
}
