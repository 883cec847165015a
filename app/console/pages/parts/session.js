// Who is signed in, and what they may do.

import { loadFirst } from "./live.js";

export const user = await loadFirst(document.querySelector("main"), (_, get) => get("/console/session"));
export const mayPromote = user.role === "admin";
export const mayOperate = mayPromote || user.role === "operator";
