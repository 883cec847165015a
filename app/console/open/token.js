// The half of a session that only this origin's scripts can read. The other half is a cookie that none can.

const NAME = "bumpless-session";
const SIGNED_OUT = "";

export const keepToken = (token) => localStorage.setItem(NAME, token);
export const forgetToken = () => keepToken(SIGNED_OUT);
export const readToken = () => localStorage.getItem(NAME) ?? "";
export const hasSignedOut = () => localStorage.getItem(NAME) === SIGNED_OUT;

/** All tabs share one session, so one that signs in or out does so for the others. */
export const onOtherSession = (listener) => addEventListener("storage", ({ key }) => key === NAME && listener());
