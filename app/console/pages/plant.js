// One plant: its devices, who is in control of each and why, and its limits.

import { alarmRules, loadAlarms, plantAlarms } from "./parts/alarms.js";
import { get, plantNamedIn, plantPath } from "./parts/api.js";
import { controlShares, deviceFlags, plantFacts } from "./parts/control.js";
import {
  atRight,
  button,
  card,
  columns,
  empty,
  fill,
  h,
  link,
  pageAddress,
  quiet,
  row,
  short,
  stack,
  table,
  whole,
} from "./parts/dom.js";
import { driftCard } from "./parts/drift.js";
import { plantHeading } from "./parts/heading.js";
import { historyTable } from "./parts/history.js";
import { keepFresh } from "./parts/live.js";
import { why } from "./parts/reasons.js";
import { NOTHING, ago, amount, condition, consequence, mode, number, range, source, values } from "./parts/words.js";

const FIRST_DEVICES = 15;
const MOST_DEVICES = 1000;
const LATEST_CHANGES = 4;

function deviceTable({ plant, devices }) {
  const wanted = [
    ["Device", ({ device }) => link("device", { plant, device }, device)],
    ["In control", (each) => (each.silent ? source("silent", "nobody") : source(each.source))],
    ["Why", (each) => [deviceFlags(each), each.silent ? "its last answer has expired" : why(each.reasons)]],
    ["Version", (each) => whole(each.version ?? NOTHING)],
    ["Action", (each) => values(each.action, 2)],
    ["Anomaly", (each) => each.anomaly?.toFixed(2) ?? NOTHING],
    ["Last seen", (each) => link("decision", { id: each.decision }, ago(each.last_seen))],
  ];
  return table(devices, wanted, ({ device }) => pageAddress("device", { plant, device }));
}

function noDevices({ plant }, search) {
  if (search) return empty("No device has that in its name.");
  return empty(
    "Devices appear here once they call ",
    h("code", {}, "POST /act"),
    ` for ${plant}. `,
    h("a", { href: "/docs" }, "See the API"),
  );
}

function ownModes({ plant, device_modes }) {
  const entries = Object.entries(device_modes).slice(0, MOST_DEVICES);
  const wanted = [
    ["Device", ([device]) => link("device", { plant, device }, device)],
    ["Mode", ([, name]) => mode(name)],
  ];
  return entries.length > 0 && card("Devices with a mode of their own", short(table(entries, wanted)));
}

function limits({ action, state, interlocks, period_s }) {
  const actions = table(Object.entries(action), [
    ["Action", ([name]) => name],
    ["Bounds", ([, each]) => range(each)],
    [`Most in ${number(period_s)} s`, ([, each]) => amount(each.max_step, each.unit)],
    ["Safe", ([, each]) => amount(each.safe, each.unit)],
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
    card("Limits", short(actions), interlocks.length > 0 && short(locks)),
    card("Signals", short(signals)),
  );
}

export default async function showPlant(main, query) {
  const plant = await plantNamedIn(query);
  const search = h("input", { type: "search", placeholder: "Find a device", "aria-label": "Find a device" });
  const [top, list, bottom] = [stack(), stack(), stack()];
  const devices = card(
    row(h("h2", {}, "Devices"), quiet("Those that need attention come first."), atRight(search)),
    list,
  );
  let [limit, history] = [FIRST_DEVICES, false];

  function toggleHistory() {
    history = !history;
    refresh();
  }

  async function load() {
    const status = await get(plantPath(plant), { device: search.value, limit });
    try {
      return [status, await loadAlarms(status, { history })];
    } catch (error) {
      history = false; // it needs the database, and the rest of the page must not
      throw error;
    }
  }

  function showMore() {
    limit = Math.min(limit * 5, MOST_DEVICES);
    refresh();
  }

  function show([status, alarms]) {
    const [shown, known] = [status.devices.length, status.device_counts.known];
    const rest =
      shown === limit &&
      shown < known &&
      row(
        quiet(search.value ? `The first ${number(shown)} matches` : `${number(shown)} of ${number(known)}`),
        limit < MOST_DEVICES ? button("Show more", showMore) : quiet("Search to find the others."),
      );
    fill(
      top,
      plantHeading(status, "plant"),
      card("Who is in control", plantFacts(status), controlShares(status.device_counts)),
      plantAlarms(plant, alarms, history, toggleHistory),
    );
    fill(list, shown ? deviceTable(status) : noDevices(status, search.value), rest);
    const changes = row(h("h2", {}, "Latest changes"), atRight(link("rollout", { plant }, "Whole history")));
    fill(
      bottom,
      driftCard(status),
      card(changes, historyTable(status.history.slice(0, LATEST_CHANGES))),
      limits(status.definition),
      status.definition.alarms && card("Alarm rules", short(alarmRules(status.definition))),
      ownModes(status),
    );
  }

  const refresh = await keepFresh(load, show);
  search.oninput = refresh;
  main.replaceChildren(top, devices, bottom);
}
