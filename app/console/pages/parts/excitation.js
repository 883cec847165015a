// Test signals: where one runs, what it has shown, and ending it.

import { plantPath, send } from "./api.js";
import { askFirst, reasonField } from "./dialog.js";
import { badge, button, card, fill, h, link, quiet, short, table } from "./dom.js";
import { feed } from "./live.js";
import { mayOperate } from "./session.js";
import { counted, prose, time, values, withNames } from "./words.js";

function endButton(plant, devices, text, device) {
  const ask = () =>
    askFirst({
      title: `End the test signal${device ? ` on ${device}` : "s"}?`,
      body: [
        h("p", {}, `${counted(devices.length, "device")} will go on under ordinary control. What was logged is kept.`),
        reasonField(),
      ],
      verb: "End",
      change: (form) => send("POST", `${plantPath(plant)}/excitations/stop`, { device, reason: form.reason || null }),
      report: (reply) => `The test signal has ended on ${counted(reply.devices.length, "device")}.`,
    });
  return mayOperate && button(text, ask);
}

export function excitationNotice({ plant, excited }, { withButton }) {
  const [device] = excited;
  const where =
    excited.length > 1
      ? link("plant", { plant, state: "excited" }, counted(excited.length, "device"))
      : link("device", { plant, device }, device);
  const said = h("span", {}, "A test signal is being added to the action of ", where, ".");
  return (
    excited.length > 0 &&
    h("div", { class: "notice with-button info" }, said, withButton && endButton(plant, excited, "End the test"))
  );
}

function excitationTable(runs) {
  const state = ({ ended, until }) =>
    ended ? [badge("ended"), " ", withNames(ended)] : [badge("running", "info"), " ", quiet("until ", time(until))];
  return table(
    runs.map((run) => ({ ...run, id: run.device })),
    [
      ["Device", ({ plant, device }) => link("device", { plant, device }, device)],
      ["Size, up or down", (run) => values(run.size)],
      ["Started", (run) => [time(run.since), " ", quiet(`by ${run.who}`)]],
      ["State", state],
      ["What it has shown", (run) => prose(run.progress.summary)],
      ["", (run) => !run.ended && endButton(run.plant, [run.device], "End", run.device)],
    ],
  );
}

/** Each device's latest test, or one device's. Nothing is asked for a plant that has had none lately. */
export function followExcitations(place, status, device) {
  const hasAny = () => status.data.excited.length > 0 || status.data.history.some(({ kind }) => kind === "excitation");
  feed(place, {
    about: hasAny,
    load: async (_, get) =>
      hasAny() ? (await get(`${plantPath(status.data.plant)}/excitations`, { device })).excitations : [],
    show: (runs) => fill(place, runs.length > 0 && card("Test signals", short(excitationTable(runs)))),
    waiting: "",
    failure: "The test signals cannot be shown.",
  });
}
