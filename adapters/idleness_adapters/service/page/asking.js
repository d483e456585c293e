"use strict";
// The buttons, and the notice about the last one pressed.
//
// An answer can be lost, or be overtaken by events. So the notice is worked out afresh from each screen that
// arrives, and the answer counts only where the screen shows no run.

const SUCCESS_SHOWN = 4000;
const ANSWER_AWAITED = 10e3;
const steer = (action) => (id) => `v1/workspaces/${encodeURIComponent(id)}/${action}`;
const ACTIONS = {
  sleep: { path: steer("sleep"), met: (screen) => screen.condition === "asleep" && !screen.unsaved, success: "It is asleep." },
  wake: { path: steer("wake"), met: (screen) => screen.woken, success: "It is awake." },
  retry: { path: (id) => `v1/page/retry?${query({ id })}`, met: (_, run) => run, success: "Its flag and its failures are cleared." },
  delete: { path: (id) => `v1/workspaces/${encodeURIComponent(id)}`, method: "DELETE", met: () => false },
  pause: { path: () => "v1/page/pause?paused=true", met: (screen) => screen.paused, success: "Sleeps are paused." },
  resume: { path: () => "v1/page/pause?paused=false", met: (screen) => !screen.paused, success: "Sleeps are resumed." },
};

let asked = null;

async function ask(action, screen) {
  if (action === "delete" && !confirm(plain(`Delete the record of ${screen.id}? Its newest runs are archived.`))) return;
  asked?.request.abort();
  const earlier = new Set(screen.runs?.filter((run) => run.finished).map((run) => run.id));
  // A retry is judged by the sleep or the wake that it attempts.
  const aim = (action === "retry" && screen.retries) || action;
  const mine = (asked = { action, aim, earlier, at: Date.now(), request: new AbortController(), open: true, answer: null });
  say("answer", `Not known yet: the ${action} has been asked for.`);
  drawButtons(screen);
  try {
    await call(ACTIONS[action].path(screen.id), ACTIONS[action].method ?? "POST", mine.request.signal);
    mine.answer = { accepted: true };
    if (action === "delete" && place().get("id") === screen.id) return location.replace($("back").href);
  } catch (error) {
    // Anything but a refusal leaves it unknown whether the request took effect.
    mine.answer = { refusal: error.status < 500 && error.message };
  }
  refresh();
}

function follow(screen) {
  if (!asked) return;
  const { text, open, met } = outcome(asked, screen);
  const facts = JSON.stringify([screen.condition, screen.verdict, screen.paused]);
  asked.open = open;
  asked.told = open ? null : (asked.told ?? { facts, met, at: Date.now() });
  const { told } = asked;
  const unsaved = asked.aim === "sleep" && screen.unsaved;
  if (told && (told.facts !== facts || (told.met && Date.now() - told.at > SUCCESS_SHOWN))) {
    // It no longer applies. But a request that was thought lost may have taken effect after all.
    if (!(met || unsaved) || told.met) return forgetAsked();
    asked.told = { facts, met, at: Date.now() };
  }
  $("answer").className = met ? "success" : "notice";
  say("answer", text);
}

function outcome({ aim: action, earlier, at, answer }, screen) {
  const run = screen.runs?.find((each) => each.kind === action && !earlier.has(each.id));
  if (ACTIONS[action].met(screen, run)) return { text: ACTIONS[action].success, met: true };
  if (run?.phase === "completed") return { text: "" }; // It has been undone already.
  const unsaved = action === "sleep" && screen.unsaved;
  if (run?.finished) {
    const ended = run.phase === "failed" ? "failed, because" : "was called off:";
    return { text: `The ${action} at ${clock(run.at, 1000)} ${ended} ${run.outcome}. ${unsaved || ""}`.trim() };
  }
  if (unsaved) return { text: unsaved };
  if (run && screen.silence) return { text: `The ${action} has been asked for, but ${screen.silence}.`, open: true };
  if (run) return { text: `Not known yet: the ${action} ${run.phase === "scheduled" ? "has yet to begin" : "is under way"}.`, open: true };
  if (!answer && Date.now() - at < ANSWER_AWAITED) return { text: `Not known yet: the ${action} has been asked for.`, open: true };
  if (!answer) return { text: `There is no answer, and so far no sign of the ${action}. It is safe to ask again.` };
  if (answer.refusal) return { text: `The ${action} was refused: ${answer.refusal}.` };
  if (answer.accepted) return { text: action === "wake" ? "Not known yet: the wake waits for its turn." : "" };
  return { text: `The answer was lost, and so far there is no sign of the ${action}. It is safe to ask again.` };
}

function forgetAsked() {
  asked = null;
  $("answer").className = "notice";
  say("answer", "");
}

// A button that cannot be used is only marked so, because a disabled one would lose the focus.
function drawButtons(screen) {
  for (const button of document.querySelectorAll("[data-action]")) {
    const { action } = button.dataset;
    const possible = screen.possible?.[action] ?? true;
    button.hidden = !screen.mayAct || (["retry", "delete"].includes(action) && !possible && button !== document.activeElement);
    button.ariaDisabled = !possible || isStale() || Boolean(asked?.open && asked.action === action);
    // The second click of a double one could land on what the first has made of the button.
    button.onclick = ({ detail }) => button.ariaDisabled === "false" && detail < 2 && ask(action, screen);
  }
}
