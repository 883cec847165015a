// Choosing what to audit. Each choice is an edit of the query, so whatever else it holds stays.

import { card, field, fields, h, select, short } from "../parts/dom.js";
import { withUnit } from "../parts/words.js";

const MOST_VALUES = 150_000; // states times signals, so that a plant with hundreds of signals stays quick
const FINEST_AXIS = 81;
const MOST_POINTS = 4000;
const WAYS_TO_CHOOSE = ["axis", "others", "sample", "visited", "device", "since", "until"];
const KINDS = [
  ["plane", "Two signals"],
  ["sample", "All signals, sampled"],
  ["visited", "Really visited"],
];

const RANGES = [
  ["true", "Where the policy acts"],
  ["false", "Whole"],
];

const room = ({ state }) => MOST_VALUES / Object.keys(state).length;
const pointCount = (definition) => Math.min(MOST_POINTS, Math.floor(room(definition)));
const axisFor = (name, definition) =>
  definition.state[name].values ? name : `${name}:${Math.min(FINEST_AXIS, Math.floor(Math.sqrt(room(definition))))}`;

/** A name may hold colons, so the longest that fits is taken, as the service does. */
function signalOf(text, { state }) {
  return Object.keys(state)
    .filter((name) => `${text}:`.startsWith(`${name}:`))
    .sort((a, b) => b.length - a.length)[0];
}

/** With no word on the states, a plane of the signals that the plant's own rules speak of. */
export function completed(wanted, { plant, definition }) {
  const query = new URLSearchParams(wanted);
  query.delete("format");
  if (!query.has("version")) query.set("plant", plant);
  if (WAYS_TO_CHOOSE.some((name) => query.has(name))) return query;
  const fixed = query.getAll("fix").map((text) => signalOf(text, definition));
  const trends = definition.expect.flatMap((each) => (each.falls ?? each.rises)?.with ?? []);
  const conditions = [...definition.expect, ...definition.interlocks].flatMap((each) => Object.keys(each.when));
  const canVary = (name) => !fixed.includes(name) && (definition.state[name].min ?? NaN) !== definition.state[name].max;
  const free = [...new Set([...trends, ...conditions, ...Object.keys(definition.state)])].filter(canVary);
  for (const name of free.slice(0, 2)) query.append("axis", axisFor(name, definition));
  if (!query.has("focus")) query.set("focus", true);
  return query;
}

/** `audit` is the answer to `query`, or null while there is none. */
export function pickerCard(query, audit, { definition }, versions, { isUnfolded, onChange }) {
  const [signals, names] = [Object.keys(definition.state), versions.map((each) => each.version).reverse()];
  const axes = query.getAll("axis");
  const kind = query.has("visited")
    ? "visited"
    : axes.length && !query.has("sample") && query.get("others") !== "swept"
      ? "plane"
      : "sample";

  const picker = (label, options, chosen, edit) =>
    field(label, select(options, chosen, { name: label, onchange: (event) => change(edit, event.target.value) }));

  function change(edit, value) {
    edit(value);
    onChange(query);
  }

  function replaceAll(parameter, texts) {
    query.delete(parameter);
    for (const text of texts) query.append(parameter, text);
  }

  const fixesWithout = (name) => query.getAll("fix").filter((text) => signalOf(text, definition) !== name);
  const setOrDrop = (parameter) => (value) => replaceAll(parameter, value ? [value] : []);

  function setKind(value) {
    for (const name of [...WAYS_TO_CHOOSE, "fix"]) query.delete(name);
    if (value === "visited") query.delete("focus");
    if (value !== "plane") query.set(value, pointCount(definition));
  }

  /** Choosing the other axis's signal swaps the two. */
  const setAxis = (index) => (name) => {
    const next = query.getAll("axis");
    const taken = next.findIndex((text) => signalOf(text, definition) === name);
    if (taken >= 0) [next[index], next[taken]] = [next[taken], next[index]];
    else next[index] = name && axisFor(name, definition);
    replaceAll("axis", next.filter(Boolean));
    replaceAll("fix", fixesWithout(name));
  };

  function heldField([name, value]) {
    const edit = (typed) => replaceAll("fix", [...fixesWithout(name), ...(typed ? [`${name}:${typed}`] : [])]);
    const { unit, values } = definition.state[name];
    const attributes = { name: `fix:${name}`, onchange: (event) => change(edit, event.target.value) };
    return field(
      withUnit(name, unit),
      values
        ? select(values, value, attributes)
        : h("input", { type: "number", step: "any", value: +value.toPrecision(6), ...attributes }),
    );
  }

  const held = Object.entries(audit?.layout.fixed ?? {});
  return card(
    null,
    fields(
      names.length > 0 && picker("Version", names, audit?.version ?? query.get("version"), setOrDrop("version")),
      names.length > 0 &&
        picker(
          "Compare with",
          [["", "nothing"], ["fallback", "the fallback"], ...names],
          query.get("against"),
          setOrDrop("against"),
        ),
      picker("States", KINDS, kind, setKind),
      kind !== "visited" && picker("Ranges", RANGES, query.get("focus") ?? "false", setOrDrop("focus")),
      kind === "plane" && picker("Across", signals, signalOf(axes[0], definition), setAxis(0)),
      kind === "plane" && picker("Up", [["", "nothing"], ...signals], signalOf(axes[1], definition), setAxis(1)),
    ),
    held.length > 0 &&
      h(
        "details",
        { open: isUnfolded ?? held.length <= 12 },
        h("summary", {}, `Held fixed (${held.length})`),
        short(fields(held.map(heldField))),
      ),
  );
}
