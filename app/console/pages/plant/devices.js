// A plant's devices, with those that need a person first. The address holds the search, the filter and the page.

import { plantPath } from "../parts/api.js";
import { deviceFlags, inControl } from "../parts/control.js";
import { atRight, empty, fill, h, link, pageAddress, quiet, row, stack, table, whole } from "../parts/dom.js";
import { feed } from "../parts/live.js";
import { inWords, namesIn, why } from "../parts/reasons.js";
import { onView, setView, view, viewLink } from "../parts/view.js";
import { NOTHING, ago, number, values } from "../parts/words.js";

const PAGE_SIZE = 20;
const UNFILTERED = { search: null, state: null, assigned: null, from: null };

const wanted = (view) => ({
  device: view.get("search"),
  state: view.get("state"),
  assigned: view.get("assigned"),
  offset: Math.max(0, parseInt(view.get("from")) - 1) || 0,
});

export const lastFault = ({ decision, reason, time }) => [
  inWords([reason]),
  ", ",
  link("decision", { id: decision }, ago(time)),
];

function explanation(device) {
  if (device.silent) return "its last answer has expired";
  if (device.needs.includes("recent_fault") && device.needs.length === 1) return lastFault(device.last_fault);
  return why(device.reasons, undefined, device);
}

function deviceTable({ plant, devices }) {
  const columns = [
    ["Device", ({ device }) => link("device", { plant, device }, device)],
    ["In control", inControl],
    ["Why", (each) => [deviceFlags(each), explanation(each)]],
    ["Version", (each) => whole(each.version ?? NOTHING)],
    ["Action", (each) => values(each.action, 2, { first: namesIn(each.reasons) })],
    devices.some((each) => each.correction) && ["Correction", (each) => values(each.correction, 2, { digits: 2 })],
    devices.some((each) => each.anomaly != null) && ["Anomaly", (each) => each.anomaly?.toFixed(2) ?? NOTHING],
    ["Last seen", (each) => link("decision", { id: each.decision }, ago(each.last_seen))],
  ];
  return table(devices, columns, ({ device }) => pageAddress("device", { plant, device }));
}

function noDevices({ plant, device_counts }) {
  if (device_counts.known) return empty("No device matches. ", viewLink(UNFILTERED, {}, "Show all"));
  const api = h("a", { href: "/docs" }, "See the API");
  return empty("Devices appear here once they call ", h("code", {}, "POST /act"), ` for ${plant}. `, api);
}

function paging({ devices, devices_matching: matching, device_counts: { known } }, { offset }) {
  const end = offset + devices.length;
  const turn = (text, to) => viewLink({ from: to > 0 ? to + 1 : null }, { "data-key": text }, text);
  return row(
    quiet(`${number(offset + 1)} to ${number(end)} of ${number(matching)}`, matching < known && " that match"),
    matching < known && viewLink(UNFILTERED, {}, "Show all"),
    atRight(offset > 0 && turn("Previous", offset - PAGE_SIZE), end < matching && turn("Next", end)),
  );
}

export function searchBox() {
  const label = "Find a device";
  const box = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    maxlength: 256,
    value: view().get("search"),
  });
  box.oninput = () => setView({ ...UNFILTERED, search: box.value }, { replace: view().has("search") });
  onView((view) => box.value === (view.get("search") ?? "") || (box.value = view.get("search")));
  return box;
}

export function followDevices(parent, plant) {
  const list = parent.appendChild(stack());
  feed(list, {
    about: wanted,
    load: (view, get) => get(plantPath(plant), { ...wanted(view), limit: PAGE_SIZE }),
    show: (found, view) =>
      fill(list, found.devices.length ? [deviceTable(found), paging(found, wanted(view))] : noDevices(found)),
  });
}
