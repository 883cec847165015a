// Starts the page that the address names. Each page is a module whose default export fills <main>.
// This file imports nothing up front, so that it can try again when another fails to arrive.

const RETRY_MS = 2000;

const main = document.querySelector("main");

async function loadPage() {
  const parts = ["./parts/top.js", `./${location.pathname.split("/")[2] ?? "plants"}.js`];
  const modules = Promise.all(parts.map((name) => import(name)));
  return (await modules)[1].default;
}

/** A browser never asks again for a module that failed, short of a reload. */
function reloadOnceServed() {
  const check = () => fetch(location.href, { signal: AbortSignal.timeout(5 * RETRY_MS) });
  setTimeout(() => check().then(({ ok }) => (ok ? location.reload() : reloadOnceServed()), reloadOnceServed), RETRY_MS);
}

const starting = document.querySelector("#starting");
const showPage = await loadPage().catch((error) => {
  console.error(error);
  starting.textContent = "The page did not arrive whole. Trying again…";
  reloadOnceServed();
});
if (showPage) {
  starting.remove();
  await showPage(main, new URLSearchParams(location.search)).catch(({ message }) => {
    const textContent = message.charAt(0).toUpperCase() + message.slice(1);
    main.append(Object.assign(starting, { className: "notice bad", role: "alert", textContent }));
  });
}
