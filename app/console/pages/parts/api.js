// Calls to the service. A failure is an Error with the service's own words, and `isPassing` if asking again may help.

import { readToken } from "../../open/token.js";

const PASSING = [408, 429];
const NO_ANSWER = [502, 504]; // from a proxy

// Read once, so that a page never acts under a key that another tab has signed in with since.
const token = readToken();
let clockLead = 0;

/** By the service's clock, since the browser's may be wrong. */
export const now = () => Date.now() + clockLead;

/** `query` is URLSearchParams, or an object whose empty values are left out. */
export function address(path, query = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const search = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return search ? `${path}?${search}` : path;
}

function unanswered() {
  throw Object.assign(new Error("The service does not answer."), { isPassing: true, isUnanswered: true });
}

async function call(method, url, body, signal) {
  const request = { method, headers: { "X-Bumpless-Session": token }, body: body && JSON.stringify(body), signal };
  const response = await fetch(url, request).catch(unanswered);
  const { status } = response;
  if (response.ok) return response;
  if (NO_ANSWER.includes(status)) unanswered();
  if (status === 401) {
    if (readToken() === token)
      location.replace(address("/console/sign-in", { next: location.pathname + location.search }));
    else location.reload();
    return new Promise(() => {}); // the page is going away
  }
  const { detail = `the service answered ${status}` } = await response.json().catch(() => ({}));
  const isPassing = status >= 500 || PASSING.includes(status);
  throw Object.assign(new Error(detail.replace(/[.?!]?$/, (end) => end || ".")), { status, isPassing });
}

export async function get(path, query, signal) {
  const reply = await (await call("GET", address(path, query), undefined, signal)).json().catch(unanswered);
  if (reply.now) clockLead = Date.parse(reply.now) - Date.now();
  return reply;
}

export const send = async (method, path, body, signal) =>
  (await call(method, path, body, signal)).json().catch(unanswered);

export async function download(path, query, filename) {
  const href = URL.createObjectURL(await (await call("GET", address(path, query))).blob().catch(unanswered));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

export const plantPath = (plant) => `/plants/${encodeURIComponent(plant)}`;
export const versionPath = (version) => `/policies/${encodeURIComponent(version)}`;
