// Building elements. Strings only ever become text nodes, so nothing that a caller sent can become markup.

import { address } from "./api.js";

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
const MOST_NARROW_COLUMNS = 3;
const FIRST_ROWS = 8; // as in the style of `.first-rows`

const isShown = (value) => value != null && value !== false;
const nodes = (children) => children.flat(Infinity).filter(isShown);

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Gives `parent` these children while keeping the elements it has, so that a refresh costs no focus or click. */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true }); // it moved
}

/** An element only ever becomes one with the same `data-key`, so the focus stays with its row, card or button. */
function patchChildren(old, fresh) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const spare = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => patch(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

function patch(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.nodeName === "DETAILS") fresh.open = old.open;
  const [chosen, isSetAnew] = [fresh.value, old.defaultValue !== fresh.defaultValue]; // else what is being typed stays
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  patchChildren(old, fresh);
  if ((old.nodeName === "SELECT" || isSetAnew) && old.value !== chosen) old.value = chosen;
  if (old.type === "checkbox") old.checked = fresh.checked;
  return old;
}

export const pageAddress = (page, query) => address(page === "plants" ? "/console" : `/console/${page}`, query);
export const link = (page, query, ...text) => h("a", { href: pageAddress(page, query) }, text);
export const button = (text, onclick, look) =>
  h("button", { type: "button", class: look, "data-key": text, onclick }, text);
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notice = (tone, ...text) => h("p", { class: `notice ${tone}` }, text);
export const quiet = (...text) => h("span", { class: "quiet" }, text);
export const whole = (...text) => h("span", { class: "whole" }, text);
export const empty = (...text) => h("p", { class: "empty" }, text);
export const row = (...children) => h("div", { class: "row" }, children);
export const atRight = (...children) => h("div", { class: "row push" }, children);
export const stack = (...children) => h("div", { class: "stack" }, children);
export const short = (content) => h("div", { class: "short" }, content); // scrolls past a certain height
export const fold = (rest) => h("details", { class: "fold" }, h("summary", {}, `${rest.length} more`), rest);
export const columns = (...children) => h("div", { class: "columns" }, children);
export const field = (label, control) => h("label", {}, label, control);
export const fields = (...children) => h("div", { class: "fields" }, children);

export function card(title, ...children) {
  const section = h("section", { class: "card" }, typeof title === "string" ? h("h2", {}, title) : title, children);
  section.dataset.key = section.querySelector("h2")?.textContent ?? "";
  return section;
}

/** Each entry is [label, value], or false to leave it out. */
export function facts(...entries) {
  const fact = ([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl", { class: "facts" }, entries.filter(Boolean).map(fact));
}

/**
 * Each column is [heading, item => content], or false. With `leadsTo`, a click on a row opens that address.
 * Across refreshes a row is known by that address, else by its item's `id`.
 */
export function table(items, wantedColumns, leadsTo) {
  const shown = wantedColumns.filter(Boolean);
  const follow = (item) => (event) => {
    if (!event.target.closest("a, button, summary") && getSelection().isCollapsed) location.assign(leadsTo(item));
  };
  const line = (item) =>
    h(
      "tr",
      leadsTo ? { class: "leads", "data-key": leadsTo(item), onclick: follow(item) } : { "data-key": item?.id },
      shown.map(([heading, cell]) => h("td", { "data-label": heading.textContent ?? heading }, cell(item))),
    );
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      shown.map(([heading]) => h("th", { scope: "col" }, heading)),
    ),
  );
  const look = shown.length > MOST_NARROW_COLUMNS && "wide";
  return h("div", { class: "scroll" }, h("table", { class: look }, head, h("tbody", {}, items.map(line))));
}

/** A table of which the rows past the first few are shown on request. */
export function foldedTable(items, wantedColumns) {
  const [all, rest] = [table(items, wantedColumns), items.length - FIRST_ROWS];
  const more = h("details", { class: "fold" }, h("summary", {}, `${rest} more`));
  return rest > 1 ? h("div", { class: "first-rows" }, all, more) : all;
}

/** Each option is a value, or [value, text]. */
export function select(options, chosen, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function setTitle(...parts) {
  document.title = [...parts, "Bumpless"].join(" · ");
}
