import { bytes, html, instant } from "./dom.js";

const note = (text) => html("p", { class: "quiet" }, text);
const heading = (...names) => html("tr", {}, names.map((name) => html("th", {}, name)));

export function problems(status, loggedIn) {
  const about = (subject, item) => (item.problem ? [{ ...item.problem, what: `${subject}: ${item.problem.what}` }] : []);
  const faults = [
    ...(status.problems ?? []),
    ...(status.nodes ?? []).flatMap((node) => about(`node ${node.name}`, node)),
    ...(status.links ?? []).flatMap((link) => about(`link ${link.from} → ${link.to}`, link)),
  ];
  const warnings = status.warnings ?? [];
  if (!loggedIn) {
    return faults.length + warnings.length ? [note(`Problems: ${faults.length}. Warnings: ${warnings.length}. Log in to read them.`)] : [];
  }
  const item = (tone) => (p) => html("article", {},
    html("p", { class: tone }, p.what), p.why ? note(p.why) : [], p.fix ? html("p", { class: "value" }, `fix: ${p.fix}`) : []);
  return [...faults.map(item("bad")), ...warnings.map(item("warn"))];
}

export function copies(tables) {
  const maxRows = 15;
  const busyFirst = tables.toSorted((a, b) => (b.state === "DATASYNC") - (a.state === "DATASYNC"));
  const rows = busyFirst.slice(0, maxRows).map((t) => {
    const copied = t.state !== "INIT" && t.state !== "DATASYNC";
    return html("tr", {}, [
      t.name, t.node, t.state, bytes(t.bytes),
      html("progress", { value: copied ? 1 : Math.min(t.bytes / (t.total_bytes || 1), 0.99) }),
    ].map((cell) => html("td", {}, cell)));
  });
  const more = tables.length > maxRows ? [note(`and ${tables.length - maxRows} more`)] : [];
  return [html("table", {}, heading("table", "to", "state", "copied", ""), rows), ...more];
}

export function ddl(entries, loggedIn) {
  const maxLength = 2000;
  if (!entries.length) return [note("None.")];
  const rows = entries.toReversed().map((e) => html("tr", {},
    [instant(e.at), `${e.epoch}${e.fenced ? ", fenced" : ""}`, e.role ? `${e.role} on ${e.author}` : e.author].map((cell) => html("td", {}, cell)),
    loggedIn ? html("td", { class: "value" }, e.statement.length > maxLength ? `${e.statement.slice(0, maxLength)}…` : e.statement)
      : html("td", { class: "quiet" }, "Log in to see it.")));
  return [html("table", {}, heading("time", "epoch", "by", "statement"), rows)];
}

export function conflicts(list, loggedIn) {
  if (!list.length) return [note("None.")];
  return [...(loggedIn ? [] : [note("Log in to see the rows.")]), ...list.map((c) => conflict(c, loggedIn))];
}

function conflict(c, loggedIn) {
  const side = (label, s) => `${label}: ${s.node || "unknown"}, ${instant(s.committed_at)}`;
  const cell = (s, column) => {
    if (!s.row) return html("td", { class: "quiet" }, column === c.columns[0] ? "deleted" : "");
    const value = s.row[column] ?? null;
    return html("td", { class: value === null ? "value quiet" : "value" }, value ?? "NULL");
  };
  const rows = (loggedIn ? c.columns : []).map((column) =>
    html("tr", { class: c.differing_columns.includes(column) ? "differs" : "" }, html("th", {}, column), cell(c.winner, column), cell(c.loser, column)));
  return html("article", {},
    html("p", {}, html("strong", {}, c.table), ` ${c.kind} `, html("span", { class: "quiet value" }, c.id)),
    html("table", {}, heading("", side("winner", c.winner), side("loser", c.loser)), rows));
}
