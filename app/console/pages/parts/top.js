// The bar above every page: who is signed in, and signing out.

import { forgetToken, onOtherSession } from "../../open/token.js";
import { send } from "./api.js";
import { announceFailure } from "./dialog.js";
import { mayOperate, mayPromote, user } from "./session.js";

async function signOut() {
  await send("DELETE", "/console/session");
  forgetToken();
  location.assign("/console/sign-in");
}

const role = mayPromote ? null : mayOperate ? "operator" : "view only";
const limits = [role, user.plant && `for ${user.plant}`].filter(Boolean).join(", ");
document.querySelector("#user").textContent = `Signed in as ${user.name}${limits && ` (${limits})`}`;
document.querySelector("#sign-out").onclick = () => signOut().catch(announceFailure);
onOtherSession(() => location.reload());
