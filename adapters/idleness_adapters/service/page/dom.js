"use strict";
// Building and updating the page. Everything enters it as a text node, so a name stays a name.

// Such a character in a name would turn round the sentence after it. The commands spell it out too.
const plain = (text) => text.replace(/\p{Bidi_Control}/gu, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);

function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value || value === 0) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(typeof child === "string" ? plain(child) : child);
  return node;
}

// Our sentences put a program or a command between backticks.
const prose = (sentence) => sentence.split(/`([^`]+)`/).map((each, place) => (place % 2 ? el("code", {}, each) : each));

function table(headings, rows, kind) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", { class: kind }, el("thead", {}, line("th", headings)),
    el("tbody", {}, rows.map((cells) => line("td", cells))));
}

// Changes only what differs, so that the focus, a selection and an open receipt outlast a refresh.
// A node with a `data-key` stays the same node wherever it moves. The others are matched in order.
function fill(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, el("div", {}, children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function reconcile(parent, model) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = [...model.childNodes].map((wanted) => {
    const node = unused.get(identity(wanted))?.shift();
    if (node) update(node, wanted);
    return node ?? wanted;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = model.style.cssText; // The page's policy forbids the attribute.
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  reconcile(node, model);
}
