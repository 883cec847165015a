// The half of a session that only this origin's scripts can read. The other half is a cookie that none can.

const NAME = "bumpless-session";

export const keepToken = (token) => localStorage.setItem(NAME, token);
export const readToken = () => localStorage.getItem(NAME) ?? "";
