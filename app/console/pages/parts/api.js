// Calls to the service. A refusal becomes an Error that carries the service's own words.

import { readToken } from "../../open/token.js";

/** `query` is URLSearchParams, or an object whose empty values are left out. */
export function address(path, query = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const search = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return search ? `${path}?${search}` : path;
}

async function call(method, url, body) {
  const request = { method, headers: { "X-Bumpless-Session": readToken() }, body: body && JSON.stringify(body) };
  const response = await fetch(url, request).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 401) {
    location.replace(address("/console/sign-in", { next: location.pathname + location.search }));
    return new Promise(() => {}); // the page is going away
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The service answered ${response.status}.`);
  }
  return response;
}

export const get = async (path, query) => (await call("GET", address(path, query))).json();
export const send = async (method, path, body) => (await call(method, path, body)).json();

export async function download(path, query, filename) {
  const href = URL.createObjectURL(await (await call("GET", address(path, query))).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

export const plantPath = (plant) => `/plants/${encodeURIComponent(plant)}`;
export const versionPath = (version) => `/policies/${encodeURIComponent(version)}`;

/** The plant that the address names, directly or by a version, else the first. */
export async function plantNamedIn(query) {
  if (query.get("plant")) return query.get("plant");
  if (query.get("version")) return (await get(versionPath(query.get("version")))).plant;
  return (await get("/plants")).plants[0].plant;
}

export const user = await get("/console/session");
export const mayPromote = user.role === "admin";
export const mayOperate = mayPromote || user.role === "operator";
