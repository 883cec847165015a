// Every plant, and who is in control of its devices.

import { get } from "./parts/api.js";
import { controlShares, plantFacts } from "./parts/control.js";
import { atRight, card, columns, fill, h, link, notice, quiet, row, setTitle } from "./parts/dom.js";
import { TABS, plantNotices } from "./parts/heading.js";
import { keepFresh } from "./parts/live.js";
import { duration, mode, prose } from "./parts/words.js";

const YEAR_S = 365 * 86_400;

function plantCard(summary) {
  const { plant } = summary;
  return card(
    row(h("h2", {}, link("plant", { plant }, plant)), atRight(mode(summary.mode))),
    plantFacts(summary),
    controlShares(summary.device_counts),
    plantNotices(summary),
    h(
      "div",
      { class: "row legend" },
      Object.entries(TABS).map(([page, text]) => link(page, { plant }, text)),
    ),
  );
}

function serviceNotices({ plants, problems }) {
  const onCards = new Set(plants.flatMap((summary) => summary.problems));
  const others = Object.entries(problems).filter(([, text]) => !onCards.has(text));
  return others.map(([topic, text]) => notice("bad", h("strong", {}, `${topic}: `), prose(text)));
}

function roomLeft({ disk_left_s: seconds }) {
  if (seconds == null || seconds >= YEAR_S) return null;
  return h("p", {}, quiet(`At its recent growth, the log has room for ${duration(seconds)} more.`));
}

export default async function showPlants(main) {
  setTitle("Plants");
  await keepFresh(
    () => get("/plants"),
    (all) => fill(main, h("h1", {}, "Plants"), serviceNotices(all), roomLeft(all), columns(all.plants.map(plantCard))),
  );
}
