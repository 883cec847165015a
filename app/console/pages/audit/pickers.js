// Choosing what to audit. Each choice is an edit of the address, so whatever else it holds stays.

import { button, card, field, fields, h, quiet, row, select, short } from "../parts/dom.js";
import { setView, view } from "../parts/view.js";
import { localTime, withUnit } from "../parts/words.js";
import {
  FALLBACK,
  OF_THE_PLOTS,
  WAYS_TO_CHOOSE,
  axisFor,
  bySignal,
  completed,
  kindOf,
  pointCount,
  setAll,
  split,
} from "./address.js";

const KINDS = [
  ["plane", "Two signals"],
  ["sample", "All signals, sampled"],
  ["visited", "Really visited"],
];
const RANGES = [
  ["true", "Where the policy acts"],
  ["false", "Whole"],
];
const MOST_HELD_IN_VIEW = 12;

/** `audit` is the answer to `query`, if there is one yet. */
export function pickerCard(query, audit, status, versions) {
  const { definition } = status;
  const kind = kindOf(query);
  const names = [...versions.map((each) => each.version).reverse(), [FALLBACK, "the fallback"]];

  /** A handler that has `edit` change the address by the control's value. */
  const editing = (edit) => (event) => {
    const edited = view();
    edit(edited, event.target.value);
    setView(completed(edited, status));
  };
  const setOrDrop = (parameter) => (edited, value) => setAll(edited, parameter, value ? [value] : []);
  const picker = (label, options, chosen, edit) => field(label, select(options, chosen, { onchange: editing(edit) }));

  function setKind(edited, value) {
    for (const name of [...WAYS_TO_CHOOSE, ...OF_THE_PLOTS, "fix", "focus"]) edited.delete(name);
    if (value !== "plane") edited.set(value, pointCount(definition));
    if (value === "sample") edited.set("focus", true);
  }

  const version = query.get("version") ?? "";
  const isListed = names.flat().includes(version);
  const until = Date.parse(query.get("until"));
  return card(
    null,
    fields(
      picker("Version", [...(isListed ? [] : [version]), ...names], version, setOrDrop("version")),
      picker("Compare with", [["", "nothing"], ...names], query.get("against") ?? "", setOrDrop("against")),
      picker("States", KINDS, kind, setKind),
      kind === "sample" && picker("Ranges", RANGES, query.get("focus") ?? "false", setOrDrop("focus")),
    ),
    kind === "plane" && axisFields(query, definition, editing),
    kind === "visited" &&
      row(
        quiet(`The latest states in the log${until ? ` before ${localTime(until).slice(0, 19)}` : ""}.`),
        button("Up to now", editing(setOrDrop("until"))),
      ),
    heldFields(query, audit, definition, editing),
  );
}

const numberInput = (value, attributes) =>
  h("input", { type: "number", step: "any", value: value && +Number(value).toPrecision(7), ...attributes });

function axisFields(query, definition, editing) {
  const axes = query.getAll("axis").map((text) => {
    const [signal, rest] = split(text, definition);
    const numbers = rest ? rest.split(":") : [];
    return { signal, count: numbers.length % 2 ? numbers.pop() : null, ends: numbers };
  });
  const write = (edited, all) =>
    setAll(
      edited,
      "axis",
      all.map((each) => each.text ?? [each.signal, ...each.ends, each.count ?? []].flat().join(":")),
    );

  /** Choosing the other axis's signal swaps the two. */
  const setSignal = (index) => (edited, name) => {
    const next = [...axes];
    const taken = axes.findIndex((each) => each.signal === name);
    if (taken >= 0) [next[index], next[taken]] = [axes[taken], axes[index]];
    else next[index] = name && { text: axisFor(name, definition) };
    write(edited, next.filter(Boolean));
    const others = edited.getAll("fix").filter((text) => split(text, definition)[0] !== name);
    setAll(edited, "fix", others);
  };

  /** Without one of its ends, an axis takes the signal's whole range. */
  const setEnd = (index, end) => (edited, typed) => {
    const { min, max } = definition.state[axes[index].signal];
    const ends = (axes[index].ends.length ? axes[index].ends : [min, max]).with(end, typed || [min, max][end]);
    write(edited, axes.with(index, { ...axes[index], ends: ends.includes(null) ? [] : ends }));
  };

  const setRanges = (focus) => (edited) => {
    const open = axes.map((each) => ({ ...each, ends: [] }));
    write(edited, open);
    edited.set("focus", focus);
  };

  function axisField(label, index) {
    const { signal = "", ends } = axes[index] ?? {};
    const options = [...(index ? [["", "nothing"]] : []), ...Object.keys(definition.state)];
    const described = Object.hasOwn(definition.state, signal) && definition.state[signal];
    const endField = (word, end) =>
      field(
        withUnit(word, described.unit),
        numberInput(ends[end], {
          "aria-label": `${signal} ${word.toLowerCase()}`,
          onchange: editing(setEnd(index, end)),
        }),
      );
    return h(
      "div",
      { class: "axis" },
      field(label, select(options, signal, { onchange: editing(setSignal(index)) })),
      described && !described.values && ["From", "To"].map(endField),
    );
  }

  return [
    h("div", { class: "axes" }, ["Across", "Up"].map(axisField)),
    row(
      quiet("Set the ranges to"),
      button("Where the policy acts", editing(setRanges(true))),
      button("Whole ranges", editing(setRanges(false))),
    ),
  ];
}

/** In the plant file's order, whichever have been edited. */
function heldFields(query, audit, definition, editing) {
  const [given, axes] = ["fix", "axis"].map((parameter) => bySignal(query, parameter, definition));
  const isHeld = (name) => (kindOf(query) === "plane" ? !axes.has(name) : given.has(name));
  const held = Object.keys(definition.state).filter(isHeld);

  function heldField(name) {
    const { unit, values } = definition.state[name];
    const value = given.get(name) ?? audit?.layout.fixed[name];
    const onchange = editing((edited, typed) => {
      const others = edited.getAll("fix").filter((text) => split(text, definition)[0] !== name);
      setAll(edited, "fix", typed ? [...others, `${name}:${typed}`] : others);
    });
    const control = values ? select(values, value, { onchange }) : numberInput(value, { onchange });
    return h("label", { "data-key": name }, withUnit(name, unit), control);
  }

  return (
    held.length > 0 &&
    h(
      "details",
      { open: held.length <= MOST_HELD_IN_VIEW },
      h("summary", {}, `Held fixed (${held.length})`),
      short(fields(held.map(heldField))),
    )
  );
}
