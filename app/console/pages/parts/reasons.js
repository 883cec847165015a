// A decision's reasons, `code` or `code:name`, in words.

import { fold, h, quiet } from "./dom.js";
import { NOTHING, source } from "./words.js";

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
  no_policy: (_, { version }) => (version ? `${version} cannot be run` : "no version is assigned"),
  recovering: () => "recovering from a fault",
  mode: (_, { mode }) => (mode ? `the mode is ${mode}` : "a mode is set"),
  idle: () => "the unit is idle",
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
  no_history: () => "the last action is not known",
  not_applied: (name) => (name ? `${name} was not followed` : "the last action was not followed"),
  unlogged: () => "the log's disk is failing",
  unshared: () => "the replicas' shared memory is down",
};

const LEADING = ["alarm", "mode", "local", "idle", "holdout", "no_policy"];
export const BAD_READING = ["missing", "invalid", "out_of_range", "stale", "frozen"];
export const SERVICE_FAULTS = ["unlogged", "unshared"];
export const ENVELOPE = ["rate_limit", "interlock", "bound", "correction_limit"];

const OF_AN_ACTION = { applied: "the position of", baseline: "the caller's own output for" };

/** A name may itself hold colons. `applied.A` and `baseline.A` are about the action A. */
function split(reason) {
  const [, code, part, name = ""] = reason.match(/^([^:]*)(?::(?:(applied|baseline)\.)?(.*))?$/s);
  return { code, name, subject: part ? `${OF_AN_ACTION[part]} ${name}` : name };
}

export const having = (reasons, codes) => reasons.filter((reason) => codes.includes(split(reason).code));
/** Those that these codes name, or that any does. */
export const namesIn = (reasons, codes) =>
  (codes ? having(reasons, codes) : reasons).map((reason) => split(reason).name).filter(Boolean);

/** What took the device from the policy comes first. `about` is the decision, or its device. */
function sentences(reasons, about) {
  const leading = LEADING.flatMap((code) => having(reasons, [code]));
  const said = new Set([...leading, ...reasons]);
  if (said.has("holdout")) said.delete("no_policy");
  return [...said].map((reason) => {
    const { code, subject } = split(reason);
    return SENTENCES[code]?.(subject, about) ?? reason;
  });
}

export function inWords(reasons, most = 3, about = {}) {
  const all = sentences(reasons, about);
  return [...all.slice(0, most), ...(all.length > most ? [`and ${all.length - most} more`] : [])].join("; ");
}

/** As `inWords`, with the rest on request. */
export function why(reasons, most = 3, about = {}) {
  const all = sentences(reasons, about).map((text, place, { length }) => (place + 1 < length ? `${text}; ` : text));
  const shown = all.length > most + 1 ? [all.slice(0, most), fold(all.slice(most))] : all;
  return h("span", { class: "why" }, all.length ? shown : quiet(NOTHING));
}

/** The source, told apart from its usual meaning where the unit is idle or a person is at the panel. */
export function actor({ source: name, reasons }) {
  if (name === "fallback" && reasons.includes("idle")) return source(name, "fallback (idle)");
  return source(name, name === "manual" && reasons.includes("local") ? "manual (at the panel)" : name);
}
