"use strict";
// One workspace.

let timeline;

function newTimeline() {
  // Ticks fall on whole local hours.
  timeline = new Timeline(clock, new Date().getTimezoneOffset() * 60e3);
  timeline.forgotten = el("p", { class: "quiet" });
  $("timeline").replaceChildren(timeline.root, timeline.forgotten);
}

function drawWorkspace(workspace) {
  document.title = plain(`${workspace.id} · idleness`);
  const paragraphs = (sentences) => sentences.map((each) => el("p", {}, prose(each)));
  const facts = [workspace.name, workspace.group && `group ${workspace.group}`,
    workspace.connected && `${workspace.connected} connected`, `sleeps: ${workspace.sleeps}`, `slept ${workspace.slept}`,
    ...Object.entries(workspace.labels).map((label) => label.join("="))];
  fill($("title"), workspace.id, [workspace.condition, workspace.activity].map((word) => word && [" ", pill(word)]));
  fill($("facts"), facts.filter(Boolean).join(" · "));
  for (const [id, heading] of Object.entries({ troubles: "", kept: "What is kept", lost: "What was lost" })) {
    $(id).hidden = !workspace[id].length;
    fill($(id), heading && el("h2", {}, heading), paragraphs(workspace[id]));
  }
  fill($("verdict"), el("p", { class: "lead" }, workspace.verdict || workspace.state),
    el("ul", {}, workspace.blockers.map((each) => el("li", {}, prose(each)))),
    paragraphs(workspace.remarks), workspace.verdict && el("p", { class: "quiet" }, workspace.state));

  const { spans, knownSince } = workspace.timeline;
  timeline.root.hidden = !spans.length;
  if (spans.length) timeline.draw(workspace.timeline);
  fill(timeline.forgotten, knownSince ? `Nothing from before ${clock(knownSince, 1000)} is shown.` : !spans.length && "Nothing yet.");
  fill($("policy"), `Policy: ${workspace.policy}.`);
  fill($("runs"), workspace.runs.length ? workspace.runs.map(runDetails) : el("p", { class: "quiet" }, "No runs."));
}

function runDetails(run) {
  return el("details", { "data-key": run.id },
    el("summary", {}, el("span", { class: "quiet" }, clock(run.at, 1000)), " ", el("strong", {}, run.title), " ",
      pill(run.phase), " ", run.lost && [pill("lost"), " "], prose(run.outcome)),
    run.receipts.length > 0 && table(["Step", "Status", "Took", "Rested on"], run.receipts, "receipts"),
    el("p", { class: "quiet" }, `Run ${run.id}`));
}

function clock(at, step) {
  const date = new Date(at);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const fine = { ...(step < 60e3 && { second: "2-digit" }), ...(step < 1e3 && { fractionalSecondDigits: 1 }) };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...fine });
}
