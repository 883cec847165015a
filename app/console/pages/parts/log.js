// Decisions as a table. A click on a row explains it.

import { badge, h, link, pageAddress, quiet, table, whole } from "./dom.js";
import { actor, having, namesIn, why } from "./reasons.js";
import { NOTHING, number, time, values } from "./words.js";

const MOST_ACTIONS = 2;

/** The actions that tell these decisions apart, those that vary most for their size first. */
function varying(decisions) {
  const sent = Map.groupBy(
    decisions.flatMap((each) => Object.entries(each.action)),
    ([name]) => name,
  );
  const spreads = [...sent].map(([name, entries]) => {
    const all = entries.map(([, value]) => value).sort((a, b) => a - b);
    return { name, spread: (all.at(-1) - all[0]) / Math.max(all.at(-1), -all[0]) };
  });
  return spreads
    .filter(({ spread }) => spread > 0)
    .sort((a, b) => b.spread - a.spread)
    .map(({ name }) => name);
}

/** Those that its reasons name or that are under test, then those that an interlock changed. */
export function notableActions({ reasons, action, proposed, excitation, source }) {
  const isInterlocked = source === "policy" && having(reasons, ["interlock"]).length > 0;
  const isChanged = (name) => isInterlocked && number(proposed[name]) !== number(action[name]);
  const tested = Object.keys(excitation ?? {});
  return [...namesIn(reasons), ...tested, ...Object.keys(action).filter(isChanged)];
}

/** The log holds a decision's correction with the device's next one. Its own is in its explanation. */
function previousCorrection({ last_correction: added }) {
  const largest = Object.keys(added ?? {}).sort((a, b) => Math.abs(added[b]) - Math.abs(added[a]));
  return added && values(added, MOST_ACTIONS, { first: largest.slice(0, MOST_ACTIONS), digits: 3 });
}

export function decisionTable(decisions, { withPlant, withDevice }) {
  const differing = varying(decisions);
  const sent = (each) => [
    values(each.action, MOST_ACTIONS, { first: [...notableActions(each), ...differing] }),
    each.not_applied && badge("not followed", "bad"),
    each.excitation && h("div", {}, quiet("test signal: "), values(each.excitation, MOST_ACTIONS)),
  ];
  const columns = [
    ["Time", ({ id, time: moment }) => link("decision", { id }, time(moment))],
    withPlant && ["Plant", (each) => whole(each.plant)],
    withDevice && ["Device", ({ plant, device }) => link("device", { plant, device }, device)],
    ["Who acted", actor],
    ["Version", (each) => whole(each.version ?? NOTHING)],
    ["Action", sent],
    decisions.some((each) => each.last_correction) && ["Previous correction", previousCorrection],
    ["Why", (each) => why(each.reasons, 3, each)],
    decisions.some((each) => each.reward != null) && ["Reward", (each) => whole(number(each.reward))],
  ];
  return table(decisions, columns, ({ id }) => pageAddress("decision", { id }));
}
