"use strict";
// The list of workspaces.

const TILES = { all: "All", working: "Working", idle: "Idle", asleep: "Asleep", flagged: "Needs attention" };
const CHIPS = { preparing: "Preparing", stopping: "Stopping", waking: "Waking", missing: "Missing", ended: "Ended" };
const HEADINGS = { ...TILES, ...CHIPS, all: "All workspaces", working: "Working, or held awake", idle: "Idle, and still awake" };

// `trail` has what each page so far comes after, which is the way back.
function listLink(show, find, trail, attributes, ...children) {
  return link([["show", show], ["find", find], ...trail.map((id) => ["after", id])], attributes, children);
}

function drawFleet(fleet, trail) {
  const { show, find } = fleet;
  const heading = HEADINGS[show] + (find && `, matching “${find}”`) + (trail.length ? `, page ${trail.length + 1}` : "");
  document.title = plain(`${heading} · idleness`);
  const filters = (names, kind) => Object.entries(names).map(([each, name]) =>
    listLink(each === show ? "all" : each, find, [],
      { class: `${kind} ${fleet.counts[each] ? each : ""}`, "aria-current": String(each === show) },
      el("b", {}, fleet.counts[each].toLocaleString()), " ", name));

  keepingInPlace($("rows").querySelector("tbody tr:hover"), () => {
    fill($("tiles"), filters(TILES, "card tile"));
    fill($("chips"), filters(CHIPS, "chip"));
    fill($("totals"), fleet.totals, fleet.freed && ` · Sleep is saving ${fleet.freed} now`);
    say("paused", fleet.paused ? "Scheduled sleeps are paused." : "");
    fill($("pause"), fleet.paused ? "Resume sleeps" : "Pause sleeps");
    $("pause").dataset.action = fleet.paused ? "resume" : "pause";
    fill($("showing"), heading);
    fill($("matches"), fleet.matches);
    say("unreadable", fleet.unreadable.length ? `Needs attention: these records cannot be read: ${fleet.unreadable.join(", ")}` : "");
    $("rows").hidden = fleet.unreadable.length > 0 && !fleet.rows.length;
    drawRows(fleet, heading);
    for (const pages of document.querySelectorAll(".pages")) {
      fill(pages,
        trail.length > 1 && listLink(show, find, [], { "data-key": "first" }, "First page"),
        trail.length > 0 && listLink(show, find, trail.slice(0, -1), { "data-key": "previous" }, "Previous page"),
        fleet.next && listLink(show, find, [...trail, fleet.next], { "data-key": "next" }, "Next page"));
    }
  });
}

function keepingInPlace(node, change) {
  const top = node?.getBoundingClientRect().top;
  change();
  if (node?.isConnected) scrollBy(0, node.getBoundingClientRect().top - top);
}

function drawRows(fleet, heading) {
  const ids = inPlace(fleet.rows.map((each) => each.id), heading);
  if (!ids.length) {
    const nothing = fleet.counts.all || fleet.show !== "all" || fleet.find ? "No workspace matches."
      : fleet.counts.ended ? "No proxy is running." : "No workspaces yet.";
    return fill($("rows"), el("p", { class: "quiet" }, nothing));
  }
  const measured = fleet.rows.some((each) => each.memory);
  const rows = ids.map((id) => {
    const each = fleet.rows.find((row) => row.id === id);
    const name = link({ id }, {}, id);
    if (!each) return [name, "", "", "", "no longer in this list"];
    const about = [each.name, each.group && `group ${each.group}`, each.agent, each.folder,
      each.connected && `${each.connected} connected`].filter(Boolean).join(" · ");
    return [[name, about && el("small", {}, about)], pill(each.activity ?? each.condition), each.for,
      measured ? each.memory : each.slept, [each.flagged && el("b", { class: "flag" }, "Needs attention: "), prose(each.why),
        each.losses > 0 && el("small", { class: "losses" }, `Stops that have lost something: ${each.losses}`)]];
  });
  const list = table(["Workspace", "State", "For", measured ? "Memory" : "Slept", "Why"], rows, "workspaces");
  list.dataset.key = heading;
  ids.forEach((id, index) => (list.tBodies[0].rows[index].dataset.key = id));
  // A row that has left keeps its height, or the pointer would lose its place.
  for (const row of $("rows").querySelectorAll("tbody tr")) {
    const index = ids.indexOf(row.dataset.key);
    if (index >= 0 && !fleet.rows.some((each) => each.id === ids[index])) {
      list.tBodies[0].rows[index].style.height = `${row.getBoundingClientRect().height}px`;
    }
  }
  fill($("rows"), list);
}

// Nothing comes or goes above the row under the pointer, and the row with the focus stays too.
function inPlace(ids, heading) {
  const list = $("rows").querySelector("table");
  const drawn = list?.dataset.key === heading ? [...list.tBodies[0].rows] : [];
  const held = drawn.slice(0, drawn.findIndex((row) => row.matches(":hover")) + 1).map((row) => row.dataset.key);
  const kept = [...new Set([...held, ...ids])];
  const focused = drawn.findIndex((row) => row.contains(document.activeElement));
  if (focused >= 0 && !kept.includes(drawn[focused].dataset.key)) kept.splice(focused, 0, drawn[focused].dataset.key);
  return kept;
}
