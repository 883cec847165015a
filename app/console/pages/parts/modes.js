// Stopping a plant or a device, and its other modes.

import { plantPath, send } from "./api.js";
import { askFirst, reasonField } from "./dialog.js";
import { button, field, fill, h, link, notice, quiet, select, stack } from "./dom.js";
import { mayOperate } from "./session.js";
import { ago, counted, number, range, values } from "./words.js";

// From the least to the most restrictive.
const MODES = {
  auto: "the policy acts, where it may",
  fallback: "the policy stands aside",
  manual: "your own values, inside the limits",
  stop: "the safe action, at once",
};
const rank = (mode) => Object.keys(MODES).indexOf(mode);

/** The plant or, where one is named, a device of it: its own mode, and the revision that a change of that names. */
function target(status, device) {
  const { revision, set_by: setBy } = device ? status.device_mode : status.plant_mode;
  const { mode = "auto", action } = setBy?.state ?? {};
  return {
    status,
    device,
    name: device ?? status.plant,
    what: device ? "device" : "plant",
    revision,
    setBy,
    mode,
    action,
  };
}

const origin = ({ who, time, why }) => [
  "Set by ",
  h("bdi", {}, who),
  ", ",
  ago(time),
  why && [": ", h("bdi", {}, why)],
  ".",
];

/** The Stop button never gives its place to another, and never leaves: the page may be out of date. */
export function modeButtons(status, device) {
  const own = target(status, device);
  return (
    mayOperate && [
      button(`Set ${own.what} mode`, () => chooseMode(own)),
      button(`Stop ${own.what}`, () => askFor(own, "stop", "Stop"), "danger"),
    ]
  );
}

export function modeNotice(status, device, { withButton = true } = {}) {
  const own = target(status, device);
  const text = {
    stop: `is stopped: ${device ? "it" : "every device"} gets the safe action.`,
    fallback: "is in fallback mode: no policy acts.",
    manual: ["is in manual mode: ", own.action ? values(own.action, 8) : "each action is held where it is."],
  }[own.mode];
  const resume = withButton && mayOperate && button(`Resume ${own.what}`, () => askFor(own, "auto", "Resume"));
  const said = text && h("span", {}, `This ${own.what} `, text, " ", origin(own.setBy));
  return text && h("div", { class: `notice with-button ${own.mode === "stop" ? "bad" : "warn"}` }, said, resume);
}

/** For a device that the service has not heard from, whose name may be mistyped. `status` is of a search for it. */
export function strangerNotice({ plant, devices }, device) {
  if (devices.some((each) => each.device === device)) return null;
  const alike = devices.map((each) => [" ", link("device", { plant, device: each.device }, each.device)]);
  return notice(
    "warn",
    "No device named ",
    h("code", {}, device),
    " has called.",
    alike.length > 0 && [" These have:", alike],
  );
}

/** Who gets the mode, and who keeps a stricter one. */
function reach({ status, device }, mode) {
  if (device)
    return rank(status.mode) > rank(mode)
      ? [null, `The plant's ${status.mode} mode outranks this, for as long as it lasts.`]
      : ["This device"];
  const { known, silent } = status.device_counts;
  const strangers = new Set(status.never_called);
  const kept = Object.entries(status.device_modes).filter(
    ([name, own]) => rank(own) > rank(mode) && !strangers.has(name),
  );
  return [
    `${counted(known - kept.length, "device")}, and any that is new,`,
    kept.length > 0 && `Left as they are, with a stricter mode of their own: ${number(kept.length)}. `,
    silent > 0 && `Silent, and so not told until they call again: ${number(silent)}.`,
  ];
}

function effect(own, mode) {
  const { status, device, setBy } = own;
  const safe = Object.fromEntries(Object.entries(status.definition.action).map(([name, each]) => [name, each.safe]));
  const [who, ...exceptions] = reach(own, mode);
  const does = {
    auto: `will return to ${status.rollout.live ? "the policy" : "the fallback, or a candidate"}, within the rate limit.`,
    fallback: "will follow the fallback, within the rate limit.",
    manual: "will move to these values, within the rate limit. One left empty is held where it is.",
    stop: ["will get the safe action at the next decision, with no rate limit, until someone resumes: ", values(safe)],
  }[mode];
  return [
    device && strangerNotice(status, device),
    own.mode === "stop" && mode !== "stop" && notice("warn", h("strong", {}, "This lifts a stop. "), origin(setBy)),
    who && h("div", {}, who, " ", does),
    h("p", {}, exceptions.some(Boolean) && quiet(exceptions)),
  ];
}

function changeMode({ status, device, name, revision }, dialog, setting) {
  const seen = { revision, plant_hash: status.plant_hash };
  askFirst({
    ...dialog,
    body: [dialog.body, reasonField()],
    change: (form) =>
      send("PUT", `${plantPath(status.plant)}/mode`, {
        ...setting(form),
        ...seen,
        device,
        reason: form.reason || null,
      }),
    report: ({ mode, in_force }) =>
      `The mode of ${name} is now ${mode}${mode === in_force ? "" : `, but the plant's ${in_force} mode outranks it`}.`,
  });
}

function askFor(own, mode, verb) {
  const dialog = { title: `${verb} ${own.name}?`, body: effect(own, mode), verb, isDangerous: mode === "stop" };
  changeMode(own, dialog, () => ({ mode }));
}

function chooseMode(own) {
  const inputs = Object.entries(own.status.definition.action).map(([name, action]) => {
    const { min, max } = action;
    const value = own.action?.[name];
    const input = h("input", { type: "number", step: "any", min, max, value, placeholder: "held where it is" });
    return { name, input, label: `${name}, ${range(action)}` };
  });
  const manual = h(
    "fieldset",
    { class: "fields" },
    inputs.map((each) => field(each.label, each.input)),
  );
  const options = Object.entries(MODES).map(([mode, text]) => [mode, `${mode}: ${text}`]);
  const [picker, said] = [select(options, own.mode, { name: "mode", onchange: showWhatApplies }), stack()];
  const typed = () => inputs.filter(({ input }) => input.value).map(({ name, input }) => [name, input.valueAsNumber]);

  function showWhatApplies() {
    manual.hidden = manual.disabled = picker.value !== "manual"; // so that a value out of range holds up no stop
    fill(said, effect(own, picker.value));
  }

  showWhatApplies();
  const dialog = {
    title: `Set the mode of ${own.name}`,
    body: [field("Mode", picker), manual, said],
    verb: "Set mode",
  };
  changeMode(own, dialog, ({ mode }) => ({ mode, action: mode === "manual" ? Object.fromEntries(typed()) : null }));
}
