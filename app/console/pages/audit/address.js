// An audit's address: the query of `GET /audit`, and which part of the answer is in view.
// What a default would choose is written into it, so that it opens the same view whatever is promoted later.

import { now } from "../parts/api.js";

export const FALLBACK = "fallback";
export const WAYS_TO_CHOOSE = ["axis", "others", "sample", "visited", "device", "since", "until"];
export const OF_THE_PLOTS = ["slice", "across", "up"];
const OF_THE_PAGE = [...OF_THE_PLOTS, "action", "worst", "format"];

const MOST_VALUES = 150_000; // states times signals, so that a plant with hundreds of signals stays quick
const FINEST_AXIS = 81;
const MOST_POINTS = 4000;
const LONGEST = 4000; // proxies refuse twice this, and signing in escapes an address once more

const room = ({ state }) => MOST_VALUES / Object.keys(state).length;
export const pointCount = (definition) => Math.min(MOST_POINTS, Math.floor(room(definition)));
export const axisFor = (name, definition) =>
  definition.state[name].values ? name : `${name}:${Math.min(FINEST_AXIS, Math.floor(Math.sqrt(room(definition))))}`;

/** `SIGNAL:REST` as a pair. A name may hold colons, so the longest that fits is taken, as the service does. */
export function split(text, { state }) {
  const fitting = Object.keys(state).filter((name) => `${text}:`.startsWith(`${name}:`));
  const signal = fitting.sort((a, b) => b.length - a.length)[0] ?? text;
  return [signal, text.slice(signal.length + 1)];
}

export const bySignal = (query, parameter, definition) =>
  new Map(query.getAll(parameter).map((text) => split(text, definition)));

export function setAll(query, parameter, texts) {
  query.delete(parameter);
  for (const text of texts) query.append(parameter, text);
}

export function kindOf(query) {
  if (query.has("visited")) return "visited";
  return query.has("axis") && !query.has("sample") && query.get("others") !== "swept" ? "plane" : "sample";
}

/** What the service is asked. */
export function question(query) {
  const asked = new URLSearchParams([...query].filter(([name]) => !OF_THE_PAGE.includes(name)));
  asked.sort();
  return asked;
}

/** With no word on the states, a plane of the signals that the plant's own rules speak of. */
export function completed(query, { plant, definition }) {
  query.set("plant", plant);
  if (query.has("visited") && !query.has("until")) query.set("until", new Date(now()).toISOString());
  if (WAYS_TO_CHOOSE.some((name) => query.has(name))) return query;
  const fixed = bySignal(query, "fix", definition);
  const trends = definition.expect.flatMap((each) => (each.falls ?? each.rises)?.with ?? []);
  const conditions = [...definition.expect, ...definition.interlocks].flatMap((each) => Object.keys(each.when));
  const canVary = (name) => !fixed.has(name) && (definition.state[name].min ?? NaN) !== definition.state[name].max;
  const free = [...new Set([...trends, ...conditions, ...Object.keys(definition.state)])].filter(canVary);
  for (const name of free.slice(0, 2)) query.append("axis", axisFor(name, definition));
  if (!query.has("focus")) query.set("focus", true);
  return query;
}

/** With all that the service chose for `audit`. Hundreds of typical values do not fit, and follow from the version. */
export function pinned(asked, audit, definition) {
  const [query, { axes, fixed }] = [new URLSearchParams(asked), audit.layout];
  query.set("version", audit.version ?? FALLBACK);
  if (!Object.hasOwn(definition.action, query.get("action"))) query.set("action", firstAction(audit, definition));
  if (kindOf(query) !== "plane") return query;

  const spelled = ({ signal, low, high, count, values }) =>
    values ? [signal] : [signal, low, high, count ?? []].flat();
  const parts = { axis: axes.map(spelled), fix: Object.entries(fixed) };
  query.delete("focus");
  for (const [parameter, each] of Object.entries(parts)) {
    const texts = each.map((words) => words.join(":"));
    const isThere = String(query.getAll(parameter)) === String(texts);
    if (!isThere && encodeURIComponent(texts).length + 3 * texts.length < LONGEST) setAll(query, parameter, texts);
  }
  return query;
}

/** One that breaks a rule, else the one that differs most. */
function firstAction({ expect, summary }, { action }) {
  const findings = [...expect.filter((each) => each.verdict === "violated"), ...summary.worst.difference];
  return [...findings.flatMap((each) => each.leading), ...Object.keys(action)].find((name) =>
    Object.hasOwn(action, name),
  );
}
