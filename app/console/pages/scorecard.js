// What each version of a plant did beside the fallback.

import { download, get, plantNamedIn, plantPath } from "./parts/api.js";
import { atRight, button, empty, fill, h, link, row, stack } from "./parts/dom.js";
import { plantHeading } from "./parts/heading.js";
import { keepFresh, showTrouble } from "./parts/live.js";
import { scorecard } from "./scores.js";

const SPANS = { "The whole log": null, "30 days": 30, "7 days": 7, "24 hours": 1 };

export default async function showScorecard(main, query) {
  const plant = await plantNamedIn(query);
  const days = Number(query.get("days")) || null;
  const since = days ? new Date(Date.now() - days * 86_400_000).toISOString() : query.get("since");
  const window = { since, until: query.get("until") };
  const path = `${plantPath(plant)}/scorecard`;

  const span = ([text, each]) =>
    each === days && (days || !since) ? h("strong", {}, text) : link("scorecard", { plant, days: each }, text);
  const save = () => download(`${path}.html`, window, `${plant}-scorecard.html`).catch(showTrouble);
  const [heading, body] = [stack(), stack(empty("Reading the log…"))];
  main.replaceChildren(heading, row(Object.entries(SPANS).map(span), atRight(button("Download", save))), body);

  await keepFresh(
    () => get(plantPath(plant), { limit: 0 }),
    (status) => fill(heading, plantHeading(status, "scorecard")),
  );
  body.replaceChildren(scorecard(await get(path, window)));
}
