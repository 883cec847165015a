// How far a plant has drifted from what its version was trained on.

import { atRight, badge, card, empty, h, notice, quiet, row, short, table, whole } from "./dom.js";
import { NOTHING, ago, amount, counted, number, range, share } from "./words.js";

const MOST_NAMED = 5;
const FULL_SCORE = 3;
const VERDICTS = {
  drifted: ["drifted", "warn"],
  steady: ["steady", "good"],
  too_little_data: ["too little data"],
  no_reference: ["not watched"],
};

export function driftNotice({ drifted }) {
  const more = drifted.length > MOST_NAMED ? ` and ${drifted.length - MOST_NAMED} more` : "";
  return (
    drifted.length > 0 &&
    notice("warn", `Drift from the training data: ${drifted.slice(0, MOST_NAMED).join(", ")}${more}.`)
  );
}

function meter({ score }) {
  if (score == null) return NOTHING;
  const style = `--filled: ${100 * Math.min(score / FULL_SCORE, 1)}%; --limit: ${100 / FULL_SCORE}%`;
  const bar = h("span", { class: score > 1 ? "meter over" : "meter", style, "aria-hidden": "true" });
  return whole(bar, score.toFixed(2));
}

function finding({ score, cause, outside, bias, unit, training_range }) {
  if (!(score > 1)) return NOTHING;
  if (!cause) return "lower than in any stretch of training";
  if (cause === "response")
    return `ends each step ${amount(+Math.abs(bias).toPrecision(2), unit)} too ${bias > 0 ? "high" : "low"}`;
  if (!training_range) return `${share(outside)} of readings have a value that it never saw`;
  return `${share(outside)} of readings are outside ${range({ min: training_range[0], max: training_range[1], unit })}`;
}

export function driftCard({ drift, definition }) {
  if (!drift) return false;
  const grounds = drift.until && [
    `${counted(drift.decisions, "decision")} of ${counted(drift.devices, "device")}, the latest `,
    ago(drift.until),
    ". ",
  ];
  const head = row(
    h("h2", {}, "Drift"),
    quiet(grounds, `Against the training data of ${drift.version}.`),
    atRight(badge(...VERDICTS[drift.verdict])),
  );
  if (drift.verdict === "no_reference")
    return card(
      head,
      empty("This version has no reference. Import it with ", h("code", {}, "--normal"), " to get one."),
    );
  if (drift.verdict === "too_little_data") return card(head, empty("A device is judged from about 130 decisions on."));
  const declared = (name) => definition.state[name] ?? definition.action[name.replace("action.", "")];
  const signals = drift.signals.map((each) => ({
    ...each,
    label: each.signal.replace(/^action\.(.*)/, "$1 sent"),
    unit: declared(each.signal)?.unit,
  }));
  const measures = [...signals, ...(drift.reward ? [{ ...drift.reward, label: h("em", {}, "reward") }] : [])];
  const list = table(
    measures.sort((a, b) => (b.score > 1) - (a.score > 1)),
    [
      ["Signal", (each) => each.label],
      ["Score (drift above 1)", meter],
      ["Devices drifted", (each) => (each.score == null ? NOTHING : number(each.devices_drifted))],
      ["Recent mean", (each) => amount(each.mean, each.unit)],
      ["Training mean", (each) => amount(each.training_mean, each.unit)],
      ["Compared with training", finding],
    ],
  );
  return card(head, short(list));
}
