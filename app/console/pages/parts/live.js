// Loading, retrying and staleness, for every page. Whatever a page shows from the service comes through a feed.

import { get, now } from "./api.js";
import { empty, fill, h, notice, stack } from "./dom.js";
import { onView, view } from "./view.js";
import { localTime, prose } from "./words.js";

const PERIOD_MS = 1500;
const LONGEST_PERIOD_MS = 15_000;
const REST_PER_WORK = 10; // a slow answer is asked for less often, to leave the service to its devices
const PATIENCE_MS = 5000;
const GIVE_UP_MS = 30_000; // a connection may be dead, and never say so

const feeds = new Set();
const warning = document.querySelector("#trouble");

/** One warning, for as long as any feed is behind. */
function warn() {
  const [oldest] = [...feeds].filter((each) => each.staleness).sort((a, b) => a.loadedAt - b.loadedAt);
  const moment = oldest && localTime(oldest.loadedAt).slice(11, 19);
  fill(warning, oldest && [`What is shown is from ${moment}, and may be out of date. `, oldest.staleness]);
  warning.hidden = !oldest;
}

class Feed {
  /** The latest answer about the present subject. */
  data;
  loadedAt;
  staleness;
  #subject;
  #request;
  #timer;
  #message = stack();
  #first = Promise.withResolvers();
  loaded = this.#first.promise;

  constructor(place, options) {
    Object.assign(this, { place, about: String, show() {}, waiting: "Loading…", failure: "", ...options });
    place.before(this.#message);
    feeds.add(this);
    queueMicrotask(() => this.review()); // once the caller has its name for this feed
  }

  /** Starts afresh if the subject has changed, and says whether it has. */
  review() {
    const subject = JSON.stringify(this.about(view()) ?? null);
    if (subject === this.#subject) return false;
    [this.#subject, this.data, this.staleness] = [subject];
    if (!this.loadedAt) this.#say(empty(this.waiting));
    this.place.ariaBusy = this.place.inert = true; // the old answer fades out
    warn();
    this.refresh();
    return true;
  }

  async redraw() {
    if (this.data !== undefined) await this.show(this.data, view());
  }

  /** For a place that is leaving the page. */
  close() {
    this.#cancel();
    feeds.delete(this);
    warn();
  }

  #cancel() {
    clearTimeout(this.#timer);
    this.#request?.abort(); // a browser has few connections, and a stop must find one free
  }

  async refresh() {
    this.#cancel();
    const request = (this.#request = new AbortController());
    const signal = AbortSignal.any([request.signal, ...(this.once ? [] : [AbortSignal.timeout(GIVE_UP_MS)])]);
    const [started, overdue] = [performance.now(), setTimeout(() => signal.aborted || this.#wait(), PATIENCE_MS)];
    let goesOn = !this.once;
    try {
      const loading = Promise.resolve(this.load(view(), (path, query) => get(path, query, signal), this.data, signal));
      const data = await loading.finally(() => clearTimeout(overdue));
      if (!request.signal.aborted) await this.#succeed(data);
    } catch (error) {
      if (!request.signal.aborted) this.#fail(error);
      goesOn ||= error.isPassing;
    }
    if (request.signal.aborted || !goesOn) return;
    const rest = this.failed ? 0 : Math.min(REST_PER_WORK * (performance.now() - started), LONGEST_PERIOD_MS);
    this.#timer = setTimeout(() => this.#refreshWhenSeen(), Math.max(PERIOD_MS, rest));
  }

  #refreshWhenSeen() {
    if (!document.hidden || this.once) this.refresh();
  }

  async #succeed(data) {
    Object.assign(this, { data, loadedAt: now(), staleness: null, failed: false });
    this.place.ariaBusy = this.place.inert = false;
    this.#say(null);
    this.#markStale();
    await this.redraw();
    this.#first.resolve(data);
    for (const other of feeds) other.review(); // its subject may depend on this answer
  }

  #wait() {
    if (this.failed) return;
    if (this.once && this.data === undefined) this.#say(empty(this.waiting, " The service has not answered yet."));
    else this.#fail(Object.assign(new Error("The service does not answer."), { isPassing: true }));
  }

  #fail(error) {
    if (error.isPassing === undefined) reportError(error); // a fault of the page's own
    this.failed = true;
    const cause = [this.failure && `${this.failure} `, prose(error.message), error.isPassing && " Trying again…"];
    if (this.data === undefined) this.#say(h("div", { role: "alert" }, notice("bad", cause)));
    else this.staleness = cause;
    this.#markStale();
  }

  /** A message stands in for the answer. */
  #say(message) {
    fill(this.#message, message);
    this.place.hidden = Boolean(message);
  }

  #markStale() {
    this.place.classList.toggle("stale", Boolean(this.staleness));
    warn();
  }
}

/**
 * Keeps `place`, which must have a parent, in step with the service.
 *
 * - `load(view, get, last, signal)` asks, with the `get` or the abort signal that it is given. `last` is the answer
 *   before, on the same subject.
 * - `show(data, view)` draws an answer, and is called again whenever the address changes.
 * - `about(view)` gives the subject, as anything that JSON can hold; by default the whole address. When the subject
 *   changes, the old answer leaves the screen and a late one is dropped.
 * - `once`: ask only until there is an answer, or a refusal that will not pass.
 * - `waiting` and `failure`: what to say meanwhile, and before the cause of a failure.
 */
export const feed = (place, options) => new Feed(place, options);

/** What a page needs before it can be built. It never fails: `parent` says what keeps it. */
export async function loadFirst(parent, load) {
  const slot = parent.appendChild(stack(stack()));
  const first = feed(slot.firstChild, { load, once: true, about: () => null });
  const data = await first.loaded;
  first.close();
  slot.remove();
  return data;
}

/** After a change, so that its effect shows at once. */
export function refreshAll() {
  for (const each of feeds) if (!each.once) each.refresh();
}

onView(() => feeds.forEach((each) => each.review() || each.redraw()));
document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
