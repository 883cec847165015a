// A plant's alarms, and acknowledging them.

import { get, plantPath, send } from "./api.js";
import { mayOperate } from "./session.js";
import { askFirst, reasonField } from "./dialog.js";
import { atRight, badge, button, card, empty, h, link, notice, quiet, row, short, table, whole } from "./dom.js";
import { NOTHING, ago, amount, condition, counted, number } from "./words.js";

const MOST_LISTED = 100;
const THEN = { notify: "notify", fallback: "hand over to the fallback", safe: "go to the safe action" };
const ENDING = "A handover ends once its alarm is both clear and acknowledged.";

const alarmsPath = (plant) => `${plantPath(plant)}/alarms`;
const total = (counts, state) => counts.reduce((sum, each) => sum + each[state], 0);

/** Null for a plant whose file has no alarms. */
export const loadAlarms = (status, query) =>
  status.alarm_counts.length ? get(alarmsPath(status.plant), { limit: MOST_LISTED, ...query }) : null;

export function alarmNotices({ plant, alarm_counts }) {
  return alarm_counts
    .filter((each) => each.active || each.unacknowledged)
    .map(({ name, active, unacknowledged, holding }) =>
      notice(
        unacknowledged ? "bad" : "warn",
        link("plant", { plant }, "Alarm ", h("bdi", {}, name)),
        `: ${number(active)} active, ${number(unacknowledged)} unacknowledged`,
        holding > 0 && `, ${counted(holding, "device")} handed over`,
        ".",
      ),
    );
}

function acknowledge(title, path, body, report) {
  askFirst({
    title,
    body: [h("p", {}, ENDING), reasonField()],
    verb: "Acknowledge",
    change: (form) => send("POST", `${path}/acknowledge`, { ...body, reason: form.reason || null }),
    report,
  });
}

function acknowledgement(plant, alarm) {
  if (alarm.acknowledged)
    return [whole(alarm.acknowledged_by, ", ", ago(alarm.acknowledged)), " ", alarm.reason && quiet(alarm.reason)];
  if (!mayOperate) return badge("not yet", "warn");
  const report = ({ holding }) => `Acknowledged.${holding ? " The handover lasts until the alarm is clear." : ""}`;
  const title = `Acknowledge ${alarm.name} on ${alarm.device}?`;
  return button("Acknowledge", () => acknowledge(title, `${alarmsPath(plant)}/${alarm.id}`, {}, report));
}

/** The newest alarm that the reader saw goes along, so that none is acknowledged unseen. */
function acknowledgeAll(plant, { counts, latest }) {
  const waiting = total(counts, "unacknowledged");
  const report = (reply) => `${counted(reply.acknowledged, "alarm")} acknowledged.`;
  const ask = () => acknowledge(`Acknowledge ${number(waiting)} alarms?`, alarmsPath(plant), { up_to: latest }, report);
  return mayOperate && waiting > 1 && button("Acknowledge all", ask);
}

function alarmTable(plant, alarms) {
  const state = ({ active, holding, then }) => [
    badge(active ? "active" : "clear", active ? "bad" : "good"),
    " ",
    holding && badge(then === "safe" ? "safe action" : "fallback acts", "warn"),
  ];
  return table(alarms, [
    ["Alarm", (each) => whole(each.name)],
    ["Device", ({ device }) => link("device", { plant, device }, device)],
    ["State", state],
    ["Raised", (each) => link("decision", { id: each.decision }, ago(each.raised))],
    ["Under", (each) => whole(each.version ?? NOTHING)],
    ["Acknowledged", (each) => acknowledgement(plant, each)],
  ]);
}

export function plantAlarms(plant, list, isHistory, toggle) {
  if (!list) return null;
  const buttons = [acknowledgeAll(plant, list), button(isHistory ? "Only those that stand" : "History", toggle)];
  return card(
    row(h("h2", {}, "Alarms"), list.alarms.length === MOST_LISTED && quiet(`The first ${MOST_LISTED}`), atRight(buttons)),
    list.alarms.length ? short(alarmTable(plant, list.alarms)) : empty(`There ${isHistory ? "has been" : "is"} none.`),
  );
}

export const deviceAlarms = (plant, list) => list?.alarms.length > 0 && card("Alarms", alarmTable(plant, list.alarms));

export function alarmRules({ alarms, state }) {
  const off = ([name, allowed]) => `${name} over ${amount(allowed, state[name].unit)} from its target`;
  const when = (each) =>
    [Object.entries(each.error).map(off).join(" or "), Object.keys(each.when).length > 0 && condition(each.when)]
      .filter(Boolean)
      .join(", ");
  return table(alarms, [
    ["Alarm", (each) => each.name],
    ["When", when],
    ["For", (each) => amount(each.for_s, "s")],
    ["Then", (each) => THEN[each.then]],
  ]);
}
