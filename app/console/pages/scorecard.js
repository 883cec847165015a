// What each version of a plant did beside the fallback.

import { download, now, plantPath } from "./parts/api.js";
import { announceFailure } from "./parts/dialog.js";
import { atRight, button, fill, h, stack } from "./parts/dom.js";
import { followPlant } from "./parts/heading.js";
import { feed } from "./parts/live.js";
import { onView, view, viewLink } from "./parts/view.js";
import { scorecard } from "./scores.js";

const SPANS = { "The whole log": null, "30 days": "30", "7 days": "7", "24 hours": "1" };
const LONGEST_DAYS = 10_000;

function spanOf(view) {
  const days = Math.min(Number(view.get("days")), LONGEST_DAYS);
  return {
    since: days > 0 ? new Date(now() - days * 86_400_000).toISOString() : view.get("since"),
    until: view.get("until"),
  };
}

export default async function showScorecard(main) {
  const { plant } = (await followPlant(main, "scorecard")).data;
  const path = `${plantPath(plant)}/scorecard`;
  const [choices, body] = [h("div", { class: "row legend counts" }), stack()];
  main.append(choices, body);

  const scores = feed(body, {
    once: true,
    load: (view, get) => get(path, spanOf(view)),
    show: (found) => body.replaceChildren(scorecard(found)),
    waiting: "Reading the log…",
    failure: "The scorecard cannot be made.",
  });
  const save = () => download(`${path}.html`, spanOf(view()), `${plant}-scorecard.html`).catch(announceFailure);

  function showChoices(view) {
    const isChosen = (days) => view.get("days") === days && (days || !(view.has("since") || view.has("until")));
    const choice = ([text, days]) =>
      viewLink({ days, since: null, until: null }, { "aria-current": isChosen(days) && "true" }, text);
    fill(
      choices,
      Object.entries(SPANS).map(choice),
      atRight(
        button("Refresh", () => scores.refresh()),
        button("Download", save),
      ),
    );
  }

  onView(showChoices);
  showChoices(view());
}
