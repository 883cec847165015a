// Asking before a change, and telling how it went.

import { atRight, button, field, fill, h, notice, row, stack } from "./dom.js";
import { feed, refreshAll } from "./live.js";
import { prose } from "./words.js";

const OUTCOME_MS = 8000;
const PATIENCE_MS = 2000;
const UNSAVED = "This is in force here, but a restart may undo it, or other replicas may not have it.";
const OVERDUE = "The service has not answered yet. The change may still take effect, and you will be told here.";
const UNKNOWN = "The service did not answer, so it is not known whether this took effect. Look, or send it again.";

const outcome = document.querySelector("#outcome");
let outcomeTimer;

export const reasonField = () => field("Reason, for the history", h("input", { name: "reason", maxlength: 2000 }));
export const sentences = (notes) => notes.map((note) => `${note[0].toUpperCase()}${note.slice(1)}.`).join(" ");

/** Only good news leaves by itself. */
function announce(text, tone) {
  const hide = () => (outcome.hidden = true);
  fill(outcome, h("span", {}, prose(text)), tone !== "good" && button("Dismiss", hide));
  Object.assign(outcome, { className: `notice ${tone}`, hidden: false });
  clearTimeout(outcomeTimer);
  if (tone === "good") outcomeTimer = setTimeout(hide, OUTCOME_MS);
}

export const announceFailure = (error) => announce(error.message, "bad");

/**
 * `change` takes the form's values and gives the service's reply, which `report` puts into words.
 * `preview` holds a feed's options, for what only the service can say beforehand. The change never waits for it.
 */
export function askFirst({ title, body, verb, isDangerous, preview, change, report }) {
  const [effect, progress] = [stack(), h("div", { role: "alert" })];
  const confirm = h("button", { class: isDangerous ? "primary danger" : "primary" }, verb);
  const cancel = button("Cancel", () => dialog.close());
  const parts = h("fieldset", { class: "stack" }, body, effect);
  const form = h("form", { onsubmit: submit }, h("h2", {}, title), parts, progress, row(atRight(cancel, confirm)));
  const dialog = h("dialog", { "aria-label": title, onclose: leave }, form);
  const previews =
    preview && feed(effect, { ...preview, once: true, show: (data) => fill(effect, preview.show(data)) });
  form.oninput = () => previews?.review();

  function leave() {
    previews?.close();
    dialog.remove();
    if (confirm.disabled) tell(OVERDUE, "warn");
  }

  /** Once the dialog is closed, the page tells how its change went. */
  function tell(text, tone) {
    if (dialog.open) fill(progress, notice(tone, prose(text)));
    else announce(`${title.replace(/\?$/, "")}: ${text}`, tone);
  }

  /** What has been sent cannot be called back. */
  function setPending(isPending) {
    confirm.disabled = parts.disabled = isPending;
    cancel.textContent = isPending ? "Close" : "Cancel";
  }

  async function submit(event) {
    event.preventDefault();
    for (const each of form.querySelectorAll("textarea, [name=reason]")) each.value = each.value.trim();
    if (!form.reportValidity()) return;
    const values = Object.fromEntries(new FormData(form));
    setPending(true);
    tell("Sending…", "info");
    const overdue = setTimeout(tell, PATIENCE_MS, OVERDUE, "warn");
    try {
      const reply = await change(values).finally(() => (clearTimeout(overdue), setPending(false)));
      dialog.close();
      const text = [report(reply), sentences(reply.notes ?? []), !reply.saved && UNSAVED].filter(Boolean).join(" ");
      announce(text, reply.saved && !reply.notes?.length ? "good" : "warn");
    } catch (error) {
      tell(error.isUnanswered ? UNKNOWN : error.message, "bad");
    }
    refreshAll();
  }

  document.body.append(dialog);
  dialog.showModal();
}
