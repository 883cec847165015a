// The top of each page that is about one plant.

import { alarmNotices } from "./alarms.js";
import { atRight, h, notice, pageAddress, row, setTitle } from "./dom.js";
import { driftNotice } from "./drift.js";
import { modeButtons } from "./modes.js";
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
