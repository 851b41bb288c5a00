import { bytes, seconds, svg } from "./dom.js";

const seriesClass = (i) => `series${i % 7}`;
const shorten = (name) => ([...name].length > 10 ? [...name].slice(0, 9).join("") + "…" : name);

// diagram puts the nodes on a ring, with an arrow for each link.
export function diagram(nodes, links) {
  const radius = nodes.length > 5 ? 36 : 48;
  const start = nodes.length === 2 ? Math.PI : -Math.PI / 2;
  const ring = nodes.map((_, i) => start + (2 * Math.PI * i) / nodes.length);
  const lowest = Math.max(...ring.map(Math.sin));
  const places = new Map(nodes.map((node, i) => [node.name, {
    x: 280 + (nodes.length > 1 ? 220 * Math.cos(ring[i]) : 0),
    y: nodes.length > 2 ? 55 + (310 * (1 + Math.sin(ring[i]))) / (1 + lowest) : 210,
  }]));
  return [
    ...links.map((link) => arrow(link, places.get(link.from), places.get(link.to), radius)),
    ...nodes.map((node, i) => circle(node, seriesClass(i), places.get(node.name), radius)),
  ];
}

function circle(node, series, { x, y }, radius) {
  const active = node.state === "active";
  const tone = node.problem ? "bad" : active ? series : "warn";
  return svg("g", { class: `node middle ${tone}` },
    svg("title", {}, `${node.name}: ${node.state}, ${node.role}`),
    svg("circle", { cx: x, cy: y, r: radius, class: active ? "box" : "box broken" }),
    svg("text", { x, y: y - 8, class: "name" }, shorten(node.name)),
    svg("text", { x, y: y + 9, class: active ? "quiet" : "" }, active ? node.role : node.state),
    svg("text", { x, y: y + 24, class: "quiet" }, node.postgres ? `PG ${node.postgres}` : ""));
}

// Each arrow keeps to its right, so that the two directions lie side by side.
function arrow(link, from, to, radius) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const dx = (to.x - from.x) / length, dy = (to.y - from.y) / length;
  const at = (along, aside) => [from.x + dx * along - dy * aside, from.y + dy * along + dx * aside];
  const tip = length - radius - 3;
  const streaming = link.state === "streaming";
  const tone = streaming ? "good" : link.state === "stalled" ? "bad" : "warn";
  const lag = link.state === "unknown" ? "" : seconds(link.lag_seconds);
  const [x, y] = at(length * 0.55, 20);
  const anchor = Math.abs(dy) < 0.3 ? "middle" : dy > 0 ? "end" : "";
  return svg("g", { class: `link ${tone}` },
    svg("title", {}, `${link.from} to ${link.to}: ${link.state}, ${bytes(link.lag_bytes)} behind`),
    svg("path", { d: `M${at(radius + 3, 8)} L${at(tip - 8, 8)}`, class: streaming ? "line" : "line broken" }),
    svg("path", { d: `M${at(tip, 8)} L${at(tip - 11, 13)} L${at(tip - 11, 3)}Z`, class: "head" }),
    svg("text", { x, y: y + 4, class: `halo ${anchor}` }, streaming ? lag : `${link.state} ${lag}`));
}

// chart draws one field of the history, with a line for each node.
export function chart(history, field, names, least, format) {
  const left = 56, right = 552, top = 24, bottom = 148;
  const end = history.length ? Date.parse(history.at(-1).at) : 0;
  const span = Math.max(history.length ? end - Date.parse(history[0].at) : 0, 10_000);
  const peak = roundUp(Math.max(least, ...history.flatMap((point) => Object.values(point[field]))));
  const y = (value) => bottom - ((bottom - top) * value) / peak;
  const path = (name) => history.map((point, i) => {
    if (!Object.hasOwn(point[field], name)) return "";
    const joined = i > 0 && Object.hasOwn(history[i - 1][field], name);
    return `${joined ? "L" : "M"}${right - ((right - left) * (end - Date.parse(point.at))) / span},${y(point[field][name])}`;
  }).join("");
  return [
    ...[0, peak / 2, peak].flatMap((value) => [
      svg("path", { d: `M${left},${y(value)} H${right}`, class: "grid" }),
      svg("text", { x: left - 6, y: y(value) + 4, class: "end quiet" }, format(value)),
    ]),
    svg("text", { x: left, y: 165, class: "quiet" }, `${seconds(Math.round(span / 1000))} ago`),
    svg("text", { x: right, y: 165, class: "end quiet" }, "now"),
    svg("text", { x: left, y: 12 }, names.map((name, i) => svg("tspan", { dx: i ? 12 : 0, class: seriesClass(i) }, `● ${shorten(name)}`))),
    ...names.map((name, i) => svg("path", { d: path(name), class: `line ${seriesClass(i)}` })),
  ];
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * unit >= value) * unit;
}
