// Builds elements. Text only ever becomes text nodes, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

// show leaves content alone that has not changed, so that a selection in it survives.
export function show(id, children) {
  const old = byId(id).children;
  if (old.length !== children.length || children.some((child, i) => !child.isEqualNode(old[i]))) {
    byId(id).replaceChildren(...children);
  }
}

export function seconds(s) {
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  if (s < 120) return `${+s.toFixed(1)} s`;
  return s < 7200 ? `${Math.round(s / 60)} min` : `${Math.round(s / 3600)} h`;
}

export function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  while (n >= 1024 && units.length > 1) {
    n /= 1024;
    units.shift();
  }
  return `${+n.toFixed(1)} ${units[0]}`;
}

export const count = (n) => n.toLocaleString("en", { notation: "compact" });

export const instant = (text) => new Date(text).toISOString().replace("T", " ").replace("Z", " UTC");
