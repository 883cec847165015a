// A plant's alarms, and acknowledging them.

import { plantPath, send } from "./api.js";
import { askFirst, reasonField } from "./dialog.js";
import { atRight, badge, button, card, fill, h, link, notice, quiet, row, short, stack, table, whole } from "./dom.js";
import { feed } from "./live.js";
import { mayOperate } from "./session.js";
import { onView, setView, view } from "./view.js";
import { NOTHING, ago, alarmCondition, amount, counted, number } from "./words.js";

const MOST_LISTED = 100;
const THEN = { notify: "notify", fallback: "hand over to the fallback", safe: "go to the safe action" };
const STATES = { active: "active", unacknowledged: "unacknowledged", holding: "handed over" };
const ENDING = "A handover ends once its alarm is both clear and acknowledged.";

const alarmsPath = (plant) => `${plantPath(plant)}/alarms`;
const total = (counts, state) => counts.reduce((sum, each) => sum + each[state], 0);

/** Under a device's name, they say that they are not about it alone. */
export function alarmNotices({ plant, alarm_counts }, device) {
  const filter = (alarm, alarms, ...text) => link("plant", { plant, alarm, alarms }, text);
  return alarm_counts
    .filter((each) => each.active || each.unacknowledged)
    .map(({ name, active, unacknowledged, holding }) =>
      notice(
        unacknowledged ? "bad" : "warn",
        [filter(name, null, "Alarm ", h("bdi", {}, name)), device ? ", in the whole plant: " : ": "],
        [filter(name, "active", `${number(active)} active`), ", "],
        filter(name, "unacknowledged", `${number(unacknowledged)} unacknowledged`),
        holding > 0 && [", ", filter(name, "holding", `${counted(holding, "device")} handed over`)],
        ".",
      ),
    );
}

function acknowledge(title, effect, path, body, report) {
  askFirst({
    title,
    body: [h("p", {}, effect), reasonField()],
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
  const release = alarm.active ? ENDING : "It is clear, so this device will return to its usual control.";
  const effect = alarm.holding ? release : "This records that you have seen it. Control does not change.";
  return button("Acknowledge", () => acknowledge(title, effect, `${alarmsPath(plant)}/${alarm.id}`, {}, report));
}

/** The newest alarm that the reader saw goes along, so that none is acknowledged unseen. */
function acknowledgeAll(plant, { counts, latest }, name) {
  const [waiting, holding] = [total(counts, "unacknowledged"), total(counts, "holding")];
  const effect = holding ? `${number(holding)} have handed their device over. ${ENDING}` : "Control does not change.";
  const report = (reply) => `${counted(reply.acknowledged, "alarm")} acknowledged.`;
  const title = `Acknowledge ${number(waiting)} alarms?`;
  const ask = () => acknowledge(title, effect, alarmsPath(plant), { up_to: latest, name }, report);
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

/** The address's `alarm` names one, and `alarms` a state, or `history`. A plant whose file has none shows nothing. */
export function followAlarms(parent, status, device) {
  const { plant } = status.data;
  const [head, list] = [row(), stack()];
  const box = parent.appendChild(card(head, list));
  const chosen = (view) => ({ name: view.get("alarm"), state: view.get("alarms") });
  const hasRules = () => status.data.alarm_counts.length > 0;

  function showHead() {
    const [{ name, state }, found] = [chosen(view()), alarms.data];
    const isHistory = state === "history";
    const filter = [name, STATES[state]].filter(Boolean).join(", ");
    const none = isHistory ? "There has been none." : filter ? "None matches." : "None is active or unacknowledged.";
    box.hidden = !hasRules();
    fill(
      head,
      h("h2", {}, "Alarms"),
      filter !== "" && badge(filter, "info"),
      found && quiet({ 0: none, [MOST_LISTED]: `The first ${MOST_LISTED}` }[found.alarms.length]),
      atRight(
        found && !device && !["active", "holding"].includes(state) && acknowledgeAll(plant, found, name),
        (name || state) && button("Current alarms", () => setView({ alarm: null, alarms: null })),
        !isHistory && button("History", () => setView({ alarms: "history" })),
      ),
    );
  }

  const alarms = feed(list, {
    about: (view) => [hasRules(), chosen(view)],
    load(view, get) {
      const { name, state } = chosen(view);
      const which = state === "history" ? { history: true } : { state };
      return hasRules() ? get(alarmsPath(plant), { limit: MOST_LISTED, device, name, ...which }) : null;
    },
    show(found) {
      showHead();
      fill(list, found?.alarms.length > 0 && short(alarmTable(plant, found.alarms)));
    },
    failure: "The alarms cannot be read.",
  });
  onView(showHead);
  showHead();
}

export function alarmRules({ alarms, state }) {
  return table(alarms, [
    ["Alarm", (each) => each.name],
    ["When", (each) => alarmCondition(each, state)],
    ["For", (each) => amount(each.for_s, "s")],
    ["Then", (each) => THEN[each.then]],
  ]);
}
