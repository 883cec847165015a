// One device, live: its readings and actions, with the limits and each handover marked.

import { chooser, firstChosen } from "./device/choosing.js";
import { drawTraces } from "./device/traces.js";
import { deviceAlarms, loadAlarms } from "./parts/alarms.js";
import { get, plantNamedIn, plantPath } from "./parts/api.js";
import { deviceFlags } from "./parts/control.js";
import {
  atRight,
  card,
  empty,
  facts,
  fill,
  h,
  link,
  notice,
  pageAddress,
  quiet,
  row,
  select,
  stack,
} from "./parts/dom.js";
import { plantHeading } from "./parts/heading.js";
import { keepFresh } from "./parts/live.js";
import { decisionTable } from "./parts/log.js";
import { modeButtons } from "./parts/modes.js";
import { plotArea } from "./parts/plot.js";
import { inWords } from "./parts/reasons.js";
import { NOTHING, ago, number, prose, source, values } from "./parts/words.js";

const WINDOWS = [50, 300, 1000, 3000];
const MOST_READINGS = 150_000; // in one window, so that a plant with hundreds of signals stays quick
const MOST_HANDOVERS = 20;

const find = (status, device) => status.devices.find((each) => each.device === device);

function summary(status, device) {
  const seen = find(status, device);
  return card(
    row(h("h2", {}, h("bdi", {}, device)), seen && deviceFlags(seen), atRight(modeButtons(status, device))),
    seen &&
      facts(
        ["In control", seen.silent ? source("silent", "nobody") : source(seen.source)],
        ["Version", seen.version ?? NOTHING],
        ["Action", values(seen.action)],
        ["Last seen", ago(seen.last_seen)],
        seen.group && ["Group", seen.group],
        seen.reasons.length > 0 && ["Why", inWords(seen.reasons)],
      ),
  );
}

function handovers(decisions) {
  const changesHands = (each, index) =>
    index > 0 && ["source", "version"].some((part) => each[part] !== decisions[index - 1][part]);
  const found = decisions.filter(changesHands).reverse().slice(0, MOST_HANDOVERS);
  return found.length ? decisionTable(found, {}) : empty("Control did not change hands in these decisions.");
}

/** Fills `place` from the log. With `until`, the traces end there and stand still. */
async function followLog(place, status, device, until) {
  const { plant, definition } = status;
  const [signals, actions] = [Object.keys(definition.state), Object.keys(definition.action)];
  const shown = {
    signals: firstChosen(signals, find(status, device)?.reasons ?? []),
    actions: firstChosen(actions, []),
  };
  const windows = WINDOWS.filter((size, index) => !index || size * signals.length < MOST_READINGS);
  const size = select(
    windows.map((each) => [each, `Last ${number(each)} decisions`]),
    WINDOWS[1],
    { "aria-label": "Window", onchange: startAfresh },
  );
  const paused = h("input", { type: "checkbox" });
  const [message, list, area] = [stack(empty("Loading…")), stack(), plotArea()];
  let decisions = []; // oldest first

  async function load() {
    if (decisions.length && (paused.checked || until)) return decisions;
    const [known, limit] = [decisions, +size.value];
    const since = known.at(-2)?.time; // the latest are asked for again, since their rewards come later
    const fresh = (await get("/decisions", { plant, device, limit, since, until })).decisions.reverse();
    return [...known.filter((each) => !fresh.length || each.id < fresh[0].id), ...fresh].slice(-limit);
  }

  async function show(loaded) {
    if (loaded instanceof Error) return fill(message, notice("bad", "The log cannot be read. ", prose(loaded.message)));
    fill(message, !loaded.length && empty("The log holds no decision of this device."));
    const isNew = loaded.length !== decisions.length || loaded.at(-1)?.id !== decisions.at(-1)?.id;
    decisions = loaded;
    fill(list, handovers(decisions));
    if (isNew) await redraw();
  }

  const explain = (id) => location.assign(pageAddress("decision", { id }));
  const redraw = () => decisions.length && drawTraces(area, decisions, definition, shown, explain);

  function startAfresh() {
    decisions = [];
    refresh();
  }

  const liveness = until ? link("device", { plant, device }, "Go live") : h("label", {}, paused, "Pause");
  place.append(
    card(
      row(
        h("h2", {}, until ? "Earlier traces" : "Traces"),
        quiet("Click a point to see how it was decided."),
        atRight(liveness, size),
      ),
      chooser("a signal", signals, shown.signals, redraw),
      chooser("an action", actions, shown.actions, redraw),
      message,
      area,
    ),
    card(row(h("h2", {}, "Handovers"), atRight(link("decisions", { plant, device }, "All decisions"))), list),
  );
  const refresh = await keepFresh(() => load().catch((error) => error), show);
}

export default async function showDevice(main, query) {
  const [plant, device] = [await plantNamedIn(query), query.get("device")];
  if (!device) throw new Error("The address names no device.");
  const [top, bottom] = [stack(), stack()];
  let latest;

  // Apart from the log, so that a device can be stopped while the database is down.
  await keepFresh(
    () => get(plantPath(plant), { device }).then(async (status) => [status, await loadAlarms(status, { device })]),
    ([status, alarms]) => {
      latest = status;
      fill(top, plantHeading(status, "plant", device), summary(status, device), deviceAlarms(plant, alarms));
    },
  );
  main.replaceChildren(top, bottom);
  await followLog(bottom, latest, device, query.get("until"));
}
