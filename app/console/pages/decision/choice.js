// A decision's middle steps: what the fallback gave, who acted, and what that asked for.

import { card, foldedTable, h, notice, quiet, whole } from "../parts/dom.js";
import { BAD_READING, SERVICE_FAULTS, actor, having, inWords } from "../parts/reasons.js";
import { alarmCondition, amount, condition, duration, number, prose, time, values, withNames } from "../parts/words.js";
import { used } from "./readings.js";

const STANDING_ASIDE = [
  ...BAD_READING,
  ...SERVICE_FAULTS,
  ...["anomaly", "no_response", "policy_error", "no_policy", "holdout", "recovering", "baseline_tracks", "no_history"],
];
const ALARMS_DO = { notify: "only notifies", fallback: "hands over to the fallback", safe: "gives the safe action" };

const readings = (names, decision) => names.map((name) => `${name} was ${used(name, decision)}`).join(", ");

const raisedAlarms = ({ reasons, definition }) =>
  (definition.alarms ?? []).filter(({ name }) => reasons.includes(`alarm:${name}`));

/** The action is the safe one, though neither a stop nor an alarm asked for that. */
const lackedValue = (decision) =>
  decision.source === "safe" && decision.mode !== "stop" && !raisedAlarms(decision).some(({ then }) => then === "safe");

function pidWorking(name, { measure, target, kp, ki, kd, bias }, decision) {
  const { proportional, integral, derivative } = decision.workings.pid[name];
  if (proportional == null) return "Its PID lacked a reading, so the safe value stands in.";
  const terms = { proportional, integral, ...(kd && { derivative }) };
  const aim =
    typeof target === "string" ? used(target, decision) : amount(target, decision.definition.state[measure].unit);
  const gains = `kp ${number(kp)}, ki ${number(ki)}${kd ? `, kd ${number(kd)}` : ""}`;
  const start = bias ? `; the integral began at the bias, ${number(bias)}` : "";
  return [
    h("div", {}, "PID: ", values(terms)),
    quiet(`${readings([measure], decision)}, with a target of ${aim}; ${gains}${start}`),
  ];
}

function ruleWorking(place, rules, decision) {
  if (place == null) return "A bad reading left open which of its rules holds, so the safe value stands in.";
  const { when } = rules[place];
  const deciding = [...new Set(rules.slice(0, place + 1).flatMap((rule) => Object.keys(rule.when)))];
  const where = Object.keys(when).length ? condition(when) : "no other holds";
  return [h("div", {}, `Rule ${place + 1} of ${rules.length}, for when ${where}`), quiet(readings(deciding, decision))];
}

function working(name, decision) {
  const fallback = decision.definition.fallback[name];
  if (fallback.pid) return pidWorking(name, fallback.pid, decision);
  if (fallback.rules) return ruleWorking(decision.workings.rule[name], fallback.rules, decision);
  if (fallback === "hold") return "It holds the actuator where it is.";
  if ("constant" in Object(fallback)) return "A constant.";
  return decision.workings.fallback[name] == null
    ? "The caller sent no good baseline, so the safe value stands in."
    : "The caller's own controller, sent as the baseline.";
}

/** Where its output was sent, or was the base of a correction. */
export function fallingBack(decision) {
  const { source, reasons, steps, workings, definition, inUnit } = decision;
  const isParked = (name) => reasons.includes("idle") && definition.action[name].idle != null;
  const actions = decision.actions.filter((name) => !isParked(name));
  const matters = source === "fallback" || lackedValue(decision) || (source === "policy" && steps.base);
  if (!workings.fallback || !matters || !actions.length) return null;
  return card(
    "Run the fallback",
    foldedTable(actions, [
      ["Action", (name) => name],
      ["How", (name) => working(name, decision)],
      ["Output", (name) => whole(inUnit(name, workings.fallback[name]))],
    ]),
  );
}

/** Who made a change, when and why. */
const signed = ({ who, why, time: moment }) => [
  `${who} at `,
  time(moment),
  why ? [": “", withNames(why), "”"] : "",
  ".",
];

function choice(decision) {
  const { source, mode, reasons, version, definition, causes } = decision;
  const has = (...codes) => having(reasons, codes).length > 0;
  if (source === "policy") return `Nothing stood in its way, so ${version} acted.`;
  if (mode === "stop") return "The mode was stop, which gives the safe action.";
  if (source === "manual")
    return has("local")
      ? "A person at the panel had the actuator, so the answer followed it."
      : "The mode was manual, which gives the operator's value, or holds an action that has none.";

  const when = definition.active_when;
  const grounds = [
    has("handover", "inherited_handover") && "an alarm had taken the device, until it is both clear and acknowledged",
    has("idle") && `the unit was idle. It runs when ${condition(when)}, and ${readings(Object.keys(when), decision)}`,
    // The service's own faults are logged as the fallback mode, though nobody set it.
    mode === "fallback" && (causes.mode || !has(...SERVICE_FAULTS)) && "the mode was fallback",
    inWords(
      having(reasons, STANDING_ASIDE).filter((each) => each !== "no_history" || reasons.length === 1),
      6,
      decision,
    ),
  ];
  const outcome = lackedValue(decision)
    ? " The fallback or an interlock lacked a value too, so the action is the safe one."
    : "";
  return `The policy stood aside: ${grounds.filter(Boolean).join("; ") || inWords(reasons, 6, decision)}.${outcome}`;
}

function alarmNotice({ name, when, error, for_s, then }, { definition }) {
  const rule = alarmCondition({ when, error }, definition.state);
  const lasting = for_s ? ` for ${duration(for_s)}` : "";
  return notice("bad", h("strong", {}, `Alarm ${name}`), `: raised when ${rule}${lasting}. It ${ALARMS_DO[then]}.`);
}

function backgrounds(decision) {
  const { mode, reasons, causes, cannot_run, version } = decision;
  const scope = causes.mode?.state.device == null ? "The plant" : "This device";
  const test = reasons.includes("excited")
    ? "A test signal was added"
    : "A test was under way, and added no signal here";
  return [
    cannot_run && notice("bad", `${version} could not be run. `, prose(cannot_run), "."),
    causes.mode && notice("warn", `${scope} was set to ${mode} by `, signed(causes.mode)),
    raisedAlarms(decision).map((each) => alarmNotice(each, decision)),
    causes.excitation && notice("info", `${test}. It was started by `, signed(causes.excitation)),
  ];
}

/** A model's numbers are float32, so less than that can tell apart is none. */
function difference(one, other) {
  if (one == null || other == null) return null;
  return Math.fround(one) === Math.fround(other) ? 0 : one - other;
}

/** Why a base is not the output that the step before shows. */
function aboutTheBase({ steps: { base }, workings, definition, actions }) {
  const moved = actions.filter((name) => number(base[name]) !== number(workings.fallback[name]));
  const isBeyond = (name) => base[name] < definition.action[name].min || base[name] > definition.action[name].max;
  const cause = moved.every(isBeyond)
    ? "A base may pass a bound by no more than the largest correction."
    : "The fallback's output includes the correction, so that it could take over without a jump. The base does not.";
  return moved.length > 0 && h("p", { class: "quiet" }, cause);
}

export function choosing(decision) {
  const { proposed, reasons, steps, workings, definition, actions, inUnit } = decision;
  const isCorrecting = steps.base && decision.source === "policy";
  const isExcited = reasons.includes("excited");
  const parked =
    reasons.includes("idle") &&
    decision.source === "fallback" &&
    actions.some((name) => definition.action[name].idle != null);
  const less = (name, one, other) => inUnit(name, difference(one[name], other[name]));
  return card(
    "Choose who acts",
    h("p", {}, h("strong", {}, actor(decision)), " \u2002", choice(decision)),
    backgrounds(decision),
    (proposed || parked || isExcited) &&
      foldedTable(actions, [
        ["Action", (name) => name],
        decision.source === "policy" && ["Last action, as the policy saw it", (name) => inUnit(name, workings.previous[name])],
        isCorrecting && ["Base, from the fallback", (name) => inUnit(name, steps.base[name])],
        proposed && ["The policy proposed", (name) => inUnit(name, proposed[name])],
        isCorrecting && ["Correction", (name) => less(name, workings.unexcited, steps.base)],
        parked && ["Idle value", (name) => inUnit(name, definition.action[name].idle)],
        isExcited && ["Test signal", (name) => less(name, steps.wanted, workings.unexcited)],
        ["Passed to the envelope", (name) => inUnit(name, steps.wanted[name] ?? definition.action[name].safe)],
      ]),
    isCorrecting && aboutTheBase(decision),
  );
}
