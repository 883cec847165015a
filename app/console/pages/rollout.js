// A plant's rollout: where it stands, the evidence, the versions and the history.

import { get, plantNamedIn, plantPath } from "./parts/api.js";
import {
  atRight,
  badge,
  button,
  card,
  empty,
  facts,
  fill,
  h,
  link,
  quiet,
  row,
  short,
  stack,
  table,
  whole,
} from "./parts/dom.js";
import { plantHeading } from "./parts/heading.js";
import { historyTable } from "./parts/history.js";
import { keepFresh } from "./parts/live.js";
import { NOTHING, ago, stage, time } from "./parts/words.js";
import { autoButton, promoteButton, rollBackButton, signOffButton } from "./rollout/changes.js";
import { evidenceCard } from "./rollout/evidence.js";

const STAGES = [0, 5, 25, 50, 100];
const FIRST_CHANGES = 15;

function ladder({ percent, stage: present, devices }) {
  const label = (step) => (step ? `${step}%` : devices.length ? "named devices" : "shadow");
  const steps = [...new Set([...STAGES, percent])].sort((a, b) => a - b);
  const item = (step) =>
    h("li", { class: step < percent && "passed", "aria-current": step === percent && "step" }, label(step));
  return h("ol", { class: "stages", "aria-label": `Stage: ${present}` }, steps.map(item));
}

function standing(status, versions) {
  const { rollout } = status;
  const named = (name) => versions.find((each) => each.version === name);
  const candidate = named(rollout.candidate);
  const live = ["Live version", rollout.live ?? "none: the fallback acts"];
  if (!candidate) {
    return card(
      row(h("h2", {}, "No rollout is under way"), atRight(rollout.live && rollBackButton(status, named(rollout.live)))),
      facts(
        live,
        rollout.live && ["A rollback returns to", rollout.previous ?? "the fallback"],
        rollout.since && ["Since", time(rollout.since)],
      ),
    );
  }
  const controls = atRight(
    autoButton(status, candidate),
    promoteButton(status, candidate),
    rollBackButton(status, candidate),
  );
  return card(
    row(
      h("h2", {}, `Rolling out ${candidate.version}`),
      rollout.auto ? badge("automatic", "info") : badge("by hand"),
      controls,
    ),
    ladder(rollout),
    facts(
      live,
      ["Shares are of", rollout.by === "time" ? "the time" : "the devices"],
      rollout.devices.length > 0 && [
        "Named devices",
        rollout.devices.slice(0, 5).join(", ") + (rollout.devices.length > 5 ? "…" : ""),
      ],
      ["Stage began", ago(rollout.since)],
    ),
  );
}

/** The present stage's, else that which ended the last rollout. */
function evidence({ rollout, history }) {
  if (rollout.evidence) return evidenceCard("Evidence at this stage", rollout.evidence);
  if (rollout.candidate)
    return card("Evidence at this stage", empty("There is none yet. It gathers as devices report rewards."));
  const last = history.find((event) => event.kind === "rollout");
  return (
    last?.state.evidence && evidenceCard(`The evidence that ended the rollout of ${last.subject}`, last.state.evidence)
  );
}

function signOffs({ signed_off, sign_offs }, isRequired) {
  if (signed_off) return whole(badge("signed off", "good"), " ", sign_offs.find((each) => each.current).who);
  if (sign_offs.length) return [badge("lapsed", "warn"), " the plant file has changed"];
  return isRequired ? badge("needed", "warn") : quiet(NOTHING);
}

function versionTable(status, versions) {
  if (!versions.length) return empty("There is no version yet. Upload one with ", h("code", {}, "bumpless push"), ".");
  const buttons = (each) => [signOffButton(status, each), promoteButton(status, each), rollBackButton(status, each)];
  return table(versions.toReversed(), [
    ["Version", (each) => whole(each.version)],
    ["Stage", (each) => stage(each.stage)],
    ["Registered", (each) => [time(each.registered), " ", whole(quiet(`by ${each.registered_by}`))]],
    ["Sign-off", (each) => signOffs(each, status.definition.rollout.require_sign_off)],
    [
      "",
      ({ version }) =>
        link("audit", { version, against: version === status.rollout.live ? null : status.rollout.live }, "Audit"),
    ],
    ["", (each) => row(buttons(each))],
  ]);
}

export default async function showRollout(main, query) {
  const plant = await plantNamedIn(query);
  let mostChanges = FIRST_CHANGES;

  function showAll() {
    mostChanges = Infinity;
    refresh();
  }

  function show([status, { policies }]) {
    const more = status.history.length > mostChanges && row(button("Show earlier changes", showAll));

    fill(main, [
      stack(plantHeading(status, "rollout")),
      standing(status, policies),
      stack(evidence(status)),
      card("Versions", short(versionTable(status, policies))),
      card("History", historyTable(status.history.slice(0, mostChanges)), more),
    ]);
  }

  const refresh = await keepFresh(
    () => Promise.all([get(plantPath(plant), { limit: 0 }), get("/policies", { plant })]),
    show,
  );
}
