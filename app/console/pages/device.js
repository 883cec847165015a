// One device, live: its readings and actions, with the limits and each handover marked.

import { chooser, chosenIn, chooseFirst } from "./device/choosing.js";
import { drawTraces, holderOf, silenceShown } from "./device/traces.js";
import { followAlarms } from "./parts/alarms.js";
import { now } from "./parts/api.js";
import { deviceFlags, inControl } from "./parts/control.js";
import { atRight, card, empty, facts, fill, h, link, pageAddress, quiet, row, select, stack } from "./parts/dom.js";
import { followExcitations } from "./parts/excitation.js";
import { followPlant } from "./parts/heading.js";
import { feed } from "./parts/live.js";
import { decisionTable } from "./parts/log.js";
import { plotArea } from "./parts/plot.js";
import { namesIn, why } from "./parts/reasons.js";
import { onView, setView, view } from "./parts/view.js";
import { NOTHING, ago, number, time, values } from "./parts/words.js";
import { lastFault } from "./plant/devices.js";

const WINDOWS = [50, 300, 1000, 3000];
const MOST_READINGS = 150_000; // in one window, so that a plant with hundreds of signals stays quick
const MOST_HANDOVERS = 20;

function summary(seen) {
  const flags = deviceFlags(seen);
  return card(
    flags.length > 0 && row(flags),
    facts(
      ["In control", inControl(seen)],
      ["Version", seen.version ?? NOTHING],
      [seen.silent ? "Last action" : "Action", values(seen.action, 3, { first: namesIn(seen.reasons) })],
      seen.correction && ["Of which correction", values(seen.correction, 3, { digits: 2 })],
      ["Last seen", ago(seen.last_seen)],
      seen.group && ["Group", seen.group],
      seen.reasons.length > 0 && ["Why", why(seen.reasons, undefined, seen)],
      seen.last_fault && seen.last_fault.decision !== seen.decision && ["Last fault", lastFault(seen.last_fault)],
    ),
  );
}

function handovers(decisions) {
  const hands = (each) => `${holderOf(each)} ${each.version}`;
  const changesHands = (each, index) => index > 0 && hands(each) !== hands(decisions[index - 1]);
  const found = decisions.filter(changesHands).reverse().slice(0, MOST_HANDOVERS);
  return found.length ? decisionTable(found, {}) : empty("Control did not change hands in these decisions.");
}

/**
 * The address's `last` is how many decisions are shown. With its `until`, they end there and stand still.
 * Two of `zoom` are the ends of the time axis.
 */
function followLog(main, status, device, find) {
  const { plant } = status.data;
  const [controls, list, area] = [stack(), stack(), plotArea()];
  const [none, place] = [empty("The log holds no decision of this device."), stack()];
  const more = row(h("h2", {}, "Handovers"), atRight(link("decisions", { plant, device }, "All decisions")));
  place.append(none, area, more, list);
  main.append(card(controls, place));
  let drawn;

  function windows() {
    const signals = Object.keys(status.data.definition.state).length;
    return WINDOWS.filter((size, index) => !index || size * signals < MOST_READINGS);
  }

  const sizeIn = (view) => windows().find((each) => each === Number(view.get("last"))) ?? windows().slice(0, 2).at(-1);

  function pausedAt() {
    const latest = log.data?.at(-1);
    return view().get("until") ?? new Date(latest ? Date.parse(latest.time) + 1 : now()).toISOString();
  }

  const handlers = {
    onPick: (id) => location.assign(pageAddress("decision", { id })),
    onZoom: (zoom) => setView(zoom ? { zoom, until: pausedAt() } : { zoom }), // or what it shows would scroll away
  };

  function showControls() {
    const [{ definition }, until] = [status.data, view().get("until")];
    const pause = ({ target }) => setView({ until: target.checked ? pausedAt() : null, zoom: null });
    const sizes = windows().map((each) => [each, `Last ${number(each)} decisions`]);
    fill(
      controls,
      row(
        h("h2", {}, "Traces"),
        quiet(Date.parse(until) ? ["Paused at ", time(until), ". "] : "", "Click a point to see how it was decided."),
        atRight(
          h("label", {}, h("input", { type: "checkbox", checked: until != null, onchange: pause }), "Pause"),
          select(sizes, sizeIn(view()), {
            "aria-label": "Window",
            onchange: ({ target }) => setView({ last: target.value, zoom: null }),
          }),
        ),
      ),
      chooser("signal", Object.keys(definition.state)),
      chooser("action", Object.keys(definition.action)),
    );
  }

  async function load(view, get, known = []) {
    const [limit, until] = [sizeIn(view), view.get("until")];
    if (until && known.length) return known;
    const since = known.at(-2)?.time; // the latest are asked for again, since their rewards come later
    const fresh = (await get("/decisions", { plant, device, limit, since, until })).decisions.reverse();
    return [...known.filter((each) => !fresh.length || each.id < fresh[0].id), ...fresh].slice(-limit);
  }

  async function show(decisions, view) {
    const { definition, plant_hash, valid_for_s: validS } = status.data;
    showControls();
    fill(list, handovers(decisions));
    [none.hidden, area.hidden] = [decisions.length > 0, !decisions.length];
    const silentMs = !view.has("until") && find()?.silent ? silenceShown(decisions, validS) : 0;
    const picture = JSON.stringify([
      decisions.length,
      decisions.at(-1)?.id,
      plant_hash,
      silentMs,
      String(view),
      area.clientWidth,
    ]);
    if (picture === drawn || !decisions.length) return;
    drawn = picture;
    const signals = chosenIn(view, "signal", Object.keys(definition.state));
    const actions = chosenIn(view, "action", Object.keys(definition.action));
    const zoom = view.getAll("zoom").filter(Date.parse);
    await drawTraces(area, decisions, definition, { signals, actions, validS, silentMs, zoom }, handlers);
  }

  const log = feed(place, {
    about: (view) => [sizeIn(view), view.get("until")],
    load,
    show,
    failure: "The log cannot be read.",
  });
  onView(showControls);
  addEventListener("resize", () => log.redraw()); // the legends need other room
  showControls();
}

export default async function showDevice(main, query) {
  const device = query.get("device");
  if (!device) throw new Error("The address names no device.");
  const [below, excitations] = [stack(), stack()];
  const find = ({ devices } = status.data) => devices.find((each) => each.device === device);

  // Apart from the log, so that a device can be stopped while the database is down.
  const status = await followPlant(main, "plant", {
    device,
    below,
    show: (data) => fill(below, find(data) && summary(find(data))),
  });
  chooseFirst(status.data.definition, [...(find()?.reasons ?? []), find()?.last_fault?.reason ?? ""]);
  followAlarms(main, status, device);
  followLog(main, status, device, find);
  followExcitations(main.appendChild(excitations), status, device);
}
