// A scorecard, for the console and the file alike. It imports nothing, since the file holds it inline.

const STYLE = `
.scorecard { display: grid; gap: 1rem; }
.scorecard > * { min-width: 0; }
.scorecard p { margin: .3rem 0; }
.scorecard h2 { margin-bottom: .3rem; overflow-wrap: anywhere; }
.scorecard .badge { margin-left: .5rem; vertical-align: .1em; }
.scorecard .aside { color: #5b6876; }
@media (min-width: 40.1rem) { .scorecard .figure { text-align: right; } }
.scorecard .figure { font-variant-numeric: tabular-nums; white-space: nowrap; }
.scorecard td { vertical-align: middle; }
.scorecard .bar { position: relative; min-width: 10rem; height: 1.1rem; border-radius: 3px;
  background: linear-gradient(#5b6876, #5b6876) center / 1px 100% no-repeat, #eef1f4; print-color-adjust: exact; }
.scorecard .bar i { position: absolute; top: calc(50% - 2px); height: 4px; background: #5f9fc7; }
.scorecard .bar b { position: absolute; top: 50%; padding: 4px; border: 2px solid #0b5f94; border-radius: 50%;
  background: white; translate: -50% -50%; }
.scorecard .bar i + b { background: #0b5f94; }`;

const NAMES = {
  error: "Error",
  travel: "Travel",
  effort: "Effort",
  reward: "Reward",
  time_in_control: "Time in control",
};
const TONES = { better: "good", worse: "bad", unclear: "" };
const NOTHING = "–";
const ABOUT =
  "Error is the mean distance from the target, travel how far an actuator is sent in an hour, and effort the mean " +
  "size of its action. Time in control is the share of a version's decisions that its policy made; the rest count " +
  "for it too. Each end of an interval is a 95% bound that holds however often it is read.";

/** Strings only ever become text. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter(Boolean));
  return made;
}

const aside = (...text) => element("span", { class: "aside" }, ...text);
const badge = (text, tone) => element("span", { class: `badge ${tone}` }, text);
const prose = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
const moment = (text) => text.slice(0, 16).replace("T", " ");

function number(value, signDisplay = "auto") {
  if (value == null) return NOTHING;
  const size = Math.abs(value);
  const notation = size >= 1e9 || (size > 0 && size < 1e-4) ? "scientific" : "standard";
  const digits = size >= 100 && size < 1e9 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", { notation, signDisplay, ...digits });
}

const signed = (value) => number(value, "exceptZero");
const interval = ({ low, high }) => (low == null ? NOTHING : `${signed(low)} to ${signed(high)}`);
/** A reward has no natural zero to take a share of. */
const change = ({ name, difference, fallback }) =>
  name !== "reward" && difference != null && fallback
    ? `${signed(Math.round((100 * difference) / fallback))}%`
    : NOTHING;

/** The difference and its interval, with better to the right. The bar reaches at least the fallback's figure. */
function bar(figure) {
  if (figure.difference == null) return "";
  const reach = Math.max(...[figure.fallback, figure.difference, figure.low, figure.high].map(Math.abs)) || 1;
  const place = (value) => 50 + ((figure.name === "reward" ? 45 : -45) * value) / reach;
  const [from, to] = [figure.low, figure.high].map(place).sort((a, b) => a - b);
  return element(
    "div",
    { class: "bar", "aria-hidden": "true" },
    figure.low != null && element("i", { style: `left: ${from}%; width: ${to - from}%` }),
    element("b", { style: `left: ${place(figure.difference)}%` }),
  );
}

function table({ version, by_lot, figures }) {
  const shown = (figure, value) => (figure.name === "time_in_control" ? `${number(100 * value)}%` : number(value));
  const label = ({ name, of, unit }) => [NAMES[name], of && ` of ${of}`, unit && aside(` (${unit})`)];
  const columns = [
    ["", label],
    by_lot && ["All its time", (each) => shown(each, each.overall), "figure"],
    [version, (each) => shown(each, each.version), "figure"],
    ["Fallback", (each) => number(each.fallback), "figure"],
    ["Difference", (each) => signed(each.difference), "figure"],
    ["Change", change, "figure"],
    by_lot && ["Interval", interval, "figure"],
    ["worse ← → better", bar],
    by_lot && ["", (each) => each.verdict && badge(each.verdict, TONES[each.verdict])],
  ].filter(Boolean);
  const look = ([heading, , name = ""]) => ({ class: name, "data-label": heading }); // a phone shows it as a block
  const line = (tag, content) =>
    element(
      "tr",
      {},
      columns.map((column) => element(tag, look(column), content(column))),
    );
  const lines = figures.map((figure) => line("td", ([, cell]) => cell(figure)));
  const head = element(
    "thead",
    {},
    line("th", ([heading]) => heading),
  );
  return element("div", { class: "scroll" }, element("table", { class: "wide" }, head, element("tbody", {}, lines)));
}

const extent = ({ decisions, hours, since, until }) =>
  `${number(decisions)} decisions in ${number(hours)} device-hours, from ${moment(since)} to ${moment(until)} UTC`;

function section(score) {
  const lot = score.by_lot ? badge("by lot", "good") : badge("not by lot", "warn");
  return element(
    "section",
    { class: "card" },
    element("h2", {}, score.version, badge(score.stage.replace("_", " "), ""), lot),
    element("p", {}, prose(score.basis)),
    element("p", {}, aside(`In all: ${extent(score)}.`)),
    table(score),
  );
}

export function scorecard(card) {
  const [from, to] = [card.since ? moment(card.since) : "the start of the log", moment(card.until ?? card.made)];
  const notes = [
    card.fallback.decisions > 0 && `The fallback by itself: ${extent(card.fallback)}.`,
    `Left out as idle, local, excited, manual or stopped: ${number(card.left_out)} decisions.`,
    card.sampled && `These are estimates, from a sample of ${number(card.read)} decisions.`,
  ];
  return element(
    "div",
    { class: "scorecard" },
    element("style", {}, STYLE),
    element("p", {}, `From ${from} to ${to} UTC.`, card.versions.length ? "" : " No version acted in this time."),
    card.versions.map(section),
    element("p", {}, aside(notes.filter(Boolean).join(" "))),
    card.versions.length > 0 && element("p", {}, aside(ABOUT)),
  );
}
