// A decision's reasons, `code` or `code:name`, in words.

import { h, quiet } from "./dom.js";
import { NOTHING } from "./words.js";

const SENTENCES = {
  missing: (name) => `${name} is missing`,
  invalid: (name) => `${name} is not a good reading`,
  out_of_range: (name) => `${name} is out of range`,
  stale: (name) => `${name} is stale`,
  frozen: (name) => `${name} is frozen: sensor or actuator`,
  imputed: (name) => `${name} was filled in`,
  ignored: (name) => `${name} was ignored`,
  anomaly: (name) => (name ? `${name} looks unusual` : "the state looks unusual"),
  no_response: (name) => `${name} does not respond to the action: sensor or actuator`,
  policy_error: () => "the policy failed",
  no_policy: () => "no version is assigned, or it cannot be run",
  recovering: () => "recovering from a fault",
  mode: () => "a mode is set",
  idle: () => "the unit is off",
  local: () => "a person at the panel has the actuator",
  alarm: (name) => `alarm ${name}`,
  handover: () => "handed over until the alarm is clear and acknowledged",
  inherited_handover: () => "handed over by an alarm that this version did not raise",
  baseline_tracks: () => "the caller's controller follows the corrections",
  correction_limit: (name) => `${name} held at its largest correction`,
  excited: () => "a test signal was added",
  max_error: (name) => `${name} is too far from its target for the test signal`,
  holdout: () => "left to the fallback, for the scorecard",
  bound: (name) => `${name} held at its bound`,
  rate_limit: (name) => `${name} rate-limited`,
  interlock: (name) => `interlock ${name}`,
  no_history: () => "no history to go by",
  not_applied: (name) => (name ? `${name} was not followed` : "the last action was not followed"),
  unlogged: () => "the log's disk is failing",
  unshared: () => "the replicas' shared memory is down",
};

export const BAD_READING = ["missing", "invalid", "out_of_range", "stale", "frozen"];
export const SERVICE_FAULTS = ["unlogged", "unshared"];
export const ENVELOPE = ["rate_limit", "interlock", "bound", "correction_limit"];

/** A name may itself hold colons. */
function split(reason) {
  const [code, ...name] = reason.split(":");
  return { code, name: name.join(":") };
}

export const having = (reasons, codes) => reasons.filter((reason) => codes.includes(split(reason).code));
export const namesIn = (reasons, codes) =>
  having(reasons, codes)
    .map((reason) => split(reason).name)
    .filter(Boolean);

export function sentence(reason) {
  const { code, name } = split(reason);
  return SENTENCES[code]?.(name) ?? reason;
}

export function inWords(reasons, most = 3) {
  const rest = reasons.length > most ? [`and ${reasons.length - most} more`] : [];
  return [...reasons.slice(0, most).map(sentence), ...rest].join("; ");
}

export const why = (reasons, most) => h("span", { class: "why" }, inWords(reasons, most) || quiet(NOTHING));
