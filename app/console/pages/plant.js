// One plant: its devices, who is in control of each and why, and its limits.

import { alarmRules, followAlarms } from "./parts/alarms.js";
import { controlShares, needCounts, plantFacts } from "./parts/control.js";
import { atRight, card, columns, fill, h, link, quiet, row, short, stack, table, whole } from "./parts/dom.js";
import { driftCard } from "./parts/drift.js";
import { followExcitations } from "./parts/excitation.js";
import { followPlant } from "./parts/heading.js";
import { historyTable } from "./parts/history.js";
import { amount, condition, consequence, mode, number, range } from "./parts/words.js";
import { followDevices, searchBox } from "./plant/devices.js";

const MOST_OWN_MODES = 1000;
const LATEST_CHANGES = 4;

function ownModes({ plant, device_modes }) {
  const entries = Object.entries(device_modes).slice(0, MOST_OWN_MODES);
  const wanted = [
    ["Device", ([device]) => link("device", { plant, device }, device)],
    ["Mode", ([, name]) => mode(name)],
  ];
  return entries.length > 0 && card("Devices with a mode of their own", short(table(entries, wanted)));
}

function limits({ action, state, interlocks, period_s, active_when }) {
  const size =
    (key) =>
    ([, each]) =>
      whole(amount(each[key], each.unit));
  const optional = (heading, key) => Object.values(action).some((each) => each[key] != null) && [heading, size(key)];
  const idling =
    active_when &&
    Object.keys(active_when).length > 0 &&
    h("p", {}, `A unit is idle unless ${condition(active_when)}.`);
  const actions = table(Object.entries(action), [
    ["Action", ([name]) => name],
    ["Bounds", ([, each]) => whole(range(each))],
    [`Most in ${number(period_s)}\u00a0s`, size("max_step")],
    optional("Largest correction", "max_correction"),
    optional("Deadband", "deadband"),
    optional("When idle", "idle"),
    ["Safe", size("safe")],
  ]);
  const locks = table(interlocks, [
    ["Interlock", (each) => each.name],
    ["When", (each) => condition(each.when)],
    ["Then", (each) => consequence(each.then)],
  ]);
  const signals = table(Object.entries(state), [
    ["Signal", ([name]) => name],
    ["Good range", ([, each]) => range(each)],
    ["Stale after", ([, each]) => amount(each.max_age_s, "s")],
    ["If bad", ([, each]) => (each.impute ? "filled in" : "fallback")],
  ]);
  return columns(
    card("Limits", short(actions), interlocks.length > 0 && short(locks), idling),
    card("Signals", short(signals)),
  );
}

export default async function showPlant(main) {
  const [counts, excitations, bottom] = [stack(), stack(), stack()];

  function show(status) {
    const { plant, definition, history } = status;
    fill(counts, needCounts(status), plantFacts(status), controlShares(status));
    const changes = row(h("h2", {}, "Latest changes"), atRight(link("rollout", { plant }, "Whole history")));
    fill(
      bottom,
      ownModes(status),
      driftCard(status),
      card(changes, historyTable(history.slice(0, LATEST_CHANGES))),
      limits(definition),
      definition.alarms?.length > 0 && card("Alarm rules", short(alarmRules(definition))),
    );
  }

  const status = await followPlant(main, "plant", { show });
  const head = row(h("h2", {}, "Devices"), quiet("Those that need attention come first."), atRight(searchBox()));
  followAlarms(main, status);
  followDevices(main.appendChild(card(head, counts)), status.data.plant);
  main.append(excitations, bottom);
  followExcitations(excitations, status);
}
