// The buttons that change a rollout. Each is null where the key, or the version's stage, does not allow it.

import { send, versionPath } from "../parts/api.js";
import { askFirst, reasonField, sentences } from "../parts/dialog.js";
import { button, field, h, notice, select } from "../parts/dom.js";
import { mayOperate, mayPromote } from "../parts/session.js";
import { counted, number, withNames } from "../parts/words.js";

export const STAGES = [5, 25, 50, 100];

const checkbox = (name, text, checked) => h("label", {}, h("input", { type: "checkbox", name, checked }), text);
const reach = (step) => `${number(step.devices_reached)} of ${counted(step.devices_known, "known device")}`;

/** The revision that the reader saw goes along, so that a rollout which has moved meanwhile is left alone. */
const stepper =
  ({ revision }, version, kind) =>
  (wanted, signal) =>
    send("POST", `${versionPath(version)}/${kind}`, { ...wanted, revision }, signal);

/** A dry run of the step that `wanted` gives, which `say` puts into words. */
const previewOf = (take, wanted, say) => ({
  about: wanted,
  load: (_view, _get, _last, signal) => wanted() && take({ ...wanted(), dry_run: true }, signal),
  show: (step) => step && notice("info", withNames(`${say(step)} ${sentences(step.notes)}`)),
  waiting: "Counting the devices…",
});

function promoted(step, [is, reaches]) {
  const where = { shadow: `${is} in shadow, where it controls no device`, live: `${is} live on ${reach(step)}` };
  return `\`${step.version}\` ${where[step.stage] ?? `${reaches} ${reach(step)}`}.`;
}

function askToPromote({ rollout }, { version, stage, violates, unfit }) {
  const [isCandidate, take] = [version === rollout.candidate, stepper(rollout, version, "promote")];
  const isHarmful = isCandidate && rollout.evidence?.verdict === "roll_back";
  const shares = [...new Set([...STAGES, (isCandidate && rollout.percent) || 100])].sort((a, b) => a - b);
  const whole = rollout.by === "time" ? "the time" : "the devices";
  const targets = [
    ["shadow", "Shadow: it decides, and nothing is sent"],
    ["devices", "Named devices only"],
    ...shares.map((share) => [share, share < 100 ? `${share}% of ${whole}` : "Live on every device"]),
  ].slice(stage === "live" ? -1 : 0);
  const next = isCandidate ? STAGES.find((share) => share > rollout.percent) : "shadow";
  const target = select(isHarmful ? [["", "Choose…"], ...targets] : targets, isHarmful ? "" : next, { required: true });
  const named = h("textarea", { rows: 3 }, isCandidate && rollout.devices.join("\n"));
  const names = field("Devices or groups that get it in any case, one on each line", named);
  const auto = checkbox("auto", "Go on by evidence from there", isCandidate && rollout.auto);
  const [force, reason] = [checkbox("force", "Overrule a failed check: force it, with a reason"), reasonField()];

  function showWhatApplies() {
    names.hidden = named.disabled = ["", "shadow", "100"].includes(target.value);
    named.required = target.value === "devices";
    auto.hidden = auto.control.disabled = target.value === "100";
    reason.control.required = force.control.checked;
  }

  /** Null while the form is incomplete. */
  function wanted() {
    const devices = named.value
      .split("\n")
      .map((name) => name.trim())
      .filter(Boolean);
    const isAuto = target.value !== "100" && auto.control.checked;
    if (!target.value || (target.value === "devices" && !devices.length)) return null;
    return target.value === "shadow"
      ? { shadow: true, auto: isAuto }
      : { percent: +target.value || 0, devices, auto: isAuto };
  }

  target.onchange = force.onchange = showWhatApplies;
  showWhatApplies();
  const warnings = [
    isHarmful && `The evidence shows harm: ${rollout.evidence.summary}`,
    stage === "rolled_back" && "It has been rolled back before. The history says why.",
    violates?.length > 0 && `It violates ${violates.map((name) => `\`${name}\``).join(", ")}.`,
    unfit && `It cannot be run: ${unfit}.`,
  ].map((text) => text && notice("bad", withNames(text)));
  askFirst({
    title: `Promote ${version}`,
    body: [warnings.filter(Boolean), field("To", target), names, auto, force, reason],
    verb: "Promote",
    isDangerous: isHarmful,
    preview: previewOf(take, wanted, (step) => promoted(step, ["will be", "will reach"])),
    change: (form) => take({ ...wanted(), force: "force" in form, reason: form.reason || null }),
    report: (step) => promoted(step, ["is", "reaches"]),
  });
}

/** A live version that no longer fits may be forced to go on. */
export const promoteButton = (status, chosen) =>
  mayPromote && (chosen.stage !== "live" || chosen.unfit) && button("Promote", () => askToPromote(status, chosen));

export function autoButton({ rollout }, { version }) {
  const [verb, text] = rollout.auto
    ? ["Hold at this stage", "The evidence is still shown, but nothing advances or rolls back by itself."]
    : ["Go on by evidence", "It advances once it is shown to be no worse, and is rolled back on evidence of harm."];
  const [take, wanted] = [stepper(rollout, version, "promote"), { auto: !rollout.auto }];
  const ask = () =>
    askFirst({
      title: `${verb}?`,
      body: [h("p", {}, text), reasonField()],
      verb,
      preview: previewOf(
        take,
        () => wanted,
        (step) => promoted(step, ["stays", "stays on"]),
      ),
      change: (form) => take({ ...wanted, reason: form.reason || null }),
      report: (step) => `\`${version}\` now moves ${step.rollout.auto ? "by its evidence" : "only by hand"}.`,
    });
  return mayPromote && button(verb, ask);
}

export function rollBackButton({ rollout }, { version }) {
  const take = stepper(rollout, version, "rollback");
  const successor = (step) => (step.rollout.live ? `\`${step.rollout.live}\`` : "the fallback");
  const ask = () =>
    askFirst({
      title: `Roll ${version} back?`,
      body: reasonField(),
      verb: "Roll back",
      isDangerous: true,
      preview: previewOf(
        take,
        () => ({}),
        (step) => `${reach(step)} will return to ${successor(step)}, within the rate limit.`,
      ),
      change: (form) => take({ reason: form.reason || null }),
      report: (step) => `\`${version}\` is rolled back: ${reach(step)} return to ${successor(step)}.`,
    });
  return mayOperate && [rollout.live, rollout.candidate].includes(version) && button("Roll back", ask, "danger");
}

/** The hashes that the reader saw go along, so that nothing else is signed. */
export function signOffButton({ plant_hash }, { version, hash }) {
  const scope = `No device changes. It holds for the bundle ${hash.slice(0, 12)} under the plant file ${plant_hash.slice(0, 12)}, and lapses when that file changes.`;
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
