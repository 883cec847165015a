// The address holds all of a page's view: its filters, choices and ranges. So Back, a reload and a shared link agree.

import { address } from "./api.js";
import { h } from "./dom.js";

const listeners = [];
const tell = () => listeners.forEach((listener) => listener(view()));
addEventListener("popstate", tell);

/** A copy, which the caller may edit. */
export const view = () => new URLSearchParams(location.search);
export const onView = (listener) => listeners.push(listener);

/** `changes` is a whole view, or an object of parameters. A list repeats one, and null or "" removes it. */
function viewAddress(changes) {
  if (changes instanceof URLSearchParams) return address(location.pathname, changes);
  const changed = view();
  for (const [name, value] of Object.entries(changes)) {
    changed.delete(name);
    for (const each of [value ?? []].flat()) changed.append(name, each);
  }
  return address(location.pathname, changed);
}

/** With `replace`, as for typing or for filling in a default, Back skips the change. */
export function setView(changes, { replace = false } = {}) {
  const wanted = viewAddress(changes);
  if (wanted === viewAddress({})) return;
  history[replace ? "replaceState" : "pushState"](null, "", wanted);
  tell();
}

/** A link to another view of this page. */
export function viewLink(changes, attributes, ...text) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    setView(changes);
  }
  return h("a", { href: viewAddress(changes), onclick, ...attributes }, text);
}
