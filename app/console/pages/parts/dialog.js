// Asking before a change, and telling how it went.

import { atRight, button, field, h, row } from "./dom.js";
import { refreshAll } from "./live.js";
import { prose } from "./words.js";

const OUTCOME_MS = 8000;
const UNSAVED = "This is in force here, but a restart may undo it, or other replicas may not have it.";

const outcome = document.querySelector("#outcome");
let outcomeTimer;

export const reasonField = () => field("Reason, for the history", h("input", { name: "reason", maxlength: 2000 }));

function announce(text, tone) {
  outcome.replaceChildren(...prose(text));
  Object.assign(outcome, { className: `notice ${tone}`, hidden: false });
  clearTimeout(outcomeTimer);
  if (tone === "good") outcomeTimer = setTimeout(() => (outcome.hidden = true), OUTCOME_MS);
}

export const announceFailure = (error) => announce(error.message, "bad");

/** `change` takes the form's values and gives the service's reply, which `report` puts into words. */
export function askFirst({ title, body, verb, isDangerous, change, report }) {
  const refusal = h("p", { class: "notice bad", role: "alert", hidden: true });
  const confirm = h("button", { class: isDangerous ? "primary danger" : "primary" }, verb);
  const buttons = row(
    atRight(
      button("Cancel", () => dialog.close()),
      confirm,
    ),
  );
  const form = h("form", { onsubmit: submit }, h("h2", {}, title), body, refusal, buttons);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  async function submit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const reply = await change(Object.fromEntries(new FormData(form)));
      dialog.close();
      announce(reply.saved ? report(reply) : `${report(reply)} ${UNSAVED}`, reply.saved ? "good" : "warn");
      refreshAll();
    } catch (error) {
      refusal.replaceChildren(...prose(error.message));
      refusal.hidden = confirm.disabled = false;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
}
