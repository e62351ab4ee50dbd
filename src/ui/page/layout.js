// Places a graph in columns, from left to right. It knows nothing of the page.

export const BOX = { width: 176, height: 46 };
const [MARGIN, COLUMN_GAP, WRAP_GAP, ROW_GAP, LANE_HEIGHT] = [16, 56, 14, 12, 4];
/** An edge gets a lane in each column that it skips, so that it runs behind no box. A graph that needs more lanes than this gets none. */
const MAX_LANES = 150;

/** Returns a box for each node, the path of each edge, and the size of the drawing. `nodes` must be names in topological order. */
export function layout({ nodes, edges }) {
  const boxes = new Map(nodes.map((name) => [name, { name, rank: 0, before: [], after: [], ...BOX }]));
  const into = Map.groupBy(edges, (edge) => edge.then);
  for (const box of boxes.values()) {
    for (const edge of into.get(box.name) ?? []) box.rank = Math.max(box.rank, boxes.get(edge.first).rank + 1);
  }
  const ranks = [];
  const add = (box) => ((ranks[box.rank] ??= []).push(box), box);
  boxes.forEach(add);
  const skipped = (edge) => boxes.get(edge.then).rank - boxes.get(edge.first).rank - 1;
  const hasLanes = edges.reduce((sum, edge) => sum + skipped(edge), 0) <= MAX_LANES;
  const routes = edges.map((edge) => {
    const first = boxes.get(edge.first);
    const lanes = Array.from({ length: hasLanes ? skipped(edge) : 0 }, (_, at) => add({ rank: first.rank + 1 + at, before: [], after: [], ...BOX, height: LANE_HEIGHT }));
    const stops = [first, ...lanes, boxes.get(edge.then)];
    stops.slice(1).forEach((stop, at) => (stop.before.push(stops[at]), stops[at].after.push(stop)));
    return stops;
  });
  untangle(ranks);
  const size = position(ranks, Math.max(10, Math.ceil(Math.sqrt(nodes.length * 1.6))));
  return { boxes, paths: routes.map(path), ...size };
}

/** Moves each box towards the middle of its neighbours, a few times over. */
function untangle(ranks) {
  const number = (rank) => rank.forEach((box, at) => (box.order = (at + 0.5) / rank.length));
  ranks.forEach(number);
  for (const side of ["before", "after", "before", "after", "before"]) {
    for (const rank of side === "before" ? ranks : ranks.toReversed()) {
      for (const box of rank.filter((one) => one[side].length)) box.order = box[side].reduce((sum, other) => sum + other.order, 0) / box[side].length;
      number(rank.sort((a, b) => a.order - b.order));
    }
  }
}

/** A rank with more than `rows` boxes is wrapped into several columns, so that a fan-out stays in sight. */
function position(ranks, rows) {
  const tall = (column) => column.reduce((sum, box) => sum + box.height + ROW_GAP, -ROW_GAP);
  const wrapped = ranks.map((rank) => {
    const count = Math.ceil(rank.filter((box) => box.name != null).length / rows);
    const each = Math.ceil(rank.length / count);
    return Array.from({ length: count }, (_, at) => rank.slice(at * each, (at + 1) * each));
  });
  const height = wrapped.flat().reduce((most, column) => Math.max(most, tall(column)), 0);
  let x = MARGIN;
  for (const columns of wrapped) {
    for (const column of columns) {
      let y = MARGIN + (height - tall(columns[0])) / 2;
      for (const box of column) {
        Object.assign(box, { x, y });
        y += box.height + ROW_GAP;
      }
      x += BOX.width + WRAP_GAP;
    }
    x += COLUMN_GAP - WRAP_GAP;
  }
  return { width: x - COLUMN_GAP + MARGIN, height: height + 2 * MARGIN };
}

function path(stops) {
  const middle = (box) => box.y + box.height / 2;
  const legs = stops.slice(1).map((to, at) => {
    const [from, left, right] = [stops[at], stops[at].x + BOX.width, to.x - (to.name == null ? 0 : 6)];
    return `${at ? "L" : "M"}${left} ${middle(from)}C${(left + right) / 2} ${middle(from)} ${(left + right) / 2} ${middle(to)} ${right} ${middle(to)}`;
  });
  return legs.join("");
}
