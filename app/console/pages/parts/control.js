// Who is in control of a plant's devices, and which of them need a person. Each count leads to its devices.

import { badge, facts, h, link, pageAddress, quiet } from "./dom.js";
import { actor } from "./reasons.js";
import { view, viewLink } from "./view.js";
import { COLOURS, SOURCES, number, source, stage } from "./words.js";

// The most urgent first: as a count, on a device, and the tone.
const NEEDS = {
  ignores_stop: ["ignoring the stop", "ignores the stop", "bad"],
  alarm: ["in alarm", "alarm", "bad"],
  silent: ["silent", "silent", "warn"],
  fault: ["with a fault", "fault", "warn"],
  recent_fault: ["with a recent fault", "recent fault", ""],
};
const NOTES = {
  not_applied: "not following",
  idle: "idle",
  local: "run from the panel",
  excited: "under a test signal",
};

/** To the plant's page, with one filter in place of any others. */
export function filterLink(plant, filter, attributes, ...text) {
  if (!location.pathname.endsWith("/plant"))
    return h("a", { href: pageAddress("plant", { plant, ...filter }), ...attributes }, text);
  const wanted = { state: null, assigned: null, ...filter };
  const isChosen = Object.entries(wanted).every(([name, value]) => view().get(name) === value);
  const marks = { "aria-current": isChosen && "true", "data-key": JSON.stringify(filter) };
  return viewLink({ ...wanted, search: null, from: null }, { ...marks, ...attributes }, text);
}

export function needCounts({ plant, device_counts: counts }) {
  const chip = (state, text, tone = "") =>
    counts[state] > 0 && filterLink(plant, { state }, { class: `badge ${tone}` }, `${number(counts[state])} ${text}`);
  return (
    counts.known > 0 &&
    h(
      "div",
      { class: "row counts" },
      !counts.attention && badge("No device needs attention", "good"),
      Object.entries(NEEDS).map(([state, [text, , tone]]) => chip(state, text, tone)),
      Object.entries(NOTES).map(([state, text]) => chip(state, text, state === "not_applied" ? "warn" : "info")),
    )
  );
}

export function controlShares({ plant, device_counts: { known, silent, by_source } }) {
  if (!known) return h("p", {}, quiet("No device has called yet."));
  const parts = [...SOURCES.map((name) => [name, by_source[name]]), ["silent", silent]].filter(([, count]) => count);
  const bar = parts.map(([name, count]) => h("span", { style: `flex: ${count}; --colour: ${COLOURS[name]}` }));
  const label = (name, count) => source(name, `${number(count)} ${name === "silent" ? "nobody" : name}`);
  const legend = parts.map(([state, count]) => filterLink(plant, { state }, {}, label(state, count)));
  return [h("div", { class: "shares" }, bar), h("div", { class: "row legend counts" }, legend)];
}

export function plantFacts({ plant, rollout, device_counts: { known, by_version } }) {
  const version = (name, mark) => [
    link("rollout", { plant }, name),
    " ",
    mark,
    Object.hasOwn(by_version, name) && [
      " ",
      filterLink(plant, { assigned: name }, { class: "quiet" }, `on ${number(by_version[name])}`),
    ],
  ];
  return facts(
    ["Devices", filterLink(plant, {}, {}, number(known))],
    ["Live version", rollout.live ? version(rollout.live) : "none: the fallback acts"],
    ["Candidate", rollout.candidate ? version(rollout.candidate, stage(rollout.stage)) : "none"],
  );
}

export const inControl = (device) => (device.silent ? source("silent", "nobody") : actor(device));

export function deviceFlags({ needs, not_applied, mode }) {
  const flags = needs.map((need) =>
    need === "fault" && not_applied ? ["not following", "warn"] : NEEDS[need].slice(1),
  );
  if (mode !== "auto" && needs[0] !== "ignores_stop") flags.push([`${mode} mode`, "info"]);
  return flags.map((flag) => [badge(...flag), " "]);
}
