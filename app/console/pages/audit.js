// What a version would do. The address holds the query of `GET /audit`, so a view can be shared.

import { expectationCard, slopeCard, summaryCard, worstCard } from "./audit/findings.js";
import { completed, pickerCard } from "./audit/pickers.js";
import { Plots } from "./audit/plots.js";
import { download, get, plantNamedIn, plantPath } from "./parts/api.js";
import { button, card, empty, fill, h, pageAddress, stack } from "./parts/dom.js";
import { plantHeading } from "./parts/heading.js";
import { keepFresh, showTrouble } from "./parts/live.js";
import { prose } from "./parts/words.js";
import { signOffButton } from "./rollout/changes.js";

export default async function showAudit(main, firstQuery) {
  const plant = await plantNamedIn(firstQuery);
  const loadStatus = () => get(plantPath(plant), { limit: 0 });
  const [top, pickers, results] = [stack(), stack(), stack(card(null, empty("Deciding every state…")))];
  const plots = new Plots();
  let latest = 0;

  async function audit(wanted) {
    const turn = ++latest;
    results.ariaBusy = true;
    const [status, { policies }] = await Promise.all([loadStatus(), get("/policies", { plant })]);
    const query = completed(wanted, status);
    history.replaceState(null, "", pageAddress("audit", query));
    const showPickers = (found) => {
      const focused = document.activeElement.name;
      const isUnfolded = pickers.querySelector("details")?.open;
      pickers.replaceChildren(pickerCard(query, found, status, policies, { isUnfolded, onChange: rerun }));
      [...pickers.querySelectorAll("[name]")].find((each) => each.name === focused)?.focus();
    };
    if (!pickers.firstChild) showPickers(null);

    const found = await get("/audit", query).catch((error) => error);
    if (turn !== latest) return;
    results.ariaBusy = false;
    if (found instanceof Error)
      return results.replaceChildren(h("p", { class: "notice bad", role: "alert" }, prose(found.message)));

    const version = policies.find((each) => each.version === found.version);
    const asCsv = () =>
      download("/audit", new URLSearchParams([...query, ["format", "csv"]]), `audit-${found.version ?? plant}.csv`);
    const buttons = [
      found.grid && button("Download CSV", () => asCsv().catch(showTrouble)),
      version && signOffButton(status, version),
    ];
    showPickers(found);
    results.replaceChildren(
      expectationCard(found, status.definition),
      plots.card,
      summaryCard(found, buttons),
      worstCard(found),
      slopeCard(found, status.definition),
    );
    await plots.show(found, status.definition);
  }

  const rerun = (query) => audit(query).catch(showTrouble);

  await keepFresh(loadStatus, (status) => fill(top, plantHeading(status, "audit")));
  main.replaceChildren(top, pickers, results);
  await audit(firstQuery);
}
