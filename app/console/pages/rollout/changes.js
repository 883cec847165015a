// The buttons that change a rollout. Each is null where the key, or the version's stage, does not allow it.

import { send, versionPath } from "../parts/api.js";
import { mayOperate, mayPromote } from "../parts/session.js";
import { askFirst, reasonField } from "../parts/dialog.js";
import { button, field, h, select } from "../parts/dom.js";
import { counted, number } from "../parts/words.js";

const STAGES = [5, 25, 50, 100];

const checkbox = (name, text, checked) => h("label", {}, h("input", { type: "checkbox", name, checked }), text);
const withNotes = (text, { notes }) => [text, ...notes].join("; ") + ".";

function promoted(step) {
  const reach = `${number(step.devices_reached)} of ${counted(step.devices_known, "known device")}`;
  const where = { shadow: "is in shadow", live: "is live" }[step.stage] ?? `reaches ${reach}`;
  return withNotes(`\`${step.version}\` ${where}`, step);
}

/** The stage that the reader saw goes along, so that a rollout which has moved meanwhile is left alone. */
const promote = ({ version, stage }, wanted) =>
  send("POST", `${versionPath(version)}/promote`, { ...wanted, from: stage });

function askToPromote({ rollout }, chosen) {
  const isCandidate = chosen.version === rollout.candidate;
  const next = isCandidate ? STAGES.find((stage) => stage > rollout.percent) : "shadow";
  const whole = rollout.by === "time" ? "the time" : "the devices";
  const targets = [
    ["shadow", "Shadow: it decides, and nothing is sent"],
    ...STAGES.map((stage) => [stage, stage < 100 ? `${stage}% of ${whole}` : "Live on every device"]),
    ["devices", "Named devices"],
  ];
  const target = select(targets, next, { name: "target", onchange: showWhatApplies });
  const names = field("Devices or groups, one on each line", h("textarea", { name: "devices", rows: 3 }));
  const auto = checkbox("auto", "Go on by evidence from there", isCandidate && rollout.auto);
  const replaces =
    rollout.candidate &&
    !isCandidate &&
    h("p", { class: "notice warn" }, `This ends the rollout of ${rollout.candidate}.`);

  function showWhatApplies() {
    names.hidden = names.control.disabled = target.value !== "devices";
    names.control.required = true;
    auto.hidden = auto.control.disabled = target.value === "100";
  }

  function change(form) {
    const devices = form.devices
      ?.split("\n")
      .map((name) => name.trim())
      .filter(Boolean);
    const reach = { shadow: { shadow: true }, devices: { devices } }[form.target] ?? { percent: +form.target };
    return promote(chosen, { ...reach, auto: "auto" in form, force: "force" in form, reason: form.reason || null });
  }

  showWhatApplies();
  const force = checkbox("force", "Overrule a failed expectation (needs a reason)");
  const body = [replaces, field("To", target), names, auto, force, reasonField()];
  askFirst({ title: `Promote ${chosen.version}`, body, verb: "Promote", change, report: promoted });
}

export const promoteButton = (status, chosen) =>
  mayPromote && chosen.stage !== "live" && button("Promote", () => askToPromote(status, chosen));

export function autoButton({ rollout }, chosen) {
  const [verb, text] = rollout.auto
    ? ["Hold at this stage", "The evidence is still shown, but nothing advances or rolls back by itself."]
    : ["Go on by evidence", "It advances once it is shown to be no worse, and is rolled back on evidence of harm."];
  return (
    mayPromote &&
    button(verb, () =>
      askFirst({
        title: `${verb}?`,
        body: [h("p", {}, text), reasonField()],
        verb,
        change: (form) => promote(chosen, { auto: !rollout.auto, reason: form.reason || null }),
        report: (step) =>
          withNotes(`\`${step.version}\` now moves ${step.rollout.auto ? "by its evidence" : "only by hand"}`, step),
      }),
    )
  );
}

export function rollBackButton({ rollout }, { version }) {
  const successor = (version === rollout.live ? rollout.previous : rollout.live) ?? "the fallback";
  const ask = () =>
    askFirst({
      title: `Roll ${version} back?`,
      body: [h("p", {}, `Its devices return to ${successor}, within the rate limit.`), reasonField()],
      verb: "Roll back",
      isDangerous: true,
      change: (form) => send("POST", `${versionPath(version)}/rollback`, { reason: form.reason || null }),
      report: (step) => `\`${version}\` is rolled back, from ${counted(step.devices_reached, "known device")}.`,
    });
  return mayOperate && [rollout.live, rollout.candidate].includes(version) && button("Roll back", ask, "danger");
}

/** The hashes that the reader saw go along, so that nothing else is signed. */
export function signOffButton({ plant_hash }, { version, hash }) {
  const scope = `It holds for the bundle ${hash.slice(0, 12)} under the plant file ${plant_hash.slice(0, 12)}, and lapses when that file changes.`;
  return (
    mayPromote &&
    button("Sign off", () =>
      askFirst({
        title: `Sign off ${version}`,
        body: [
          h("p", {}, scope),
          field(
            "What you reviewed, and what you found",
            h("textarea", { name: "note", rows: 3, maxlength: 2000, required: true }),
          ),
        ],
        verb: "Sign off",
        change: ({ note }) => send("POST", `${versionPath(version)}/sign-off`, { note, bundle_hash: hash, plant_hash }),
        report: () => `\`${version}\` is signed off.`,
      }),
    )
  );
}
