// An audit in numbers: the summary, the expectations, the worst states and the steepest slopes.

import {
  atRight,
  badge,
  card,
  empty,
  facts,
  fill,
  h,
  quiet,
  row,
  select,
  short,
  stack,
  table,
  whole,
} from "../parts/dom.js";
import { why } from "../parts/reasons.js";
import {
  NOTHING,
  SOURCES,
  condition,
  consequence,
  number,
  prose,
  share,
  source,
  values,
  withNames,
} from "../parts/words.js";

const VERDICT_TONES = { proved: "good", sampled: "info", violated: "bad" };
const RANKINGS = {
  difference: "Where the sent action differs most",
  proposal_difference: "Where the proposal differs most",
  envelope: "Where the envelope changes most",
  anomaly: "Furthest outside the training data",
};
const MOST_SIGNALS = 6;
const DIGITS = 9; // of a counterexample's inputs: all that float32 has

/** Without the signals that are held fixed. */
function stateOf(state, { layout }) {
  const varying = Object.entries(state).filter(([name]) => !Object.hasOwn(layout.fixed, name));
  return values(Object.fromEntries(varying), MOST_SIGNALS);
}

export function summaryCard({ version, against, count, summary, notes }, buttons) {
  const actions = table(Object.entries(summary.actions), [
    ["Action", ([name]) => name],
    ["Proposed", ([, { proposed }]) => `${number(proposed.min)} to ${number(proposed.max)}`],
    ["Sent", ([, { sent }]) => `${number(sent.min)} to ${number(sent.max)}`],
    ["At the lower bound", ([, each]) => share(each.at_min)],
    ["At the upper bound", ([, each]) => share(each.at_max)],
    against && [
      `Difference from ${against}`,
      ([, { difference }]) => `${number(difference.mean)} on average, ${number(difference.max)} at most`,
    ],
  ]);
  return card(
    row(h("h2", {}, `What ${version ?? "the fallback"} would do`), atRight(buttons)),
    facts(
      ["States", number(count)],
      ...SOURCES.map((name) => summary.source[name] > 0 && [source(name, `${name} acts`), share(summary.source[name])]),
      ["The envelope steps in", share(summary.envelope)],
      ["Outside the training data", summary.outside_training == null ? "no monitor" : share(summary.outside_training)],
    ),
    short(actions),
    h(
      "ul",
      { class: "quiet" },
      notes.map((note) => h("li", {}, prose(note))),
    ),
  );
}

function claim({ when, then, falls, rises }) {
  const trend = falls ?? rises;
  if (!trend) return `When ${condition(when)}: ${consequence(then)}`;
  const where = Object.keys(when).length ? `, when ${condition(when)}` : "";
  return `${trend.action} ${falls ? "falls" : "rises"} with ${trend.with}${where}`;
}

/** Every input, since with another it would give another number. */
const example = (found) =>
  found &&
  h(
    "p",
    {},
    [quiet("At "), values(found.state, Infinity, { digits: DIGITS })],
    found.previous && [quiet("after "), values(found.previous, Infinity, { digits: DIGITS })],
    found.fallback && [quiet("with the fallback at "), values(found.fallback, Infinity, { digits: DIGITS })],
    found.missing?.length > 0 && quiet(`with ${found.missing.join(", ")} imputed `),
    [quiet("it proposes "), values(found.proposed, Infinity)],
  );

export function expectationCard({ expect, version }, definition) {
  if (!expect.length)
    return card(
      "Expectations",
      h("p", {}, quiet(version ? "The plant file states none." : "There is no version to judge.")),
    );
  const rules = new Map(definition.expect.map((each) => [each.name, each]));
  return card(
    "Expectations",
    table(expect, [
      ["Name", (each) => whole(each.name)],
      ["Verdict", (each) => badge(each.verdict, VERDICT_TONES[each.verdict])],
      ["Rule", (each) => (rules.has(each.name) ? claim(rules.get(each.name)) : NOTHING)],
      [
        "Finding",
        (each) => [withNames(each.detail), example(each.counterexample), example(each.counterexample?.versus)],
      ],
    ]),
  );
}

export function worstCard(audit) {
  const { worst } = audit.summary;
  const rankings = Object.entries(RANKINGS).filter(([name]) => worst[name].length);
  if (!rankings.length) return card("Worst states", empty("No state stands out."));
  const list = stack();
  const show = (name) =>
    fill(
      list,
      table(worst[name], [
        ["State", (each) => stateOf(each.state, audit)],
        ["Proposed", (each) => values(each.proposed)],
        ["Sent", (each) => values(each.action)],
        audit.against && [`Proposed by ${audit.against}`, (each) => values(each.against.proposed)],
        audit.against && [`Sent by ${audit.against}`, (each) => values(each.against.action)],
        ["Who acts", (each) => source(each.source)],
        ["Anomaly", (each) => number(each.anomaly, 3)],
        ["Why", (each) => why(each.reasons)],
      ]),
    );
  show(rankings[0][0]);
  const picker = select(rankings, null, { "aria-label": "Ranked by", onchange: () => show(picker.value) });
  return card(row(h("h2", {}, "Worst states"), atRight(picker)), list);
}

export function slopeCard(audit, { action, state }) {
  const { slopes } = audit.summary;
  const units = (each) => `${action[each.action].unit} per ${state[each.signal].unit || "unit"}`;
  return card(
    "Steepest slopes",
    !slopes.length
      ? empty("The proposal does not change along any signal here.")
      : table(slopes, [
          ["Action", (each) => each.action],
          ["Along", (each) => each.signal],
          ["Slope", (each) => whole(`${number(each.slope, 3)} ${units(each)}`)],
          ["At", (each) => stateOf(each.state, audit)],
        ]),
  );
}
