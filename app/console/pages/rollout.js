// A plant's rollout: where it stands, the evidence, the versions and the history.

import {
  atRight,
  badge,
  card,
  empty,
  facts,
  fill,
  fold,
  h,
  link,
  quiet,
  row,
  short,
  stack,
  table,
  whole,
} from "./parts/dom.js";
import { followPlant } from "./parts/heading.js";
import { historyTable } from "./parts/history.js";
import { feed } from "./parts/live.js";
import { viewLink } from "./parts/view.js";
import { NOTHING, ago, counted, stage, time, withNames } from "./parts/words.js";
import { STAGES, autoButton, promoteButton, rollBackButton, signOffButton } from "./rollout/changes.js";
import { evidenceCard } from "./rollout/evidence.js";

const MOST_NAMED = 5;
const FIRST_CHANGES = 15;

function ladder({ percent, stage: present, devices }) {
  const label = (step) => (step ? `${step}%` : devices.length ? "named devices" : "shadow");
  const steps = [...new Set([0, ...STAGES, percent])].sort((a, b) => a - b);
  const item = (step) =>
    h("li", { class: step < percent && "passed", "aria-current": step === percent && "step" }, label(step));
  return h("ol", { class: "stages", "aria-label": `Stage: ${present}` }, steps.map(item));
}

function standing(status, versions) {
  const { plant, rollout } = status;
  const candidate = rollout.candidate && {
    version: rollout.candidate,
    ...versions.find((each) => each.version === rollout.candidate),
  };
  const live = ["Live version", rollout.live ?? "none: the fallback acts"];
  if (!candidate) {
    return card(
      row(
        h("h2", {}, "No rollout is under way"),
        atRight(rollout.live && rollBackButton(status, { version: rollout.live })),
      ),
      facts(
        live,
        rollout.live && ["A rollback returns to", rollout.previous ?? "the fallback"],
        rollout.since && ["Since", time(rollout.since)],
      ),
    );
  }
  const names = rollout.devices.map((name, index) => [index > 0 && ", ", h("bdi", {}, name)]);
  const assigned = new Map(Object.entries(status.device_counts.by_version)).get(candidate.version) ?? 0;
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
      ["Last assigned to", link("plant", { plant, assigned: candidate.version }, counted(assigned, "device"))],
      names.length > 0 && [
        "Named devices",
        [names.slice(0, MOST_NAMED), names.length > MOST_NAMED && fold(names.slice(MOST_NAMED))],
      ],
      ["Stage began", ago(rollout.since)],
    ),
  );
}

/** The present stage's, else that which ended the last rollout. */
function evidence({ rollout, history, definition }) {
  if (rollout.evidence) return evidenceCard("Evidence at this stage", rollout.evidence, definition);
  if (rollout.candidate)
    return card("Evidence at this stage", empty("There is none yet. It gathers as devices report rewards."));
  const last = history.find((event) => event.kind === "rollout");
  const title = last && `The evidence that ended the rollout of ${last.subject}`;
  return last?.state.evidence && evidenceCard(title, last.state.evidence, definition);
}

function rules({ violates, unfit }) {
  if (unfit) return [badge("cannot be run", "bad"), " ", quiet(withNames(unfit))];
  if (!violates) return quiet("being checked…");
  return violates.length ? [badge("violates", "bad"), " ", violates.join(", ")] : quiet("none violated");
}

function signOffs({ signed_off, sign_offs }, isRequired) {
  if (signed_off) return whole(badge("signed off", "good"), " ", sign_offs.find((each) => each.current).who);
  if (sign_offs.length) return [badge("lapsed", "warn"), " the plant file has changed"];
  return isRequired ? badge("needed", "warn") : quiet(NOTHING);
}

function versionTable(status, versions) {
  if (!versions.length) return empty("There is no version yet. Upload one with ", h("code", {}, "bumpless push"), ".");
  const buttons = (each) => [signOffButton(status, each), promoteButton(status, each), rollBackButton(status, each)];
  return table(versions.map((each) => ({ ...each, id: each.version })).reverse(), [
    ["Version", (each) => whole(each.version)],
    ["Stage", (each) => stage(each.stage)],
    ["Rules", rules],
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

export default async function showRollout(main) {
  const [top, list, history] = [stack(), stack(), stack()];
  let versions;

  /** A version's stage is taken from the status, so that a button goes with the revision that it names. */
  function show(status, view) {
    const { live, candidate, stage: reached } = status.rollout;
    const stageOf = (each) => (each.version === live ? "live" : each.version === candidate ? reached : each.stage);
    const policies = (versions?.data?.policies ?? []).map((each) => ({ ...each, stage: stageOf(each) }));
    const shown = view.has("history") ? Infinity : FIRST_CHANGES;
    const more = status.history.length > shown && row(viewLink({ history: "all" }, {}, "Show earlier changes"));
    fill(top, standing(status, policies), evidence(status));
    fill(list, short(versionTable(status, policies)));
    fill(history, card("History", historyTable(status.history.slice(0, shown)), more));
  }

  const status = await followPlant(main, "rollout", { show, below: top });
  const { plant } = status.data;
  main.append(card("Versions", list), history);
  versions = feed(list, {
    about: () => plant,
    load: (_, get) => get("/policies", { plant, judge: true }),
    show: () => status.redraw(),
  });
}
