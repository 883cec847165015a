// Which signals and actions are plotted, where a plant has too many to show them all.

import { button, fill, row, select } from "../parts/dom.js";
import { BAD_READING, namesIn } from "../parts/reasons.js";

const MOST_WITHOUT_CHOOSING = 6;
const FIRST_CHOSEN = 4;

/** Those that the reasons name come first. */
export function firstChosen(names, reasons) {
  if (names.length <= MOST_WITHOUT_CHOOSING) return new Set(names);
  const suspects = namesIn(reasons, [...BAD_READING, "anomaly", "no_response"]).filter((name) => names.includes(name));
  return new Set([...new Set([...suspects, ...names])].slice(0, FIRST_CHOSEN));
}

export function chooser(what, names, chosen, redraw) {
  if (names.length <= MOST_WITHOUT_CHOOSING) return null;
  const chips = row();
  const toggle = (name) => {
    if (!chosen.delete(name)) chosen.add(name);
    showChips();
    redraw();
  };
  const showChips = () =>
    fill(
      chips,
      [...chosen].map((name) => button(`${name} ×`, () => toggle(name))),
    );
  const picker = select([["", `Add ${what}…`], ...names], "", { "aria-label": `Add ${what}` });
  picker.onchange = () => {
    if (!chosen.has(picker.value)) toggle(picker.value);
    picker.value = "";
  };
  showChips();
  return row(picker, chips);
}
