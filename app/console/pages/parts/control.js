// Who is in control of a plant's devices, at a glance.

import { badge, facts, h, link, quiet } from "./dom.js";
import { COLOURS, SOURCES, number, source, stage } from "./words.js";

export function controlShares({ known, silent, not_applied, by_source }) {
  if (!known) return h("p", {}, quiet("No device has called yet."));
  const parts = [...SOURCES.map((name) => [name, by_source[name]]), ["silent", silent]].filter(([, count]) => count);
  const bar = parts.map(([name, count]) => h("span", { style: `flex: ${count}; --colour: ${COLOURS[name]}` }));
  const legend = parts.map(([name, count]) => source(name, `${number(count)} ${name}`));
  return [
    h("div", { class: "shares" }, bar),
    h("div", { class: "row legend" }, legend, not_applied > 0 && badge(`${number(not_applied)} not following`, "bad")),
  ];
}

export function plantFacts({ plant, rollout, device_counts }) {
  const candidate = rollout.candidate && [link("rollout", { plant }, rollout.candidate), " ", stage(rollout.stage)];
  return facts(
    ["Devices", number(device_counts.known)],
    ["Live version", rollout.live ? link("rollout", { plant }, rollout.live) : "none: the fallback acts"],
    ["Candidate", candidate ?? "none"],
  );
}

export function deviceFlags(device) {
  return [
    device.silent && [badge("silent"), " "],
    device.not_applied && [badge("not following", "bad"), " "],
    device.mode !== "auto" && [badge(`${device.mode} mode`, device.mode === "stop" ? "bad" : "warn"), " "],
  ];
}
