// The top of each page that is about one plant.

import { alarmNotices } from "./alarms.js";
import { plantNamedIn, plantPath } from "./api.js";
import { atRight, fill, h, notice, pageAddress, row, setTitle, stack } from "./dom.js";
import { driftNotice } from "./drift.js";
import { feed, loadFirst } from "./live.js";
import { modeButtons } from "./modes.js";
import { setView, view } from "./view.js";
import { mode, prose, values } from "./words.js";

export const TABS = { plant: "Devices", rollout: "Rollout", scorecard: "Scorecard", audit: "Audit", decisions: "Decisions" };

const MODE_NOTICES = {
  stop: ["bad", "This plant is stopped: every device gets the safe action."],
  fallback: ["warn", "This plant is in fallback mode: no policy acts."],
  manual: ["warn", "This plant is in manual mode. "],
};

export function plantNotices(status) {
  const manual =
    status.mode === "manual" && (status.manual ? values(status.manual, 8) : "Each action is held where it is.");
  return [
    status.mode !== "auto" && notice(...MODE_NOTICES[status.mode], manual),
    alarmNotices(status),
    status.problems.map((problem) => notice("bad", prose(problem))),
    driftNotice(status),
  ];
}

export function plantHeading(status, page, title = TABS[page]) {
  setTitle(title, status.plant);
  const tab = ([name, text]) =>
    h("a", { href: pageAddress(name, { plant: status.plant }), "aria-current": name === page && "page" }, text);
  return [
    row(h("h1", {}, status.plant), mode(status.mode), atRight(modeButtons(status))),
    h("nav", { class: "tabs", "aria-label": "Plant" }, Object.entries(TABS).map(tab)),
    plantNotices(status),
  ];
}

/**
 * Puts a plant's heading into `main`, and keeps it fresh. Gives its feed once that has the first status as its `data`.
 * `show` may draw more from each status, and `query` ask for more in it.
 */
export async function followPlant(main, page, { show, query = { limit: 0 }, title, plant } = {}) {
  plant ??= await loadFirst(main, plantNamedIn);
  if (!view().get("plant") && !view().get("version") && page in TABS) setView({ plant }, { replace: true });
  const [place, heading] = [main.appendChild(stack()), stack()];
  place.append(heading);
  const status = feed(place, {
    about: () => plant,
    load: (_, get) => get(plantPath(plant), query),
    show(data, view) {
      fill(heading, plantHeading(data, page, title));
      return show?.(data, view);
    },
  });
  await status.loaded;
  return status;
}
