// Every plant, and who is in control of its devices. Those that need a person come first.

import { controlShares, needCounts, plantFacts } from "./parts/control.js";
import { atRight, card, columns, fill, h, link, notice, quiet, row, setTitle, stack } from "./parts/dom.js";
import { TABS, outageNotices, plantNotices } from "./parts/heading.js";
import { feed } from "./parts/live.js";
import { duration, mode, prose } from "./parts/words.js";

const YEAR_S = 365 * 86_400;

function urgency({ device_counts: counts, mode, problems }) {
  const needs = [counts.ignores_stop, counts.alarm, problems.length, mode !== "auto", counts.silent, counts.attention];
  return [...needs, true].findIndex(Boolean);
}

function plantCard(summary) {
  const { plant } = summary;
  const tabs = Object.entries(TABS).map(([page, text]) => link(page, { plant }, text));
  return card(
    row(h("h2", {}, link("plant", { plant }, plant)), atRight(mode(summary.mode))),
    plantNotices(summary, { withButton: false }),
    needCounts(summary),
    plantFacts(summary),
    controlShares(summary),
    h("div", { class: "row legend" }, tabs),
  );
}

function serviceNotices({ plants, problems }) {
  const onCards = new Set(plants.flatMap((summary) => summary.problems));
  const others = Object.entries(problems).filter(([, text]) => !onCards.has(text));
  return [
    outageNotices(plants[0]?.outages ?? []),
    others.map(([topic, text]) => notice("warn", h("strong", {}, `${topic}: `), prose(text))),
  ];
}

function roomLeft({ disk_left_s: seconds }) {
  if (seconds == null || seconds >= YEAR_S) return null;
  return h("p", {}, quiet(`At its recent growth, the log has room for ${duration(seconds)} more.`));
}

export default async function showPlants(main) {
  setTitle("Plants");
  const place = stack();
  main.append(h("h1", {}, "Plants"), place);
  feed(place, {
    load: (_, get) => get("/plants"),
    show(all) {
      const cards = all.plants.toSorted((a, b) => urgency(a) - urgency(b)).map(plantCard);
      fill(place, serviceNotices(all), roomLeft(all), columns(cards));
    },
  });
}
