// Stopping a plant or a device, and its other modes.

import { plantPath, send } from "./api.js";
import { mayOperate } from "./session.js";
import { askFirst, reasonField } from "./dialog.js";
import { button, field, h, select } from "./dom.js";
import { range } from "./words.js";

const MODES = [
  ["auto", "auto: the policy acts, where it may"],
  ["fallback", "fallback: the policy stands aside"],
  ["manual", "manual: your own values, inside the limits"],
  ["stop", "stop: the safe action, at once"],
];

/** For the whole plant, unless a device is named. */
export function modeButtons(status, device) {
  const own = device ? (new Map(Object.entries(status.device_modes)).get(device) ?? "auto") : status.mode;
  const what = device ? "device" : "plant";
  return (
    mayOperate && [
      button(`Set ${what} mode`, () => chooseMode(status, device, own)),
      own === "stop"
        ? button(`Resume ${what}`, () => resume(status, device), "primary")
        : button(`Stop ${what}`, () => stop(status, device), "danger"),
    ]
  );
}

function changeMode(status, device, dialog, setting) {
  askFirst({
    ...dialog,
    body: [dialog.body, reasonField()],
    change: (form) =>
      send("PUT", `${plantPath(status.plant)}/mode`, { ...setting(form), device, reason: form.reason || null }),
    report: ({ mode, in_force }) =>
      mode === in_force ? `The mode is now ${mode}.` : `The mode is set, but the plant's ${in_force} mode outranks it.`,
  });
}

function stop(status, device) {
  const who = device ? "It gets" : "Every device gets";
  const body = h(
    "p",
    {},
    `${who} the safe action from the next decision on, with no rate limit, until someone resumes it.`,
  );
  const dialog = { title: `Stop ${device ?? status.plant}?`, body, verb: "Stop", isDangerous: true };
  changeMode(status, device, dialog, () => ({ mode: "stop" }));
}

function resume(status, device) {
  const body = h("p", {}, "The mode returns to auto. Actions move away from the safe value within the rate limit.");
  changeMode(status, device, { title: `Resume ${device ?? status.plant}?`, body, verb: "Resume" }, () => ({
    mode: "auto",
  }));
}

function chooseMode(status, device, present) {
  const inputs = Object.entries(status.definition.action).map(([name, action]) => {
    const value = device ? null : status.manual?.[name];
    const input = h("input", {
      type: "number",
      step: "any",
      min: action.min,
      max: action.max,
      value,
      placeholder: "held where it is",
    });
    return { name, input, label: `${name}, ${range(action)}` };
  });
  const manual = h(
    "div",
    { class: "stack short", hidden: present !== "manual" },
    inputs.map((each) => field(each.label, each.input)),
  );
  const picker = select(MODES, present, { name: "mode", onchange: () => (manual.hidden = picker.value !== "manual") });
  const typed = () => inputs.filter(({ input }) => input.value).map(({ name, input }) => [name, input.valueAsNumber]);

  const dialog = {
    title: `Set the mode of ${device ?? status.plant}`,
    body: [field("Mode", picker), manual],
    verb: "Set mode",
  };
  changeMode(status, device, dialog, ({ mode }) => ({
    mode,
    action: mode === "manual" ? Object.fromEntries(typed()) : null,
  }));
}
