"use strict";
// Draws the spans of spans.py.

const STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600,
  43200, 86400, 172800, 604800, 2592000].map((seconds) => seconds * 1000);
const ROW_ORDER = { "earlier work": -2, turns: -1, gates: 1, failures: 2, losses: 3, asleep: 4 };
const MOST_LANES = 6;
const MOST_ZOOM = 256;
const FOLD = 0.25; // The share of the width that a folded stretch gets.
const KEY = { turn: "turn", lease: "work", child: "child work", pending: "a timer that is far off",
  ahead: "may hold until", lapsed: "lapsed", kept: "kept, though it no longer holds", forgotten: "no longer recorded", passed: "gates passed", refused: "called off",
  forced: "forced", observed: "would have slept", closed: "session closed", failed: "failed", lost: "lost", sleep: "asleep",
  frozen: "frozen", unprompted: "then worked unprompted" };
const MARKS = ["passed", "refused", "forced", "observed", "closed", "failed", "lost"];
const BOUNDS = { expiry: "unless renewed", ceiling: "without progress", max_work: "at the latest", until: "its end" };
const HINT = "Point at a span to read it, or use the arrow keys.";

// Instants to shares of the width. A long stretch before `from`, or after `to`, is folded to a smaller scale.
class Axis {
  constructor(first, from, to, last) {
    const focus = Math.max(to - from, 100);
    const [head, tail] = [from - first > 2 * focus, last - to > 2 * focus];
    const [start, end] = [head ? from : first, tail ? from + focus : last];
    const margin = 0.03 * Math.max(end - start, 100);
    const [since, until] = [start - margin, end + (tail ? 1 : 2) * margin];
    this.parts = [
      head && { since: first - 0.1 * (since - first), until: since, left: 0, width: FOLD, folded: true },
      { since, until, left: head * FOLD, width: 1 - (head + tail) * FOLD },
      tail && { since: until, until: last + 0.25 * (last - until), left: 1 - FOLD, width: FOLD, folded: true },
    ].filter(Boolean);
  }

  share(at) {
    const part = this.parts.find((each) => at <= each.until) ?? this.parts.at(-1);
    return Math.min(1, Math.max(0, part.left + (part.width * (at - part.since)) / (part.until - part.since)));
  }

  instant(share) {
    const part = this.parts.findLast((each) => share >= each.left) ?? this.parts[0];
    return part.since + ((part.until - part.since) * (share - part.left)) / part.width;
  }
}

class Timeline {
  // `label(at, step)` names an instant. Ticks fall on whole steps from `origin`.
  constructor(label, origin) {
    Object.assign(this, { label, origin, zoom: 1, chosen: null });
    this.canvas = el("div", { class: "canvas" });
    this.scroller = el("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Timeline" }, this.canvas);
    this.key = el("div", { class: "key quiet" });
    this.caption = el("p", { class: "caption quiet" });
    const buttons = [["−", "Zoom out", 0.5], ["+", "Zoom in", 2]].map(([sign, name, factor]) => {
      const button = el("button", { "aria-label": name }, sign);
      button.onclick = () => this.zoomBy(factor);
      return button;
    });
    this.canvas.onpointerover = ({ target }) => target.matches(".span[title]") && this.choose(target);
    this.scroller.onkeydown = (event) => this.step(event);
    this.root = el("div", { class: "timeline" },
      el("div", { class: "bar" }, this.key, el("div", { class: "zoom" }, buttons)), this.scroller, this.caption);
    new ResizeObserver(() => this.data && requestAnimationFrame(() => this.draw(this.data))).observe(this.root);
  }

  draw(data) {
    const middle = this.zoom > 1 && this.axis.instant(this.middle());
    const { spans, now, knownSince, focus } = (this.data = data);
    // Two spans of one row may start in the same millisecond.
    const together = [...Map.groupBy(spans, (span) => `${span.row} ${span.since}`)];
    this.keys = new Map(together.flatMap(([key, its]) => its.map((span, index) => [span, `${key} ${index}`])));
    const first = Math.max(knownSince ?? 0, spans.reduce((at, span) => Math.min(at, span.since), now));
    const last = spans.reduce((at, span) => Math.max(at, this.end(span)), now);
    const from = Math.max(first, focus[0] ?? first);
    this.axis = new Axis(first, from, focus[1] > from ? focus[1] : last, last);
    const folds = this.axis.parts.filter((part) => part.folded);

    const rows = [...Map.groupBy(spans, (span) => span.row)];
    rows.sort(([one], [other]) => (ROW_ORDER[one] ?? 0) - (ROW_ORDER[other] ?? 0));
    const kinds = new Set(spans.flatMap((span) => (span.bounds ? [span.kind, "ahead"] : [span.kind])));
    fill(this.key, Object.keys(KEY).filter((kind) => kinds.has(kind))
      .map((kind) => el("span", {}, el("i", { class: this.classOf(kind) }), KEY[kind])),
      folds.length > 0 && el("span", {}, el("i", { class: "fold" }), "at a smaller scale"));
    this.canvas.style.width = `${this.zoom * 100}%`;
    fill(this.canvas,
      folds.map((part) => this.place(el("div", { class: "fold" }), part.since, part.until)),
      this.axis.parts.map((part) => this.ticks(part)),
      rows.map(([name, its]) => this.row(name, its)),
      last > now && this.place(el("div", { class: "now" }, el("span", {}, "now")), now));
    this.choose(this.shapes().find((each) => each.dataset.key === this.chosen));
    if (middle) this.centre(middle);
  }

  // Zooms on the chosen span if that is in view, and else on the nearest edge of one, so never into a gap.
  zoomBy(factor) {
    const chosen = this.data.spans.filter((span) => this.keys.get(span) === this.chosen);
    const distance = (at) => Math.abs(this.axis.share(at) - this.middle());
    const edges = (spans) => spans.flatMap((span) => [span.since, span.until ?? this.data.now]);
    const near = edges(chosen).filter((at) => distance(at) <= 0.5 / this.zoom);
    const anchor = (near.length ? near : edges(this.data.spans))
      .reduce((best, at) => (distance(at) < distance(best) ? at : best), -Infinity);
    this.zoom = Math.min(MOST_ZOOM, Math.max(1, this.zoom * factor));
    this.draw(this.data);
    this.centre(anchor);
  }

  middle() {
    return (this.scroller.scrollLeft + this.scroller.clientWidth / 2) / this.scroller.scrollWidth;
  }

  centre(at) {
    const left = this.axis.share(at) * this.scroller.scrollWidth - this.scroller.clientWidth / 2;
    if (Math.abs(left - this.scroller.scrollLeft) >= 1) this.scroller.scrollLeft = left;
  }

  shapes() {
    return [...this.canvas.querySelectorAll(".span[title]")];
  }

  choose(shape) {
    this.chosen = shape?.dataset.key;
    this.canvas.querySelector(".chosen")?.classList.remove("chosen");
    shape?.classList.add("chosen");
    fill(this.caption, shape?.title ?? HINT);
  }

  step(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by || event.altKey || event.metaKey) return;
    event.preventDefault();
    const shapes = this.shapes().sort((one, other) => parseFloat(one.style.left) - parseFloat(other.style.left));
    const index = shapes.findIndex((each) => each.dataset.key === this.chosen);
    const shape = index < 0 ? shapes.at(Math.min(by, 0)) : shapes[index + by];
    if (!shape) return;
    this.choose(shape);
    shape.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  classOf(kind) {
    return MARKS.includes(kind) ? `mark ${kind}` : kind;
  }

  end(span) {
    return Math.max(span.until ?? this.data.now, ...Object.values(span.bounds ?? {}));
  }

  place(node, since, until) {
    node.style.left = `${100 * this.axis.share(since)}%`;
    if (until !== undefined) node.style.width = `${100 * (this.axis.share(until) - this.axis.share(since))}%`;
    return node;
  }

  ticks({ since, until, width, folded }) {
    const pixels = width * this.zoom * Math.max(this.scroller.clientWidth, 240);
    const taken = (step) => ((until - since) * (16 + 7 * this.label(since + step, step).length)) / pixels;
    const step = STEPS.find((each) => each >= 1.2 * taken(each)) ?? until - since;
    const times = [];
    // A later label would be cut off.
    for (let at = this.origin + Math.ceil((since - this.origin) / step) * step; at < until - taken(step); at += step) {
      if (at >= this.origin) times.push(at);
    }
    if (!times.length && !folded) times.push(Math.max(since, this.origin)); // On a phone no round one may fit.
    return times.map((at) => this.place(el("div", { class: "tick" }, this.label(at, step)), at));
  }

  row(name, spans) {
    const lanes = [];
    for (const span of spans.toSorted((one, other) => one.since - other.since)) {
      let lane = lanes.find((each) => each.end <= span.since) ?? lanes[MOST_LANES - 1];
      if (!lane) lanes.push((lane = { node: el("div", { class: "lane" }) }));
      lane.end = Math.max(lane.end ?? 0, this.end(span));
      lane.node.append(...this.shapesOf(span));
    }
    return el("div", { class: "row", "data-key": name }, el("div", { class: "name" }, name), lanes.map((lane) => lane.node));
  }

  shapesOf(span) {
    const title = plain(`${this.label(span.since, 1000)}  ${span.note}`);
    const shape = el("div", { class: `span ${this.classOf(span.kind)}`, role: "img", title, "data-key": this.keys.get(span) });
    // A sleep that has not ended runs off the edge.
    const until = span.until ?? (span.row === "asleep" ? Infinity : this.data.now);
    if (!span.bounds) return [this.place(shape, span.since, until)];
    const bounds = Object.entries(span.bounds).sort((one, other) => one[1] - other[1]);
    return [this.place(shape, span.since, until),
      this.place(el("div", { class: "span ahead" }), this.data.now, this.end(span)),
      ...bounds.map(([bound, at]) => {
        // A label stands to the left of its line, unless the edge would cut it off there.
        const early = this.axis.share(at) * this.zoom < 0.4 ? "early" : "";
        return this.place(el("div", { class: `bound ${bound} ${early}` }, el("span", {}, BOUNDS[bound])), at);
      })];
  }
}
