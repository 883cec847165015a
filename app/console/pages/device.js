// One device, live: its readings and actions, with the limits and each handover marked.

import { drawTraces } from "./device/traces.js";
import { get, plantNamedIn, plantPath } from "./parts/api.js";
import { deviceFlags } from "./parts/control.js";
import {
  atRight,
  button,
  card,
  empty,
  facts,
  fill,
  h,
  link,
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
import { BAD_READING, inWords, namesIn } from "./parts/reasons.js";
import { NOTHING, ago, number, source, values } from "./parts/words.js";

const WINDOWS = [50, 300, 1000, 3000];
const MOST_READINGS = 150_000; // in one window, so that a plant with hundreds of signals stays quick
const FIRST_SHOWN = 6;
const MOST_HANDOVERS = 20;

function summary(status, device, latest) {
  const seen = status.devices.find((each) => each.device === device);
  return card(
    row(h("h2", {}, h("bdi", {}, device)), seen && deviceFlags(seen), atRight(modeButtons(status, device))),
    latest &&
      facts(
        ["In control", seen?.silent ? source("silent", "nobody") : source(latest.source)],
        ["Version", latest.version ?? NOTHING],
        ["Action", values(latest.action)],
        ["Last seen", ago(latest.time)],
        latest.group && ["Group", latest.group],
        latest.reasons.length > 0 && ["Why", inWords(latest.reasons)],
      ),
  );
}

function handovers(decisions) {
  const changesHands = (each, index) =>
    index > 0 && ["source", "version"].some((part) => each[part] !== decisions[index - 1][part]);
  const found = decisions.filter(changesHands).reverse().slice(0, MOST_HANDOVERS);
  return found.length ? decisionTable(found, {}) : empty("Control did not change hands in these decisions.");
}

/** With many names, a few are plotted and the reader swaps them. */
function chooser(what, names, chosen, redraw) {
  if (names.length <= FIRST_SHOWN) return null;
  const chips = row();
  const toggle = (name) => {
    if (!chosen.delete(name)) chosen.add(name);
    showChips();
    redraw();
  };
  const showChips = () =>
    fill(
      chips,
      [...chosen].map((name) => button(`${name} ×`, () => toggle(name))),
    );
  const picker = select([["", `Add ${what}…`], ...names], "", { "aria-label": `Add ${what}` });
  picker.onchange = () => {
    if (!chosen.has(picker.value)) toggle(picker.value);
    picker.value = "";
  };
  showChips();
  return row(picker, chips);
}

/** The signals at fault come first. */
function firstSignals(names, decisions) {
  if (names.length <= FIRST_SHOWN) return new Set(names);
  const suspects = decisions.flatMap((each) => namesIn(each.reasons, [...BAD_READING, "anomaly"])).reverse();
  return new Set(
    [...new Set([...suspects.filter((name) => names.includes(name)), ...names])].slice(0, FIRST_SHOWN - 2),
  );
}

export default async function showDevice(main, query) {
  const [plant, device, until] = [await plantNamedIn(query), query.get("device"), query.get("until")];
  if (!device) throw new Error("The address names no device.");
  const loadStatus = () => get(plantPath(plant), { device });
  const { definition } = await loadStatus();
  const [signals, actions] = [Object.keys(definition.state), Object.keys(definition.action)];

  const windows = WINDOWS.filter((size, index) => !index || size * signals.length < MOST_READINGS);
  const size = select(
    windows.map((each) => [each, `Last ${number(each)} decisions`]),
    WINDOWS[1],
    { "aria-label": "Window" },
  );
  const paused = h("input", { type: "checkbox" });
  let decisions = []; // oldest first

  async function loadDecisions() {
    if (decisions.length && (paused.checked || until)) return decisions;
    const [known, limit] = [decisions, +size.value];
    // The latest few are asked for again, since their rewards come later.
    const since = known.at(-2)?.time;
    const fresh = (await get("/decisions", { plant, device, limit, since, until })).decisions.reverse();
    return [...known.filter((each) => !fresh.length || each.id < fresh[0].id), ...fresh].slice(-limit);
  }

  decisions = await loadDecisions();
  const shown = { signals: firstSignals(signals, decisions), actions: new Set(actions.slice(0, FIRST_SHOWN)) };
  const [top, list, area] = [stack(), stack(), plotArea()];
  const nothing = empty("The log holds no decision of this device yet.");

  async function show([status, loaded]) {
    decisions = loaded;
    fill(top, plantHeading(status, "plant", device), !until && summary(status, device, decisions.at(-1)));
    fill(list, handovers(decisions));
    nothing.hidden = !(area.hidden = !decisions.length);
    if (decisions.length)
      await drawTraces(area, decisions, status.definition, shown, (id) =>
        location.assign(pageAddress("decision", { id })),
      );
  }

  const redraw = () => refresh();
  const liveness = until ? link("device", { plant, device }, "Go live") : h("label", {}, paused, "Pause");
  main.replaceChildren(
    top,
    card(
      row(
        h("h2", {}, until ? ["Traces of ", h("bdi", {}, device)] : "Traces"),
        quiet("Click a point to see how it was decided."),
        atRight(liveness, size),
      ),
      chooser("a signal", signals, shown.signals, redraw),
      chooser("an action", actions, shown.actions, redraw),
      nothing,
      area,
    ),
    card(row(h("h2", {}, "Handovers"), atRight(link("decisions", { plant, device }, "All decisions"))), list),
  );
  const refresh = await keepFresh(() => Promise.all([loadStatus(), loadDecisions()]), show);
  size.onchange = () => {
    decisions = [];
    refresh();
  };
}
