import { byId, count, seconds, show } from "./dom.js";
import { chart, diagram } from "./drawings.js";
import { conflicts, copies, ddl, problems } from "./lists.js";

const refreshMs = 1000;
const passwordKey = "pgmm password";
let timer;
let latestRequest = 0;

function setHealth(text, tone) {
  byId("health").textContent = text;
  byId("health").className = `badge ${tone}`;
}

function draw({ status, history, logged_in: loggedIn, ...lists }) {
  const nodes = status.nodes ?? [], tables = status.tables ?? [];
  const names = nodes.map((node) => node.name);
  document.title = `pgmm ${status.node}`;
  setHealth(status.healthy ? "healthy" : "not healthy", status.healthy ? "good" : "bad");
  byId("summary").textContent = !status.cluster ? `node ${status.node} is in no cluster` : [
    `seen from ${status.node}`, `leader ${status.leader || "none"}`, `epoch ${status.epoch}`,
    `clock skew ${seconds(status.clock_skew_seconds)}`, `conflicts in the last hour: ${status.recent_conflicts}`,
  ].join(" · ");
  byId("login").hidden = loggedIn;
  byId("logout").hidden = !loggedIn;

  show("problems", problems(status, loggedIn));
  byId("problems-card").hidden = !byId("problems").hasChildNodes();
  show("diagram", diagram(nodes, status.links ?? []));
  show("lag", chart(history ?? [], "lag_seconds", names, 0.1, seconds));
  show("throughput", chart(history ?? [], "changes_per_second", names, 10, count));
  show("sync", copies(tables));
  byId("sync-card").hidden = !tables.length;
  show("conflicts", conflicts(lists.conflicts ?? [], loggedIn));
  show("ddl", ddl(lists.ddl ?? [], loggedIn));
}

async function load() {
  const password = sessionStorage.getItem(passwordKey);
  const headers = password ? { Authorization: `Basic ${btoa(`:${encodeURIComponent(password)}`)}` } : {};
  const response = await fetch("api/console", { headers, signal: AbortSignal.timeout(15_000) });
  if (response.status === 403 && password) {
    sessionStorage.removeItem(passwordKey);
    byId("login-error").textContent = "Wrong password.";
    return load();
  }
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const view = await load().catch(() => null);
  if (request !== latestRequest) return; // it was asked for before a login or a logout
  timer = setTimeout(refresh, refreshMs);
  if (view) draw(view);
  else setHealth("no answer from this node", "bad");
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(passwordKey, byId("password").value.trim());
  byId("password").value = byId("login-error").textContent = "";
  refresh();
});

byId("logout").addEventListener("click", () => {
  sessionStorage.removeItem(passwordKey);
  show("conflicts", []);
  show("problems", []);
  show("ddl", []);
  refresh();
});

refresh();
