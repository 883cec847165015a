// How numbers, times and the service's codes are put to a reader.

import { now } from "./api.js";
import { badge, fold, h, quiet } from "./dom.js";

export { withUnit } from "../figures.js";

export const NOTHING = "–";

// Told apart with any common colour blindness.
export const COLOURS = {
  policy: "#0072b2",
  fallback: "#e69f00",
  safe: "#d55e00",
  manual: "#cc79a7",
  local: "#8c6d31",
  idle: "#56b4e9",
  silent: "#7d8894",
};
export const SOURCES = ["policy", "fallback", "safe", "manual"];

/** So many significant digits, but never fewer than the whole part has. A category's name stays as it is. */
export function number(value, digits = 4) {
  if (value == null) return NOTHING;
  if (typeof value === "string") return value;
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return (+value.toPrecision(digits)).toExponential();
  return size >= 10 ** (digits - 1) ? Math.round(value).toLocaleString("en") : String(+value.toPrecision(digits));
}

export const share = (part) =>
  part == null ? NOTHING : part > 0 && part < 0.001 ? "<0.1%" : `${+(100 * part).toFixed(1)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const amount = (value, unit) => (unit && value != null ? `${number(value)} ${unit}` : number(value));
export const range = ({ min, max, unit, values }) =>
  values?.join(", ") ??
  (min == null && max == null
    ? "any"
    : `${number(min ?? -Infinity)} to ${amount(max ?? Infinity, unit)}`.replaceAll("Infinity", "∞"));

const MOST_LEADING = 8;

/** Named values in a line: those that `first` names, others up to `most`, and the rest behind a fold. */
export function values(named, most = 3, { first = [], digits = 4 } = {}) {
  const leading = new Set(first.filter((name) => Object.hasOwn(named ?? {}, name)));
  const all = [...new Set([...leading, ...Object.keys(named ?? {})])].map((name) => [
    h("span", { class: "value" }, quiet(name), ` ${number(named[name], digits)}`),
    " ",
  ]);
  const shown = Math.max(most, Math.min(leading.size, MOST_LEADING));
  if (all.length <= shown + 1) return all.length ? all : NOTHING;
  return [all.slice(0, shown), fold(all.slice(shown))];
}

/** As 2027-01-31 14:05:09.250, in the reader's time zone. */
export function localTime(moment) {
  const date = new Date(moment);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1).replace("T", " ");
}

export const time = (moment) => h("time", { datetime: moment, title: moment }, localTime(moment).slice(0, 19));

export function duration(seconds) {
  const [size, unit] = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([each]) => seconds >= each) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const age = (moment) => `${duration(Math.max(0, (now() - new Date(moment)) / 1000))} ago`;
export const ago = (moment) => h("time", { class: "ago", datetime: moment, title: localTime(moment) }, age(moment));

// Ages grow by themselves, so they are true also on a page that is stale.
setInterval(
  () => document.querySelectorAll(".ago").forEach((each) => (each.firstChild.data = age(each.dateTime))),
  1000,
);

/** A message of the service's, which marks names with backticks. */
export const withNames = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
export const prose = (text) => withNames(text.charAt(0).toUpperCase() + text.slice(1));

export const source = (name, text = name) => h("span", { class: "source", style: `--colour: ${COLOURS[name]}` }, text);

const STAGE_TONES = { live: "good", rolled_back: "bad", retired: "", registered: "" };
export const stage = (name) =>
  badge(name === "devices" ? "named devices" : name.replace("_", " "), STAGE_TONES[name] ?? "info");

const MODE_TONES = { auto: "good", fallback: "warn", manual: "warn", stop: "bad" };
export const mode = (name) => badge(`${name} mode`, MODE_TONES[name]);

export function condition(when) {
  const ends = ({ above, below, is }) => [
    is?.join(" or "),
    above != null && `above ${number(above)}`,
    below != null && `below ${number(below)}`,
  ];
  return (
    Object.entries(when)
      .map(([name, each]) => `${name} is ${ends(each).filter(Boolean).join(" and ")}`)
      .join(" and ") || "always"
  );
}

export function alarmCondition({ when, error }, state) {
  const off = ([name, allowed]) => `${name} is over ${amount(allowed, state[name].unit)} from its target`;
  const parts = [Object.entries(error).map(off).join(" or "), Object.keys(when).length > 0 && condition(when)];
  return parts.filter(Boolean).join(", while ");
}

export function consequence(then) {
  const limit = (value) => value.signal ?? number(value);
  const ends = ({ min, max }) => [min != null && `at least ${limit(min)}`, max != null && `at most ${limit(max)}`];
  return Object.entries(then)
    .map(([name, each]) => `${name} ${ends(each).filter(Boolean).join(" and ")}`)
    .join(", ");
}
