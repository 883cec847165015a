// What a version would do. The address holds all of the view, so that it can be shared.

import { completed, pinned, question } from "./audit/address.js";
import { expectationCard, slopeCard, summaryCard, worstCard } from "./audit/findings.js";
import { pickerCard } from "./audit/pickers.js";
import { Plots } from "./audit/plots.js";
import { download } from "./parts/api.js";
import { announceFailure } from "./parts/dialog.js";
import { button, fill, stack } from "./parts/dom.js";
import { followPlant } from "./parts/heading.js";
import { feed } from "./parts/live.js";
import { onView, setView, view } from "./parts/view.js";
import { signOffButton } from "./rollout/changes.js";

export default async function showAudit(main) {
  const plant = await followPlant(main, "audit");
  setView(completed(view(), plant.data), { replace: true });

  const plots = new Plots();
  const [pickers, verdicts, summary, details] = [stack(), stack(), stack(), stack()];
  const results = stack(verdicts, plots.card, summary, details);
  main.append(pickers, results);

  const versions = feed(pickers, {
    about: () => null,
    load: (_, get) => get("/policies", { plant: plant.data.plant }),
    show: showControls,
  });

  // Writing an answer's defaults into the address asks the same question in more words.
  let [asked, spelledOut] = [];
  const subject = (query) => (String(question(query)) === spelledOut ? asked : String(question(query)));
  const audit = feed(results, {
    about: (query) => [subject(query), plant.data.plant_hash],
    load: (query, get) => get("/audit", question(query)),
    once: true,
    waiting: "Deciding every state…",
    show(found, query) {
      const whole = pinned(query, found, plant.data.definition);
      [asked, spelledOut] = [subject(query), String(question(whole))];
      if (String(whole) !== String(query)) return setView(whole, { replace: true }); // which shows it again
      showControls();
      fill(verdicts, expectationCard(found));
      fill(details, worstCard(found, query), slopeCard(found, plant.data.definition));
      return plots.show(found, plant.data.definition, query);
    },
  });
  onView(showControls);

  function showControls() {
    const [found, policies] = [audit.data, versions.data?.policies];
    if (policies) fill(pickers, pickerCard(view(), found, plant.data, policies));
    if (!found) return;
    const version = policies?.find((each) => each.version === found.version);
    const csv = new URLSearchParams([...question(view()), ["format", "csv"]]);
    const save = () => download("/audit", csv, `audit-${found.version ?? found.plant}.csv`).catch(announceFailure);
    const buttons = [found.grid && button("Download CSV", save), version && signOffButton(plant.data, version)];
    fill(summary, summaryCard(found, plant.data.definition, buttons));
  }
}
