// The top of each page that is about one plant.

import { alarmNotices } from "./alarms.js";
import { plantPath, versionPath } from "./api.js";
import { filterLink } from "./control.js";
import { fill, h, link, notice, pageAddress, row, setTitle, stack } from "./dom.js";
import { driftNotice } from "./drift.js";
import { excitationNotice } from "./excitation.js";
import { feed, loadFirst } from "./live.js";
import { modeButtons, modeNotice, strangerNotice } from "./modes.js";
import { setView, view } from "./view.js";
import { counted, mode, prose } from "./words.js";

export const TABS = {
  plant: "Devices",
  rollout: "Rollout",
  scorecard: "Scorecard",
  audit: "Audit",
  decisions: "Decisions",
};

const MOST_NAMED = 5;

export const outageNotices = (outages) => outages.map((text) => notice("bad", prose(text), "."));

/** What needs a person, the most urgent first. */
export function plantNotices(status, { withButton, device }) {
  const { plant, device_counts: counts } = status;
  const ignoring = filterLink(plant, { state: "ignores_stop" }, {}, counted(counts.ignores_stop, "device"));
  return [
    counts.ignores_stop > 0 && notice("bad", h("strong", {}, "Stopped, but not at the safe action: ", ignoring, ".")),
    modeNotice(status, null, { withButton }),
    alarmNotices(status, device),
    status.problems.map((problem) => notice("bad", prose(problem))),
    excitationNotice(status, { withButton }),
    driftNotice(status),
  ];
}

function unheardNotice({ plant, never_called: names }) {
  const links = names
    .slice(0, MOST_NAMED)
    .map((device, index) => [index > 0 && ", ", link("device", { plant, device }, device)]);
  const rest = names.length > MOST_NAMED && ` and ${names.length - MOST_NAMED} more`;
  return (
    names.length > 0 && notice("warn", "A mode is set for ", links, rest, ", but no device has called by that name.")
  );
}

/** Whatever comes and goes is below the Stop buttons, so that they never move. */
function heading(status, page, device) {
  const { plant } = status;
  setTitle(device ?? TABS[page], plant);
  const tab = ([name, text]) =>
    h("a", { href: pageAddress(name, { plant }), "aria-current": name === page && "page" }, text);
  const bar = (title, buttons) => h("div", { class: "title-bar" }, title, row(buttons));
  return [
    bar(row(h("h1", {}, plant), mode(status.mode)), modeButtons(status)),
    h("nav", { class: "tabs", "aria-label": "Plant" }, Object.entries(TABS).map(tab)),
    device && bar(h("h2", {}, h("bdi", {}, device)), modeButtons(status, device)),
    device && [strangerNotice(status, device), modeNotice(status, device)],
    outageNotices(status.outages),
    plantNotices(status, { withButton: true, device }),
    !device && unheardNotice(status),
  ];
}

/** The plant that the address names, directly or by a version, else the first. */
async function plantNamedIn(view, get) {
  if (view.get("plant")) return view.get("plant");
  if (view.get("version")) return (await get(versionPath(view.get("version")))).plant;
  return (await get("/plants")).plants[0].plant;
}

/**
 * Puts a plant's heading into `main`, and keeps it fresh. Gives its feed once that has the first status as its `data`.
 * `show` may draw more from each status, into `below`. With `device`, the status lists it and those named like it.
 */
export async function followPlant(main, page, { show, below, device, plant } = {}) {
  plant ??= await loadFirst(main, plantNamedIn);
  if (!view().get("plant") && !view().get("version")) setView({ plant }, { replace: true });
  const top = stack();
  const status = feed(main.appendChild(stack(top, below)), {
    about: () => plant,
    load: (_, get) => get(plantPath(plant), { device, limit: device ? MOST_NAMED : 0 }),
    show(data, view) {
      fill(top, heading(data, page, device));
      return show?.(data, view);
    },
  });
  await status.loaded;
  return status;
}
