// Which signals and actions are plotted, where a plant has too many to show them all. The address holds the choice.

import { button, row, select } from "../parts/dom.js";
import { BAD_READING, namesIn } from "../parts/reasons.js";
import { setView, view } from "../parts/view.js";

const MOST_WITHOUT_CHOOSING = { signal: 6, action: 3 };
const FIRST_CHOSEN = { signal: 4, action: 2 };
const ARTICLES = { signal: "a", action: "an" };

const needsChoosing = (kind, names) => names.length > MOST_WITHOUT_CHOOSING[kind];

export function chosenIn(view, kind, names) {
  const chosen = view.getAll(kind).filter((name) => names.includes(name));
  return chosen.length ? [...new Set(chosen)] : needsChoosing(kind, names) ? names.slice(0, FIRST_CHOSEN[kind]) : names;
}

/** Where the address makes no choice, those that the reasons name come first. */
export function chooseFirst({ state, action }, reasons) {
  const named = namesIn(reasons, [...BAD_READING, "imputed", "anomaly", "no_response", "not_applied"]);
  for (const [kind, names] of Object.entries({ signal: Object.keys(state), action: Object.keys(action) })) {
    const suspects = named.filter((name) => names.includes(name));
    const first = [...new Set([...suspects, ...names])].slice(0, FIRST_CHOSEN[kind]);
    if (suspects.length && needsChoosing(kind, names) && !view().has(kind))
      setView({ [kind]: first }, { replace: true });
  }
}

export function chooser(kind, names) {
  if (!needsChoosing(kind, names)) return null;
  const [chosen, label] = [chosenIn(view(), kind, names), `Add ${ARTICLES[kind]} ${kind}`];
  const choose = (wanted) => setView({ [kind]: wanted }, { replace: true });
  const others = names.filter((name) => !chosen.includes(name));
  return row(
    select([["", `${label}…`], ...others], "", {
      "aria-label": label,
      onchange: ({ target }) => choose([...chosen, target.value]),
    }),
    chosen.map((name) => button(`${name} ×`, () => choose(chosen.filter((each) => each !== name)))),
  );
}
