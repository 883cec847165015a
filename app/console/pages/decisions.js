// The decision log, with filters.

import {
  atRight,
  button,
  card,
  empty,
  field,
  fields,
  fill,
  h,
  pageAddress,
  quiet,
  row,
  select,
  setTitle,
  stack,
} from "./parts/dom.js";
import { followPlant } from "./parts/heading.js";
import { feed, loadFirst } from "./parts/live.js";
import { decisionTable } from "./parts/log.js";
import { onView, setView, view } from "./parts/view.js";
import { SOURCES, localTime } from "./parts/words.js";

const PAGE_SIZE = 25;
const TIMES = ["since", "until"];
const FILTERS = ["device", "version", "source", ...TIMES];
const PHONE = "(max-width: 40rem)";
const ORDERS = {
  newest: { label: "Newest first", start: "Newest", onward: "Older" },
  oldest: { label: "Oldest first", start: "Oldest", onward: "Newer" },
};
const FIRST_MILLISECONDS = 1e11;

/** As the service reads a time: epoch seconds or milliseconds, or ISO 8601 in UTC unless it names a zone. */
function milliseconds(text) {
  if (/^[\d.]+$/.test(text)) return text > FIRST_MILLISECONDS ? +text : 1000 * text;
  const [, day, clock = "00:00", zone = "Z"] = text?.match(/^([\d-]{10})(?:[T ]([\d:.]+)(Z|[-+ ][\d:]+)?)?$/i) ?? [];
  return Date.parse(`${day}T${clock}${zone.replace(" ", "+").replace(/^.\d\d$/, "$&:00")}`);
}

/** A row shows its time to the second, so until that time means to the end of that second. */
function question(query) {
  const until = milliseconds(query.get("until"));
  if (until % 1000 === 0) query.set("until", new Date(until + 1000).toISOString());
  query.set("limit", PAGE_SIZE);
  return query;
}

function filterForm(query, plants, versions) {
  const shownTime = (name) => {
    const moment = milliseconds(query.get(name));
    return Number.isNaN(moment) ? "" : localTime(moment).slice(0, 19);
  };
  const moment = (name) =>
    h("input", { type: "datetime-local", step: 1, name, value: shownTime(name), max: "2999-12-31T00:00" });
  const picker = (name, options) => {
    const chosen = query.get(name) ?? "";
    return select([["", "any"], ...new Set([...options, chosen].filter(Boolean))], chosen, { name });
  };

  function apply(event) {
    event.preventDefault();
    const wanted = Object.fromEntries(new FormData(event.currentTarget));
    for (const name of TIMES) {
      // One that is left alone keeps its zone, which tells apart the two passes of a repeated hour.
      const isKept = wanted[name] && Date.parse(wanted[name]) === Date.parse(shownTime(name));
      wanted[name] &&= isKept ? query.get(name) : new Date(wanted[name]).toISOString();
    }
    if (wanted.order === "newest") wanted.order = null;
    if (wanted.plant === (query.get("plant") ?? "")) setView({ ...wanted, cursor: null });
    else location.assign(pageAddress("decisions", { ...wanted, version: null }));
  }

  const orders = Object.entries(ORDERS).map(([name, { label }]) => [name, label]);
  const unfiltered = pageAddress("decisions", { plant: query.get("plant") });
  return h(
    "form",
    { onsubmit: apply, onchange: (event) => event.target.tagName === "SELECT" && apply(event) },
    fields(
      field("Plant", picker("plant", plants)),
      field("Device", h("input", { name: "device", value: query.get("device"), placeholder: "its whole name" })),
      field("Version", picker("version", versions)),
      field("Who acted", picker("source", SOURCES)),
      field("From", moment("since")),
      field("Until", moment("until")),
      field("Order", select(orders, query.get("order") ?? "newest", { name: "order" })),
      row(h("button", { class: "primary" }, "Filter"), h("a", { href: unfiltered }, "Clear")),
    ),
  );
}

function pageCard({ decisions, next }, query, refresh) {
  const { label, start, onward } = ORDERS[query.get("order") ?? "newest"];
  const paging = atRight(
    query.has("cursor") ? button(start, () => setView({ cursor: null })) : button("Refresh", refresh),
    next && button(onward, () => setView({ cursor: next })),
  );
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return card(
    row(h("h2", {}, "Decisions"), quiet(`${label}; times are in ${zone}. Click one to see how it was made.`), paging),
    decisions.length
      ? decisionTable(decisions, { withPlant: !query.has("plant"), withDevice: true })
      : empty("No decision matches these filters."),
  );
}

export default async function showDecisions(main) {
  const plant = view().get("plant");
  if (plant) await followPlant(main, "decisions", { plant });
  else {
    setTitle("Decision log");
    main.append(h("h1", {}, "Decision log"));
  }
  const [plants, versions] = await loadFirst(main, async (_, get) => {
    const [{ plants }, { policies }] = await Promise.all([get("/plants"), get("/policies", { plant })]);
    return [plants.map((each) => each.plant), policies.map((each) => each.version)];
  });

  const [filters, list] = [stack(), stack()];
  main.append(filters, list);
  const open = !matchMedia(PHONE).matches; // where the form would fill the screen
  function showFilters(query) {
    const count = FILTERS.filter((name) => query.has(name)).length;
    const summary = h("summary", {}, count ? `Filters (${count} set)` : "Filters");
    fill(filters, card(null, h("details", { open }, summary, filterForm(query, plants, versions))));
  }
  showFilters(view());
  onView(showFilters);
  const log = feed(list, {
    load: (query, get) => get("/decisions", question(query)),
    show: (page, query) =>
      fill(
        list,
        pageCard(page, query, () => log.refresh()),
      ),
    once: true,
    failure: "The log cannot be read.",
  });
}
