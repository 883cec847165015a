// A decision's last step: the deadband, the limits and rounding.

import { card, foldedTable, h, notice, whole } from "../parts/dom.js";
import { ENVELOPE, having, inWords } from "../parts/reasons.js";
import { condition, consequence, number, range } from "../parts/words.js";

export function confining({ action, reasons, steps, workings, definition, elapsed_s, mode, actions, inUnit }) {
  const { aimed, unrounded, max_move, applied } = workings;
  const limits = definition.action;
  const held = actions.filter((name) => aimed[name] !== steps.wanted[name]);
  const rounded = actions.filter((name) => number(unrounded[name], 9) !== number(workings.action[name], 9));
  const interventions = having(reasons, ENVELOPE);
  const interlocks = definition.interlocks.filter(({ name }) => reasons.includes(`interlock:${name}`));

  function rateLimit(name) {
    if (max_move[name] == null) return "none";
    if (mode === "stop") return "none: stop outranks it";
    if (steps.start[name] == null) return "none: no earlier action";
    return whole(`${number(steps.start[name])} ± ${inUnit(name, max_move[name])}`);
  }

  const sentences = [
    interventions.length ? `The envelope stepped in: ${inWords(interventions, Infinity)}.` : "No limit was in the way.",
    held.map(
      (name) => `The move of ${name} was within its deadband of ${inUnit(name, limits[name].deadband)}, so it stayed.`,
    ),
    rounded.map((name) => `${name} was rounded to a multiple of ${inUnit(name, limits[name].resolution)}.`),
  ];
  return card(
    "Apply the envelope",
    h("p", {}, sentences.flat().join(" ")),
    interlocks.map((each) =>
      notice(
        "warn",
        h("strong", {}, each.name),
        `: when ${condition(each.when)}, or when that cannot be ruled out, it keeps ${consequence(each.then)}.`,
      ),
    ),
    foldedTable(actions, [
      ["Action", (name) => name],
      ["Asked for", (name) => inUnit(name, steps.wanted[name] ?? limits[name].safe)],
      held.length > 0 && ["After the deadband", (name) => inUnit(name, aimed[name] ?? limits[name].safe)],
      applied && ["Actuator at", (name) => inUnit(name, applied[name])],
      [`Rate limit, after ${number(elapsed_s)} s`, rateLimit],
      ["Bounds", (name) => whole(range(limits[name]))],
      rounded.length > 0 && ["Before rounding", (name) => inUnit(name, unrounded[name])],
      ["Sent", (name) => h("strong", {}, whole(inUnit(name, action[name])))],
    ]),
  );
}
