// A plant's changes: who, when and why.

import { badge, empty, h, quiet, table } from "./dom.js";
import { NOTHING, counted, time, values, withNames } from "./words.js";

const EXCITATION = { start: " started: ", enough: " has shown enough", end: " ended" };

function reach({ percent, devices }) {
  const parts = [percent > 0 && `${percent}%`, devices.length > 0 && counted(devices.length, "named device")];
  return parts.some(Boolean) ? `to ${parts.filter(Boolean).join(" and ")}` : "in shadow";
}

function describe({ kind, action, subject, state }) {
  const name = h("bdi", {}, subject);
  if (kind === "plant") return "Plant file loaded";
  if (kind === "version") return [name, " registered"];
  if (kind === "alarm") return [name, " acknowledged"];
  if (kind === "mode")
    return [state.device ? name : "The plant", ` set to ${action} `, state.action && values(state.action)];
  if (kind === "excitation") return ["Test signal on ", name, EXCITATION[action], state.size && values(state.size)];
  if (action === "rollback") return [name, " ", badge("rolled back", "bad")];
  if (kind === "scales") return [name, " accepted under the new units or ranges"];
  if (action === "hold") return [name, " held at its stage"];
  if (action === "auto") return [name, " set to go on by evidence"];
  if (action === "restart") return [name, "'s evidence started afresh"];
  if (kind === "rollout") {
    const marks = [action === "force" && badge("forced", "warn"), " ", state.auto && badge("automatic", "info")];
    return [name, " ", state.live === subject ? badge("live", "good") : reach(state), " ", marks];
  }
  return [name, kind === "sign_off" ? " signed off" : ` ${action}`];
}

export function historyTable(events) {
  if (!events.length) return empty("Nothing has changed yet.");
  return table(events, [
    ["When", (event) => time(event.time)],
    ["What", describe],
    ["Who", (event) => event.who],
    ["Why", (event) => (event.why ? withNames(event.why) : quiet(NOTHING))],
  ]);
}
