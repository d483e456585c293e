"use strict";
// Draws the spans of timeline.py. Everything enters the page as a text node, so a name stays a name.

function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

function table(headings, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, headings && el("thead", {}, line("th", headings)),
    el("tbody", {}, rows.map((cells) => line("td", cells))));
}

const STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600,
  43200, 86400, 172800, 604800, 2592000].map((seconds) => seconds * 1000);
const ROW_ORDER = { turns: -1, gates: 1, asleep: 2 };
const MOST_LANES = 6;
const MOST_ZOOM = 256;
const KEY = { turn: "turn", lease: "lease", ahead: "until its bounds", lapsed: "lapsed", passed: "gate passed",
  refused: "gate refused", sleep: "asleep", unprompted: "then worked unprompted" };

class Timeline {
  // `label(at, step)` names an instant. Ticks fall on whole steps from `origin`.
  constructor(label, origin) {
    Object.assign(this, { label, origin, zoom: 1 });
    this.canvas = el("div", { class: "canvas" });
    this.scroller = el("div", { class: "scroller", tabindex: 0 }, this.canvas);
    this.key = el("div", { class: "key quiet" });
    this.caption = el("p", { class: "caption quiet" }, "Point at a span to read it.");
    const buttons = [["−", "Zoom out", 0.5], ["+", "Zoom in", 2]].map(([sign, name, factor]) => {
      const button = el("button", { "aria-label": name }, sign);
      button.onclick = () => this.zoomBy(factor);
      return button;
    });
    this.canvas.onpointerover = ({ target }) => {
      if (target.title) this.caption.textContent = target.title;
    };
    this.root = el("div", { class: "timeline" },
      el("div", { class: "bar" }, this.key, el("div", { class: "zoom" }, buttons)), this.scroller, this.caption);
  }

  zoomBy(factor) {
    const box = this.scroller;
    const middle = (box.scrollLeft + box.clientWidth / 2) / box.scrollWidth;
    this.zoom = Math.min(MOST_ZOOM, Math.max(1, this.zoom * factor));
    this.draw(this.spans, this.now);
    box.scrollLeft = middle * box.scrollWidth - box.clientWidth / 2;
  }

  draw(spans, now) {
    Object.assign(this, { spans, now });
    const first = spans.reduce((at, span) => Math.min(at, span.since), now);
    const last = spans.reduce((at, span) => Math.max(at, this.end(span)), now);
    const margin = Math.max(last - first, 1000) * 0.03;
    [this.since, this.until] = [first - margin, last + 2 * margin];

    const rows = [...Map.groupBy(spans, (span) => span.row)];
    rows.sort(([one], [other]) => (ROW_ORDER[one] ?? 0) - (ROW_ORDER[other] ?? 0));
    const kinds = new Set(spans.flatMap((span) => (span.bounds ? [span.kind, "ahead"] : [span.kind])));
    this.key.replaceChildren(...Object.keys(KEY).filter((kind) => kinds.has(kind))
      .map((kind) => el("span", {}, el("i", { class: kind }), KEY[kind])));
    this.canvas.style.width = `${this.zoom * 100}%`;
    this.canvas.replaceChildren(...this.ticks(), ...rows.map(([name, its]) => this.row(name, its)));
    if (last > now) this.canvas.append(this.place(el("div", { class: "now" }, el("span", {}, "now")), now));
  }

  end(span) {
    return Math.max(span.until ?? this.now, ...Object.values(span.bounds ?? {}));
  }

  place(node, since, until) {
    const share = (duration) => `${(100 * duration) / (this.until - this.since)}%`;
    node.style.left = share(since - this.since);
    if (until !== undefined) node.style.width = share(until - since);
    return node;
  }

  ticks() {
    const room = (this.zoom * Math.max(this.scroller.clientWidth, 280)) / 100;
    const step = STEPS.find((each) => (this.until - this.since) / each <= room) ?? (this.until - this.since) / room;
    const ticks = [];
    let at = this.origin + Math.ceil((this.since - this.origin) / step) * step;
    const last = this.until - (0.55 * (this.until - this.since)) / room; // A later label would be cut off.
    for (; at < last; at += step) {
      if (at >= this.origin) ticks.push(this.place(el("div", { class: "tick" }, this.label(at, step)), at));
    }
    return ticks;
  }

  row(name, spans) {
    const lanes = [];
    for (const span of spans.toSorted((one, other) => one.since - other.since)) {
      let lane = lanes.find((each) => each.end <= span.since) ?? lanes[MOST_LANES - 1];
      if (!lane) lanes.push((lane = { node: el("div", { class: "lane" }) }));
      lane.end = Math.max(lane.end ?? 0, this.end(span));
      lane.node.append(...this.shapes(span));
    }
    return el("div", { class: "row" }, el("div", { class: "name" }, name), lanes.map((lane) => lane.node));
  }

  shapes(span) {
    const title = `${this.label(span.since, 1000)}  ${span.note}`;
    const attributes = { class: `span ${span.kind}`, role: "img", title };
    // A sleep that never ends runs off the edge.
    const until = span.until ?? (span.kind === "sleep" ? this.until : this.now);
    const shapes = [this.place(el("div", attributes), span.since, until)];
    if (span.bounds) {
      shapes.push(this.place(el("div", { class: "span ahead" }), this.now, this.end(span)));
      for (const [bound, at] of Object.entries(span.bounds)) {
        const mark = el("div", { class: `bound ${bound}`, title: `${this.label(at, 1000)}  ${bound}` },
          el("span", {}, bound));
        shapes.push(this.place(mark, at));
      }
    }
    return shapes;
  }
}
