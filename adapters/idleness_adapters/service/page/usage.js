"use strict";
// The chart of usage. Adding it up reads the whole fleet, so it is asked for only when it is opened.

const USES = {
  work: ["work", "working"],
  idle: ["idle", "idle"],
  kept: ["kept, since a stop would lose something", "held"],
  unknown: ["unknown", "pending"],
  frozen: ["frozen", "frozen"],
  stopped: ["stopped", "asleep"],
};

const hours = (milliseconds) => `${(milliseconds / 3600e3).toLocaleString("en", { maximumFractionDigits: 1 })}h`;

function usageChart({ first, last, rows }) {
  if (!rows.length) return el("p", { class: "quiet" }, "Nothing has been counted yet.");
  const uses = Object.keys(USES);
  const tallest = Math.max(...rows.map((row) => row.awake + row.frozen + row.stopped));
  const columns = [];
  for (let at = Date.parse(first); at <= Date.parse(last); at += 86400e3) {
    const day = new Date(at).toISOString().slice(0, 10);
    const row = rows.find((each) => each.day === day) ?? {};
    const found = uses.filter((use) => row[use]);
    const title = `${day}: ${found.map((use) => `${hours(row[use])} ${use}`).join(", ") || "nothing"}`;
    columns.push(el("div", { title, role: "img", "aria-label": title }, found.map((use) => {
      const part = el("i", { class: USES[use][1] });
      part.style.height = `${(100 * row[use]) / tallest}%`;
      return part;
    })));
  }
  const total = (use) => rows.reduce((sum, row) => sum + row[use], 0);
  return [
    el("p", { class: "key" }, uses.filter(total).map((use) =>
      el("span", {}, el("i", { class: USES[use][1] }), `${hours(total(use))} ${USES[use][0]}`))),
    el("div", { class: "columns" }, columns),
    el("p", { class: "bar quiet" }, el("span", {}, first), el("span", {}, `${last}, in UTC`)),
  ];
}

document.getElementById("usage").ontoggle = async ({ target }) => {
  const chart = target.lastElementChild;
  chart.replaceChildren(target.open ? "Adding up…" : "");
  if (!target.open) return;
  const drawn = await call("v1/usage", "GET", AbortSignal.timeout(120e3)).then(usageChart, (error) =>
    el("p", { class: "alert" }, `No usage to show: ${error.status ? error.message : "the server does not answer"}.`));
  chart.replaceChildren(...[drawn].flat());
};
