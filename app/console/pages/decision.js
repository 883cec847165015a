// One decision, step by step.

import { choosing, fallingBack } from "./decision/choice.js";
import { confining } from "./decision/envelope.js";
import { monitoring, screening } from "./decision/readings.js";
import { atRight, card, facts, foldedTable, h, link, notice, quiet, row, setTitle } from "./parts/dom.js";
import { loadFirst } from "./parts/live.js";
import { notableActions } from "./parts/log.js";
import { actor, inWords } from "./parts/reasons.js";
import { NOTHING, amount, number, prose, source, time, values } from "./parts/words.js";

const STEPS = [screening, monitoring, fallingBack, choosing, confining];
const REPLAYS_WITHIN = 1e-4; // of an action's range

const rangeOf = (name, { definition }) => (definition ? definition.action[name].max - definition.action[name].min : 1);

function stepCards(decision) {
  const { action, definition, workings, reasons, cannot_run } = decision;
  if (!workings) {
    const recorded = inWords(reasons, Infinity, decision) || "no reasons";
    return notice("warn", "The steps cannot be worked out again. ", prose(cannot_run), `. On record: ${recorded}.`);
  }
  const names = [...notableActions(decision), ...Object.keys(action)];
  const actions = [...new Set(names)].filter((name) => Object.hasOwn(action, name));
  const inUnit = (name, value) => amount(value, definition.action[name].unit);
  const isOff = (name) => Math.abs(workings.action[name] - action[name]) > REPLAYS_WITHIN * rangeOf(name, decision);
  return [
    actions.some(isOff) &&
      notice(
        "warn",
        "Decided again today, this gives ",
        values(workings.action, 3, { first: actions.filter(isOff) }),
        "so the steps below are not quite those that were taken. Another release made it, or its history has expired.",
      ),
    h(
      "div",
      { class: "stack steps" },
      STEPS.map((step) => step({ ...decision, actions, inUnit })),
    ),
  ];
}

function shadowCard(decision) {
  const { shadow, action } = decision;
  if (shadow.error) return card("In shadow", h("p", {}, `${shadow.version} gave no action. `, prose(shadow.error)));
  const gap = (name) => shadow.action[name] - action[name];
  const size = (name) => Math.abs(gap(name)) / rangeOf(name, decision);
  const inUnit = (name, value) => amount(value, decision.definition?.action[name].unit);
  const widestFirst = Object.keys(action).sort((a, b) => size(b) - size(a));
  return card(
    "In shadow",
    h(
      "p",
      {},
      `With ${shadow.version}: `,
      source(shadow.source),
      " ",
      quiet(inWords(shadow.reasons, Infinity, decision)),
    ),
    foldedTable(widestFirst, [
      ["Action", (name) => name],
      ["Sent", (name) => inUnit(name, action[name])],
      [`With ${shadow.version}`, (name) => inUnit(name, shadow.action[name])],
      ["Difference", (name) => inUnit(name, gap(name))],
    ]),
  );
}

function recordCard({ id, writer, seq, plant_hash, request }) {
  const code = (text) => h("code", {}, text);
  return card(
    null,
    h(
      "details",
      {},
      h("summary", {}, "The record, and the request as received"),
      h(
        "div",
        { class: "stack" },
        facts(
          ["Id", code(id)],
          ["Writer and number", code(`${writer} ${seq}`)],
          ["Plant file", code(plant_hash.slice(0, 16))],
        ),
        h("pre", {}, JSON.stringify(request, null, 2)),
      ),
    ),
  );
}

export default async function showDecision(main) {
  const decision = await loadFirst(main, (query, get) => get(`/decisions/${encodeURIComponent(query.get("id"))}`));
  const { plant, device, version } = decision;
  const until = new Date(Date.parse(decision.time) + 1).toISOString();
  setTitle("Decision", device);
  const summary = facts(
    ["Time", time(decision.time)],
    ["Plant", link("plant", { plant }, plant)],
    ["Device", link("device", { plant, device }, device)],
    ["Version", version ? link("audit", { plant, version }, version) : NOTHING],
    ["Who acted", actor(decision)],
    ["Sent", values(decision.action, 3, { first: notableActions(decision) })],
    decision.reward != null && ["Reward", number(decision.reward)],
  );
  main.append(
    h(
      "div",
      { class: "stack" },
      row(
        h("h1", {}, "How this decision was made"),
        atRight(link("device", { plant, device, until }, "Traces up to here")),
      ),
      card(
        null,
        summary,
        decision.reasons.length > 0 && h("p", {}, quiet("Why: "), inWords(decision.reasons, 6, decision), "."),
        decision.not_applied && notice("bad", "The device's next request showed that it had not followed this action."),
      ),
      stepCards(decision),
      decision.shadow && shadowCard(decision),
      recordCard(decision),
    ),
  );
}
