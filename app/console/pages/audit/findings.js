// An audit in numbers: the expectations, the summary, the worst states and the steepest slopes.

import { named } from "../figures.js";
import { atRight, badge, card, empty, facts, foldedTable, h, quiet, row, select, table, whole } from "../parts/dom.js";
import { why } from "../parts/reasons.js";
import { setView } from "../parts/view.js";
import { SOURCES, counted, number, prose, share, source, values, withNames, withUnit } from "../parts/words.js";

const VERDICT_TONES = { violated: "bad", sampled: "info", proved: "good" };
const RANKINGS = {
  difference: "Where the sent action differs most",
  proposal_difference: "Where the proposal differs most",
  envelope: "Where the envelope changes most",
  anomaly: "Furthest outside the training data",
};
const EVERY_DIGIT = 17; // an input that was rounded would give another number
const FED_DIGITS = 9; // enough for the same float32, of a value that only the model reads
const FLOAT32_DIGITS = 7;

/** Every input of the policy, and what it proposes. Of a trend's second point, the inputs that differ. */
function counterexample({ counterexample: found, leading: first }) {
  const lower = found.versus ?? found;
  const exactly = (given, digits) => values(given, 6, { first, digits });
  const input = (part, given) => exactly(given, part === "fallback" ? FED_DIGITS : EVERY_DIGIT);
  const parts = { state: "State", previous: "Previous action", fallback: "Fallback's output" };
  const given = Object.entries(parts).filter(([part]) => lower[part]);
  const changed = ([part, label]) => {
    const differing = Object.entries(found[part]).filter(([name, value]) => value !== lower[part][name]);
    return differing.length > 0 && [`${label}, changed`, input(part, Object.fromEntries(differing))];
  };
  const proposal = (each) => ["It proposes", exactly(each.proposed, FLOAT32_DIGITS)];
  const lines = facts(
    ...given.map(([part, label]) => [label, input(part, lower[part])]),
    lower.missing && ["Filled in", lower.missing.join(", ") || "no reading"],
    lower.memory && ["Memory", `${counted(lower.memory.length, "cell")} at 0, as for a new device`],
    proposal(lower),
    ...(found.versus ? [...given.map(changed), proposal(found)] : []),
  );
  return h("div", { class: "counterexample" }, lines);
}

export function expectationCard({ expect, version }) {
  if (!expect.length)
    return card(
      "Expectations",
      h("p", {}, quiet(version ? "The plant file states none." : "The fallback is not judged by them.")),
    );
  const worstFirst = Object.keys(VERDICT_TONES).flatMap((verdict) => expect.filter((each) => each.verdict === verdict));
  return card(
    row(h("h2", {}, "Expectations"), quiet(`Of ${version}, over the whole range of every signal.`)),
    table(worstFirst, [
      ["Name", (each) => each.name],
      ["Verdict", (each) => badge(each.verdict, VERDICT_TONES[each.verdict])],
      ["Rule", (each) => each.rule],
      ["Finding", (each) => [withNames(each.detail), each.counterexample && counterexample(each)]],
    ]),
  );
}

export function summaryCard({ version, against, count, summary, notes }, definition, buttons) {
  const spread = ({ min, max }) => whole([...new Set([number(min), number(max)])].join(" to "));
  const gap = ([name, { difference }]) =>
    (difference?.max ?? 0) / (definition.action[name].max - definition.action[name].min);
  const actions = Object.entries(summary.actions).sort((a, b) => gap(b) - gap(a));
  const idle = summary.reasons.idle ?? 0;
  const acting = { ...summary.source, fallback: summary.source.fallback - idle };
  return card(
    row(h("h2", {}, `What ${named(version)} would do`), atRight(buttons)),
    facts(
      ["States", number(count)],
      ...SOURCES.map((name) => acting[name] > 1e-9 && [source(name, `${name} acts`), share(acting[name])]),
      idle > 0 && ["The unit is idle", share(idle)],
      ["The envelope steps in", share(summary.envelope)],
      ["Outside the training data", summary.outside_training == null ? "no monitor" : share(summary.outside_training)],
    ),
    foldedTable(actions, [
      ["Action", ([name]) => withUnit(name, definition.action[name].unit)],
      ["Proposed", ([, each]) => spread(each.proposed)],
      actions[0][1].correction && ["Proposed correction", ([, each]) => spread(each.correction)],
      ["Sent", ([, each]) => spread(each.sent)],
      ["States at the lower bound", ([, each]) => share(each.at_min)],
      ["States at the upper bound", ([, each]) => share(each.at_max)],
      against && [
        `Distance from ${named(against)}`,
        ([, { difference }]) => `${number(difference.mean)} on average, ${number(difference.max)} at most`,
      ],
    ]),
    h(
      "ul",
      { class: "quiet" },
      notes.map((note) => h("li", {}, prose(note))),
    ),
  );
}

const leading = (each, given) => values(given, 3, { first: each.leading });

export function worstCard({ version, against, summary }, query) {
  const rankings = Object.entries(RANKINGS).filter(([name]) => summary.worst[name].length);
  if (!rankings.length)
    return card("Worst states", empty("No state stands out. A PID's output that is held at a bound does not count."));
  const [ranking] = rankings.find(([name]) => name === query.get("worst")) ?? rankings[0];
  const compared = { difference: "action", proposal_difference: "proposed" }[ranking];
  const pair = (part, words) => [
    [`${words} ${named(version)}`, (each) => leading(each, each[part])],
    compared && [`${words} ${named(against)}`, (each) => leading(each, each.against[part])],
  ];
  const actors = (each) => [
    source(each.source),
    compared &&
      against !== "fallback" &&
      each.against.source !== each.source &&
      quiet(`; ${each.against.source} with ${against}`),
  ];
  const onchange = (event) => setView({ worst: event.target.value }, { replace: true });
  return card(
    row(h("h2", {}, "Worst states"), atRight(select(rankings, ranking, { "aria-label": "Ranked by", onchange }))),
    table(summary.worst[ranking], [
      ["State", (each) => leading(each, each.state)],
      ...(compared === "action" ? [] : pair("proposed", "Proposed by")),
      ...(compared === "proposed" ? [] : pair("action", "Sent with")),
      ["Who acts", actors],
      summary.outside_training != null && ["Anomaly score", (each) => number(each.anomaly, 3)],
      ["Why", (each) => why(each.reasons, 3, { version })],
    ]),
  );
}

export function slopeCard({ summary: { slopes } }, { action, state }) {
  const units = (each) => `${action[each.action].unit} per ${state[each.signal].unit || "unit"}`;
  return card(
    "Steepest slopes",
    !slopes.length
      ? empty("The proposal does not change along any signal here.")
      : foldedTable(slopes, [
          ["Action", (each) => each.action],
          ["Along", (each) => each.signal],
          ["Slope", (each) => whole(`${number(each.slope, 3)} ${units(each)}`)],
          ["At", (each) => leading(each, each.state)],
        ]),
  );
}
