import { hasSignedOut, keepToken, onOtherSession, readToken } from "./token.js";

const REFUSALS = {
  401: "That key is unknown, or has been revoked.",
  403: "That is an act key, which is for devices. Sign in with a view, an operator or an admin key.",
};

const form = document.querySelector("form");
const notice = document.querySelector("[role=alert]");

/** The page that was asked for, and never one outside the console. */
function destination() {
  const wanted = new URLSearchParams(location.search).get("next") ?? "";
  return /^\/console(\/[a-z]+)?(\?|$)/.test(wanted) ? wanted : "/console";
}

async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error(REFUSALS[401]); // it could not be sent in a header
  const request = { method: "POST", headers: { Authorization: `Bearer ${key}` } };
  const response = await fetch("/console/session", request).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (!response.ok) throw new Error(REFUSALS[response.status] ?? `The service answered ${response.status}.`);
  keepToken((await response.json()).token);
  location.replace(destination());
}

/** Why the session before this one has ended, if there was one. */
async function explainEnding() {
  if (hasSignedOut()) return "You have signed out.";
  if (!readToken()) return null;
  const response = await fetch("/console/session", { headers: { "X-Bumpless-Session": readToken() } });
  return response.status === 401 ? `You were signed out: ${(await response.json()).detail}.` : null;
}

const ending = document.querySelector("[role=status]");
explainEnding().then(
  (text) => Object.assign(ending, { textContent: text, hidden: !text }),
  () => {}, // signing in will say that the service does not answer
);
onOtherSession(() => readToken() && location.replace(destination()));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(form.elements.key.value.trim()).catch((error) => {
    notice.textContent = error.message;
    notice.hidden = false;
    form.elements.key.select();
  });
});
