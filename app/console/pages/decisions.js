// The decision log, with filters.

import { get, plantPath } from "./parts/api.js";
import {
  atRight,
  button,
  card,
  empty,
  field,
  fields,
  fill,
  h,
  link,
  pageAddress,
  row,
  select,
  setTitle,
  stack,
} from "./parts/dom.js";
import { plantHeading } from "./parts/heading.js";
import { keepFresh } from "./parts/live.js";
import { decisionTable } from "./parts/log.js";
import { SOURCES, localTime } from "./parts/words.js";

const PAGE_SIZE = 25;
const TIMES = ["since", "until"];

function filterForm(query, plants, versions) {
  const picker = (name, options) => select([["", "any"], ...options], query.get(name) ?? "", { name });
  const moment = (name) => {
    const value = Date.parse(query.get(name)) ? localTime(query.get(name)).slice(0, 19) : "";
    return h("input", { type: "datetime-local", step: 1, name, value, max: "2999-12-31T00:00" });
  };

  function apply(event) {
    event.preventDefault();
    const wanted = Object.fromEntries(new FormData(form));
    for (const name of TIMES) wanted[name] &&= new Date(wanted[name]).toISOString();
    if (wanted.plant !== (query.get("plant") ?? "")) delete wanted.version; // it was another plant's
    location.assign(pageAddress("decisions", wanted));
  }

  const form = h(
    "form",
    { onsubmit: apply, onchange: (event) => event.target.tagName === "SELECT" && apply(event) },
    fields(
      field(
        "Plant",
        picker(
          "plant",
          plants.map((each) => each.plant),
        ),
      ),
      field("Device", h("input", { name: "device", value: query.get("device"), placeholder: "its whole name" })),
      field(
        "Version",
        picker(
          "version",
          versions.map((each) => each.version),
        ),
      ),
      field("Who acted", picker("source", SOURCES)),
      field("From", moment("since")),
      field("Until", moment("until")),
      row(h("button", { class: "primary" }, "Filter"), link("decisions", { plant: query.get("plant") }, "Clear")),
    ),
  );
  return form;
}

export default async function showDecisions(main, query) {
  const { cursor, ...filters } = Object.fromEntries(query);
  const { plant } = filters;
  const [{ plants }, { policies }, page] = await Promise.all([
    get("/plants"),
    get("/policies", { plant }),
    get("/decisions", { ...filters, cursor, limit: PAGE_SIZE }),
  ]);

  const heading = stack();
  if (plant)
    await keepFresh(
      () => get(plantPath(plant), { limit: 0 }),
      (status) => fill(heading, plantHeading(status, "decisions")),
    );
  else {
    setTitle("Decision log");
    fill(heading, h("h1", {}, "Decision log"));
  }

  const open = (wanted) => () => location.assign(pageAddress("decisions", wanted));
  const paging = atRight(
    button(cursor ? "Newest" : "Refresh", open(filters)),
    page.next && button("Older", open({ ...filters, cursor: page.next })),
  );
  const list = page.decisions.length
    ? decisionTable(page.decisions, { withPlant: !plant, withDevice: true })
    : empty("No decision matches these filters.");
  const hint = h("span", { class: "quiet" }, "Newest first. Click one to see how it was made.");
  main.replaceChildren(
    heading,
    card(null, filterForm(query, plants, policies)),
    card(row(h("h2", {}, "Decisions"), hint, paging), list),
  );
}
