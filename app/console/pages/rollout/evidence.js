// The candidate beside what it would replace.

import { badge, card, facts, h, link, quiet, row, table, whole } from "../parts/dom.js";
import { NOTHING, counted, number, prose, share, values } from "../parts/words.js";

const VERDICTS = {
  advance: ["enough to advance", "good"],
  hold: ["not enough yet", "warn"],
  roll_back: ["harm", "bad"],
};
const MEASURE_VERDICTS = { no_worse: ["no worse", "good"], open: ["open"], harm: ["worse", "bad"] };
const MEASURES = { reward: "Reward", fallback_rate: "Fallback rate", intervention_rate: "Envelope interventions" };

const ABOUT_THE_TABLE = {
  device:
    "A difference allows for how the devices differed beforehand. To advance, each bar must be clear of the red zone.",
  block:
    "The pairs of all stages count. To advance, each dot must be clear of the red zone; to go live, each whole bar.",
};

const isReward = (measure) => measure.name === "reward";
const shown = (measure, value) => (isReward(measure) ? number(value, 3) : share(value));
const signed = (measure, value) => (value > 0 ? "+" : "") + shown(measure, value);

/** The difference and its bounds, with worse to the left. Left of the red edge is beyond the margin. */
function gauge(measure) {
  const { difference, low, high, margin } = measure;
  if (difference == null || !margin) return NOTHING;
  const reach = Math.max(3 * margin, 1.5 * Math.abs(difference));
  const direction = isReward(measure) ? 1 : -1;
  const place = (gain) => 50 + 50 * Math.min(Math.max(gain / reach, -1), 1);
  const [from, to] = [low, high].map((end) => place(direction * end)).sort((a, b) => a - b);
  const style = `--margin: ${place(-margin)}%; --from: ${from}%; --to: ${to}%; --at: ${place(direction * difference)}%`;
  return h("div", { class: "gauge", style, "aria-hidden": "true" }, low != null && h("i"), h("b"));
}

function measureTable({ measures, candidate, control }) {
  const bounds = (each) =>
    each.low == null && each.high == null ? NOTHING : `${signed(each, each.low)} to ${signed(each, each.high)}`;
  return table(measures, [
    ["Measure", (each) => MEASURES[each.name]],
    [candidate.version, (each) => whole(shown(each, each.candidate))],
    [control.version ?? "fallback", (each) => whole(shown(each, each.control))],
    ["Difference", (each) => whole(signed(each, each.difference))],
    ["95% bounds", (each) => bounds(each)],
    ["Margin", (each) => whole(shown(each, each.margin))],
    ["worse ← → better", gauge],
    ["Verdict", (each) => badge(...MEASURE_VERDICTS[each.verdict])],
  ]);
}

function armFacts({ candidate, control, unit, left_out }) {
  const arm = (each) => [
    each.version ?? "The fallback",
    [
      counted(each.units, unit),
      " ",
      quiet(`${counted(each.decisions, "decision")}, ${number(each.rewarded)} rewarded`),
    ],
  ];
  const notApplied = candidate.not_applied + control.not_applied;
  return facts(
    arm(candidate),
    arm(control),
    notApplied > 0 && [
      "Not followed, so not credited",
      `${number(candidate.not_applied)} and ${number(control.not_applied)}`,
    ],
    left_out > 0 && ["Left out", counted(left_out, "decision")],
  );
}

function shadowParts({ decisions, skipped, error, differing, actions, largest }) {
  const leading = (each, named) => values(named, 3, { first: each.leading });
  const differ = Object.keys(actions).filter((name) => actions[name].largest > 0);
  const first = [...largest.flatMap((each) => each.leading ?? []), ...differ];
  const gaps = (part) =>
    values(Object.fromEntries(Object.entries(actions).map(([name, gap]) => [name, gap[part]])), 2, { first });
  return [
    facts(
      ["Decided in shadow", number(decisions)],
      ["Differing", share(decisions ? differing / decisions : null)],
      ["Mean difference", gaps("mean")],
      ["Largest difference", gaps("largest")],
      skipped > 0 && ["Skipped", [number(skipped), " ", quiet(error)]],
    ),
    largest.length > 0 &&
      table(largest, [
        ["Where they differ most", (each) => link("decision", { id: each.decision }, each.device)],
        ["State", (each) => leading(each, each.state)],
        ["Sent", (each) => leading(each, each.sent)],
        ["In shadow", (each) => leading(each, each.shadow)],
      ]),
  ];
}

export function evidenceCard(title, evidence) {
  return card(
    row(h("h2", {}, title), badge(...VERDICTS[evidence.verdict])),
    evidence.lacking.length
      ? h(
          "ul",
          {},
          evidence.lacking.map((text) => h("li", {}, prose(text))),
        )
      : h("p", {}, prose(evidence.summary)),
    evidence.measures.length > 0 && measureTable(evidence),
    !evidence.shadow && h("p", {}, quiet(ABOUT_THE_TABLE[evidence.unit])),
    evidence.shadow ? shadowParts(evidence.shadow) : armFacts(evidence),
  );
}
