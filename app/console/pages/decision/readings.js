// A decision's first steps: which readings could be used, and whether the version knows such a state.

import { badge, card, foldedTable, h, quiet } from "../parts/dom.js";
import { BAD_READING, having, inWords, namesIn } from "../parts/reasons.js";
import { NOTHING, amount, number, range } from "../parts/words.js";

const FLAWS = [...BAD_READING, "imputed"];

/** After screening, with a category by its name. */
export function used(name, { steps, definition }) {
  const [{ values, unit }, value] = [definition.state[name], steps.state[name]];
  return values?.[value] ?? amount(value, unit);
}

export function screening(decision) {
  const { state, reasons, steps, workings, definition } = decision;
  const [flagged, suspects] = [FLAWS, ["anomaly", "no_response"]].map((codes) => namesIn(reasons, codes));
  const isSignal = (name) => Object.hasOwn(definition.state, name);
  const signals = [...new Set([...flagged, ...suspects, ...Object.keys(definition.state)])].filter(isSignal);

  function verdict(name) {
    const flaws = FLAWS.map((code) => `${code}:${name}`).filter((reason) => reasons.includes(reason));
    return flaws.length ? badge(inWords(flaws), steps.state[name] == null ? "bad" : "warn") : badge("good", "good");
  }

  function age(name) {
    const [seconds, most] = [workings.age_s[name], definition.state[name].max_age_s];
    return seconds == null ? NOTHING : [amount(seconds, "s"), most != null && quiet(` (at most ${amount(most, "s")})`)];
  }

  const bad = signals.filter((name) => steps.state[name] == null).length;
  const others = having(reasons, [...BAD_READING, "ignored", "not_applied"]).filter(
    (reason) => !isSignal(namesIn([reason], FLAWS)[0]),
  );
  return card(
    "Screen the readings",
    h("p", {}, bad ? `${bad} of ${signals.length} readings cannot be used.` : "Every reading can be used."),
    foldedTable(signals, [
      ["Signal", (name) => name],
      ["Received", (name) => amount(state[name], definition.state[name].unit)],
      ["Good range", (name) => range(definition.state[name])],
      Object.keys(workings.age_s).length > 0 && ["Age", age],
      ["Used", (name) => used(name, decision)],
      ["Verdict", verdict],
    ]),
    others.length > 0 && h("p", {}, `Also noted: ${inWords(others, 20)}.`),
  );
}

function whyUnscored(decision) {
  const { reasons, steps, proposed } = decision;
  if (reasons.includes("no_policy")) return inWords(having(reasons, ["no_policy", "holdout"]), 1, decision);
  if (reasons.includes("idle")) return "the unit was idle";
  if (Object.values(steps.state).includes(null)) return "a reading is bad";
  return proposed || reasons.includes("policy_error") ? "this version has no monitor" : "the version was not asked";
}

export function monitoring(decision) {
  const { anomaly, reasons, version } = decision;
  const title = "Score the state";
  if (anomaly == null) return card(title, h("p", {}, `The state was not scored: ${whyUnscored(decision)}.`));
  const suspects = namesIn(reasons, ["anomaly"]);
  const unresponsive = having(reasons, ["no_response"]);
  const verdict =
    anomaly > 1
      ? [`That is above 1, so the state is unlike those that ${version} was trained on. `, badge("unusual", "bad")]
      : [`That is within 1, so the state is like those that ${version} was trained on. `, badge("normal", "good")];
  return card(
    title,
    h("p", {}, `The monitor's score is ${number(anomaly, 3)}. `, verdict),
    suspects.length > 0 && h("p", {}, `Suspects: ${suspects.join(", ")}.`),
    unresponsive.length > 0 && h("p", {}, `Apart from that score, ${inWords(unresponsive, Infinity)}.`),
  );
}
