// One decision, step by step.

import { get } from "./parts/api.js";
import {
  atRight,
  badge,
  card,
  facts,
  h,
  link,
  notice,
  quiet,
  row,
  setTitle,
  short,
  table,
  whole,
} from "./parts/dom.js";
import { BAD_READING, ENVELOPE, SERVICE_FAULTS, having, inWords, namesIn, sentence } from "./parts/reasons.js";
import { NOTHING, amount, condition, consequence, number, range, source, time, values } from "./parts/words.js";

const ALL = Infinity;
const STANDING_ASIDE = [
  ...BAD_READING,
  ...SERVICE_FAULTS,
  ...["anomaly", "no_response", "policy_error", "no_policy", "recovering", "idle", "baseline_tracks"],
];
const paragraph = (...text) => h("p", {}, text);

function screening({ state, reasons, steps, definition }) {
  const codes = [...BAD_READING, "imputed"];
  const flagged = new Set(namesIn(reasons, codes));
  const findings = (name) => codes.map((code) => `${code}:${name}`).filter((reason) => reasons.includes(reason));
  const verdict = (name) =>
    flagged.has(name)
      ? badge(findings(name).map(sentence).join("; "), steps.state[name] == null ? "bad" : "warn")
      : badge("good", "good");
  const signals = Object.keys(definition.state).sort((a, b) => flagged.has(b) - flagged.has(a));
  const bad = signals.filter((name) => steps.state[name] == null).length;
  const others = having(reasons, [...BAD_READING, "ignored", "not_applied"]).filter(
    (reason) => !Object.hasOwn(definition.state, namesIn([reason], codes)[0]),
  );
  return card(
    "Screen the readings",
    paragraph(bad ? `${bad} of ${signals.length} readings cannot be used.` : "Every reading can be used."),
    short(
      table(signals, [
        ["Signal", (name) => name],
        ["Received", (name) => amount(state[name], definition.state[name].unit)],
        ["Good range", (name) => range(definition.state[name])],
        ["Used", (name) => amount(steps.state[name], definition.state[name].unit)],
        ["Verdict", verdict],
      ]),
    ),
    others.length > 0 && paragraph(`Also noted: ${inWords(others, 20)}.`),
  );
}

function monitoring({ anomaly, reasons, version, steps }) {
  const title = "Score the state";
  if (anomaly == null) {
    const isUnscreened = Object.values(steps.state).includes(null);
    const cause = !version
      ? "no version is assigned"
      : isUnscreened
        ? "a reading is bad"
        : reasons.includes("idle")
          ? "the unit was off"
          : "this version has no monitor";
    return card(title, paragraph(`The state was not scored: ${cause}.`));
  }
  const suspects = namesIn(reasons, ["anomaly"]);
  const unresponsive = having(reasons, ["no_response"]);
  const verdict =
    anomaly > 1
      ? [`That is above 1, so the state is unlike those that ${version} was trained on. `, badge("unusual", "bad")]
      : [`That is within 1, so the state is like those that ${version} was trained on. `, badge("normal", "good")];
  return card(
    title,
    paragraph(`The monitor's score is ${number(anomaly, 3)}. `, verdict),
    suspects.length > 0 && paragraph(`Suspects: ${suspects.join(", ")}.`),
    unresponsive.length > 0 && paragraph(`Apart from that score, ${inWords(unresponsive, ALL)}.`),
  );
}

function choice({ source: who, mode, reasons, version }) {
  const faults = inWords(having(reasons, STANDING_ASIDE), 6);
  if (who === "policy") return `Nothing stood in its way, so ${version} acted.`;
  if (mode === "stop") return "The mode was stop, which gives the safe action.";
  const alarms = having(reasons, ["handover", "inherited_handover"]).length && inWords(having(reasons, ["alarm"]), 6);
  if (alarms && who !== "manual")
    return `The ${who === "safe" ? "safe action was given" : "fallback acted"}: ${alarms}. That lasts until it is clear and acknowledged.`;
  if (reasons.includes("local")) return "A person at the panel had the actuator, so the answer followed it.";
  if (who === "manual") return "The mode was manual, which gives the operator's value.";
  // The service's own faults are logged as the fallback mode, though nobody set it.
  const wasSet = mode === "fallback" && !having(reasons, SERVICE_FAULTS).length;
  const cause = [wasSet && "the mode was fallback", faults].filter(Boolean).join("; ") || inWords(reasons);
  if (who === "fallback") return `The policy stood aside: ${cause}.`;
  return `The policy stood aside: ${cause}. The fallback or an interlock lacked a value too, so the action is the safe one.`;
}

function choosing(decision) {
  const { proposed, steps, definition } = decision;
  const unit = (name) => definition.action[name].unit;
  const isCorrecting = steps.base && decision.source === "policy";
  return card(
    "Choose who acts",
    paragraph(h("strong", {}, source(decision.source)), " \u2002", choice(decision)),
    short(
      table(Object.keys(definition.action), [
        ["Action", (name) => name],
        steps.base && ["Base, from the fallback", (name) => amount(steps.base[name], unit(name))],
        ["The policy proposed", (name) => amount(proposed?.[name], unit(name))],
        isCorrecting && ["Correction", (name) => amount(steps.wanted[name] - steps.base[name], unit(name))],
        ["Passed to the envelope", (name) => amount(steps.wanted[name] ?? definition.action[name].safe, unit(name))],
      ]),
    ),
  );
}

function confining({ action, reasons, steps, definition, elapsed_s, mode }) {
  const applied = definition.interlocks.filter(({ name }) => reasons.includes(`interlock:${name}`));
  const interventions = having(reasons, ENVELOPE);
  const unit = (name) => definition.action[name].unit;
  const rateLimit = (name) => {
    const { max_step } = definition.action[name];
    if (mode === "stop") return "none: stop outranks it";
    if (max_step == null || steps.start[name] == null) return max_step == null ? "none" : "none: no earlier action";
    const move = max_step * Math.min(Math.max(elapsed_s / definition.period_s, 0), 1);
    return `${number(steps.start[name])} ± ${amount(move, unit(name))}`;
  };
  return card(
    "Apply the envelope",
    paragraph(
      interventions.length ? `The envelope stepped in: ${inWords(interventions, ALL)}.` : "No limit was in the way.",
    ),
    applied.map((each) =>
      notice(
        "warn",
        h("strong", {}, each.name),
        `: when ${condition(each.when)}, or when that cannot be ruled out, ${consequence(each.then)}.`,
      ),
    ),
    short(
      table(Object.keys(definition.action), [
        ["Action", (name) => name],
        ["Asked for", (name) => amount(steps.wanted[name] ?? definition.action[name].safe, unit(name))],
        [`Rate limit, after ${number(elapsed_s)} s`, rateLimit],
        ["Bounds", (name) => range(definition.action[name])],
        ["Sent", (name) => h("strong", {}, whole(amount(action[name], unit(name))))],
      ]),
    ),
  );
}

function shadowCard({ shadow }) {
  const text = shadow.error
    ? `${shadow.version} gave no action: ${shadow.error}`
    : [`${shadow.version} would have sent `, values(shadow.action, 20), source(shadow.source)];
  return card("In shadow", paragraph(text), shadow.reasons?.length > 0 && paragraph(quiet(inWords(shadow.reasons))));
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

export default async function showDecision(main, query) {
  const decision = await get(`/decisions/${encodeURIComponent(query.get("id"))}`);
  const { plant, device, version } = decision;
  const until = new Date(Date.parse(decision.time) + 1).toISOString();
  setTitle("Decision", device);
  const summary = facts(
    ["Time", time(decision.time)],
    ["Plant", link("plant", { plant }, plant)],
    ["Device", link("device", { plant, device }, device)],
    ["Version", version ? link("audit", { version }, version) : NOTHING],
    ["Who acted", source(decision.source)],
    ["Sent", values(decision.action)],
    ["Reward", number(decision.reward)],
  );
  const steps = decision.steps
    ? h(
        "div",
        { class: "stack steps" },
        [screening, monitoring, choosing, confining].map((step) => step(decision)),
      )
    : notice(
        "warn",
        `The steps cannot be worked out again, since a file that they need is gone. On record: ${inWords(decision.reasons, ALL) || "no reasons"}.`,
      );
  main.replaceChildren(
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
        decision.not_applied && notice("bad", "The device's next request showed that it had not followed this action."),
      ),
      steps,
      decision.shadow && shadowCard(decision),
      recordCard(decision),
    ),
  );
}
