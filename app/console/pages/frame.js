// Starts the page that the address names. Each page is a module whose default export fills <main>.

import { mayOperate, mayPromote, send, user } from "./parts/api.js";
import { card, h, link } from "./parts/dom.js";
import { showTrouble } from "./parts/live.js";
import { prose } from "./parts/words.js";

const main = document.querySelector("main");

const role = mayPromote ? null : mayOperate ? "operator" : "view only";
const limits = [role, user.plant && `for ${user.plant}`].filter(Boolean).join(", ");
document.querySelector("#user").textContent = `Signed in as ${user.name}${limits && ` (${limits})`}`;
document.querySelector("#sign-out").onclick = () =>
  send("DELETE", "/console/session").then(() => location.assign("/console/sign-in"), showTrouble);

try {
  const page = await import(`./${location.pathname.split("/")[2] ?? "plants"}.js`);
  await page.default(main, new URLSearchParams(location.search));
} catch (error) {
  const cause = h("p", { class: "notice bad", role: "alert" }, prose(error.message));
  main.replaceChildren(card("This page cannot be shown", cause, h("p", {}, link("plants", {}, "Back to the plants"))));
}
