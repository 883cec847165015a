// Decisions as a table. A click on a row explains it.

import { badge, link, pageAddress, table, whole } from "./dom.js";
import { why } from "./reasons.js";
import { NOTHING, number, source, time, values } from "./words.js";

export function decisionTable(decisions, { withPlant, withDevice }) {
  const columns = [
    ["Time", ({ id, time: moment }) => link("decision", { id }, time(moment))],
    withPlant && ["Plant", (each) => whole(each.plant)],
    withDevice && ["Device", ({ plant, device }) => link("device", { plant, device }, device)],
    ["Who acted", (each) => source(each.source)],
    ["Version", (each) => whole(each.version ?? NOTHING)],
    ["Action", (each) => [values(each.action, 2), each.not_applied && badge("not followed", "bad")]],
    ["Why", (each) => why(each.reasons)],
    ["Reward", (each) => whole(number(each.reward))],
  ];
  return table(decisions, columns, ({ id }) => pageAddress("decision", { id }));
}
