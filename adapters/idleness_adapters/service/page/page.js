"use strict";
// The status page: signing in, moving about, and keeping up to date.
// The address says which screen is shown. The token lives in this tab's storage alone.

const REFRESH = 2000;
const STALE = 5000;
const PATIENCE = 20e3;
const TYPING = 150;

const $ = (id) => document.getElementById(id);
const place = () => new URLSearchParams(location.hash.slice(1));
const query = (fields) => new URLSearchParams([...new URLSearchParams(fields)].filter(([, value]) => value));
const link = (fields, attributes, ...children) => el("a", { ...attributes, href: `#${query(fields)}` }, children);
const pill = (word) => el("span", { class: `pill ${word}` }, word);

let shown = null; // The screen that is drawn, and when it was asked for.
let failure = null; // Why the last request gave none.
let arrival = null; // Where to put the reader once the screen is drawn.
let searching = false; // Whether this entry of the history is a search that is being typed.
let request, timer, waitingSince;

async function call(path, method, signal) {
  const response = await fetch(path, { method, signal, headers: { Authorization: `Bearer ${sessionStorage.token}` } });
  if (response.ok) return response.status === 204 ? null : response.json();
  const { message = `the server answered ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { status: response.status });
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  if (!sessionStorage.token) return show("sign-in");
  const [id, trail, at] = [place().get("id"), place().getAll("after"), Date.now()];
  const filter = { show: place().get("show") ?? "", find: place().get("find") ?? "", after: trail.at(-1) ?? "" };
  try {
    const path = id ? `v1/page/workspace?${query({ id })}` : `v1/page/fleet?${query(filter)}`;
    const screen = await call(path, "GET", AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE)]));
    if (mine !== request) return;
    [shown, failure] = [{ screen, at }, null];
  } catch (error) {
    if (mine !== request) return;
    if (error.status === 401 || error.status === 403) return signOut("That is neither the admin's token nor the reader's.");
    failure = error.status ? error.message : "the server does not answer";
    if (error.status < 500) forget(); // What was shown is gone, as after a deletion.
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH);
  if (!failure) draw(shown.screen, id, trail);
  warn();
}

function draw(screen, id, trail) {
  show(id ? "workspace" : "fleet");
  $("read-only").hidden = screen.mayAct;
  id ? drawWorkspace(screen) : drawFleet(screen, trail);
  follow(screen);
  if (!arrival) return;
  const followed = [...document.querySelectorAll("main a")].find((each) => each.hash === arrival.followed);
  const staying = !id && !arrival.paging && $("fleet").contains(document.activeElement);
  // After a turn of the page, the same key turns the next.
  const pager = arrival.paging && $("pages").querySelector(`[data-key=${arrival.paging}]`);
  if (!staying) (followed || pager || $(id ? "title" : "showing")).focus({ preventScroll: true });
  scrollTo(0, arrival.top ?? 0);
  arrival = null;
}

function isStale() {
  return Boolean(failure) || Date.now() - (shown?.at ?? waitingSince) > STALE;
}

// This runs each second, because a server that hangs gives no request a reason to end.
function warn() {
  if (!sessionStorage.token) return;
  const stale = isStale();
  const problem = failure ?? "the server is slow to answer";
  $("trouble").hidden = !stale;
  document.body.classList.toggle("stale", stale);
  fill($("problem"), stale && `${shown ? "Out of date" : "Nothing to show"}: ${problem}.`);
  fill($("age"), shown && `This is how things stood ${age(Date.now() - shown.at)} ago. Still trying.`);
  if (shown) drawButtons(shown.screen);
}

function age(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  return seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.round(seconds / 60)}m` : `${Math.round(seconds / 3600)}h`;
}

function show(screen) {
  for (const id of ["sign-in", "fleet", "workspace"]) $(id).hidden = id !== screen;
  $("sign-out").hidden = screen === "sign-in";
  if (screen === "sign-in") $("token").focus();
}

function say(id, text) {
  $(id).hidden = !text;
  fill($(id), text);
}

function forget() {
  [shown, waitingSince] = [null, Date.now()];
  show(null);
  forgetAsked();
}

function signOut(why) {
  sessionStorage.removeItem("token");
  forget();
  failure = null;
  $("read-only").hidden = true;
  $("trouble").hidden = true;
  document.body.classList.remove("stale");
  say("refusal", why); // Beside the field, since a phone's keyboard covers the foot of the window.
  refresh();
}

// Each entry of the browser's history remembers the reader's place, for Back and for a reload.
function remember(facts) {
  if (!arrival) history.replaceState({ ...history.state, top: scrollY, ...facts }, "");
}

function navigated() {
  arrival = { ...history.state, paging: document.activeElement.closest(".pages a")?.dataset.key };
  searching = false;
  if (place().has("id") || $("fleet").hidden) forget();
  if (!place().has("id")) $("back").href = `#${place().size ? place() : "show=all"}`;
  $("find").value = place().get("find") ?? "";
  newTimeline();
  refresh();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  $("token").value = "";
  say("refusal", "");
  navigated();
};
$("sign-out").onclick = () => signOut("");
$("find").oninput = () => {
  $("back").href = `#${query({ show: place().get("show") ?? "all", find: $("find").value.trim() })}`;
  history[searching ? "replaceState" : "pushState"](null, "", $("back").href);
  searching = true;
  request.abort();
  request = new AbortController();
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING);
};
document.onclick = ({ target }) => target.closest("a") && remember({ followed: target.closest("a").hash });
document.onscrollend = () => remember({});
document.onvisibilitychange = () => document.hidden || refresh();
window.onhashchange = navigated;
history.scrollRestoration = "manual";
setInterval(() => document.hidden || warn(), 1000);
navigated();
