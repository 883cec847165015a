// Keeping a page up to date, and saying so when it is not.

const PERIOD_MS = 1500;
const LONGEST_PERIOD_MS = 15_000;
const PATIENCE_MS = 10_000;
const REST_PER_WORK = 10; // a slow answer is asked for less often, to leave the service to its devices

const trouble = document.querySelector("#trouble");

export function showTrouble(error) {
  trouble.textContent = `What is shown may be out of date. ${error.message}`;
  trouble.hidden = false;
}

/**
 * Calls `load` now and then again and again, and gives each result to `show`. Only the first failure is thrown.
 * Returns a function that refreshes at once; an answer that has been overtaken is dropped.
 */
export async function keepFresh(load, show) {
  let timer;
  let latest = 0;

  async function refresh() {
    clearTimeout(timer);
    const [turn, started] = [++latest, performance.now()];
    const overdue = setTimeout(showTrouble, PATIENCE_MS, new Error("The service is slow to answer."));
    try {
      const result = await load();
      if (turn !== latest) return;
      await show(result);
      trouble.hidden = true;
    } catch (error) {
      showTrouble(error);
    } finally {
      clearTimeout(overdue);
    }
    const rest = Math.min(REST_PER_WORK * (performance.now() - started), LONGEST_PERIOD_MS);
    if (turn === latest) timer = setTimeout(refreshIfSeen, Math.max(PERIOD_MS, rest));
  }

  const refreshIfSeen = () => document.hidden || refresh();

  await show(await load());
  timer = setTimeout(refreshIfSeen, PERIOD_MS);
  document.addEventListener("visibilitychange", refreshIfSeen);
  document.addEventListener("changed", refresh);
  return refresh;
}
