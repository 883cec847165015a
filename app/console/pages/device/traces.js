// A device's decisions as panels over one time axis: readings, actions, and the monitor's score.

import { GREY, INK, LIMIT_COLOUR, draw, plain } from "../parts/plot.js";
import { BAD_READING, ENVELOPE, having, inWords, namesIn } from "../parts/reasons.js";
import { COLOURS, localTime } from "../parts/words.js";

const SIGNAL_COLOURS = [INK, "#009e73", "#56b4e9", "#cc79a7", "#8c6d31", GREY];
const PANEL_PX = 185;
const GAP_PX = 34; // holds each panel's legend
const SCORE_HEIGHT = 0.55;
const MOST_VERSION_MARKS = 12;

/** The clock that the decisions went by, unless a caller's clock stepped back. */
function timesOf(decisions) {
  const isOrdered = decisions.every((each, index) => !index || each.clock >= decisions[index - 1].clock);
  return decisions.map((each) => localTime(isOrdered ? each.clock * 1000 : each.time));
}

const line = (name, y, style) => ({
  name: plain(name),
  y,
  mode: y.length > 1 ? "lines" : "markers",
  line: { width: 1.6, ...style },
});

function marks(name, y, symbol) {
  const marker = { symbol, size: 6, color: LIMIT_COLOUR };
  return y.some((value) => value != null) && { name, y, mode: "markers", marker, hoverinfo: "skip" };
}

/** Signals of one unit share a panel, so that a measurement is seen beside its target. */
function signalPanels(decisions, definition, chosen) {
  const names = [...chosen].filter((name) => Object.hasOwn(definition.state, name));
  const groups = Map.groupBy(names, (name) => definition.state[name].unit || Symbol());
  const bad = decisions.map((each) => namesIn(each.reasons, BAD_READING));
  return [...groups.values()].map((group) => {
    const column = (name) => decisions.map((each) => each.state[name]);
    const traces = group.map((name, index) =>
      line(name, column(name), { color: SIGNAL_COLOURS[index % SIGNAL_COLOURS.length] }),
    );
    const refused = decisions.map((each, index) => each.state[group.find((name) => bad[index].includes(name))]);
    return {
      unit: definition.state[group[0]].unit,
      traces: [...traces, marks("bad reading", refused, "x")],
      limits: group.flatMap((name) => signalLimits(name, column(name), definition)),
    };
  });
}

/** Each interlock's threshold, and the ends of the good range once a reading has passed them. */
function signalLimits(name, readings, { state, interlocks }) {
  const { min, max } = state[name];
  const isPassed = readings.some((value) => value != null && (value < (min ?? -Infinity) || value > (max ?? Infinity)));
  const thresholds = interlocks
    .filter(({ when }) => Object.hasOwn(when, name))
    .flatMap((each) => [each.when[name].above, each.when[name].below].map((at) => [at, `interlock ${each.name}`]));
  return [
    ...thresholds,
    ...(isPassed
      ? [
          [min, `least good ${name}`],
          [max, `most good ${name}`],
        ]
      : []),
  ];
}

function actionPanel(decisions, name, { unit, min, max }) {
  const sent = decisions.map((each) => each.action[name]);
  const isLimited = ({ reasons }) =>
    having(reasons, ENVELOPE).some((reason) => reason.startsWith("interlock") || reason.endsWith(`:${name}`));
  const optional = (label, y, style) => y.some((value) => value != null) && line(label, y, { shape: "hv", ...style });
  const text = decisions.map((each) => plain([each.source, inWords(each.reasons)].filter(Boolean).join(": ")));
  return {
    unit,
    traces: [
      optional(
        "the policy's proposal",
        decisions.map((each) => each.proposed?.[name]),
        { color: GREY, width: 1, dash: "dot" },
      ),
      optional(
        "in shadow",
        decisions.map((each) => each.shadow?.action?.[name]),
        { color: "#009e73", width: 1 },
      ),
      {
        ...line(`${name} sent`, sent, { color: COLOURS.policy, shape: "hv" }),
        text,
        hovertemplate: "%{y:.4~g} · %{text}",
      },
      marks(
        "limited by the envelope",
        sent.map((value, index) => (isLimited(decisions[index]) ? value : null)),
        "circle-open",
      ),
    ],
    limits: [
      [min, ""],
      [max, "bound"],
    ],
  };
}

function scorePanel(decisions) {
  const scores = decisions.map((each) => each.anomaly);
  const panel = {
    traces: [line("anomaly score", scores, { color: GREY })],
    limits: [[1, "unusual above this"]],
    height: SCORE_HEIGHT,
  };
  return scores.some((score) => score != null) && panel;
}

function limitLine([at, text], yref) {
  const label = { text: plain(text), textposition: "end", yanchor: "bottom", font: { size: 11, color: LIMIT_COLOUR } };
  return {
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    yref,
    y0: at,
    y1: at,
    label,
    line: { color: LIMIT_COLOUR, width: 1, dash: "dash" },
  };
}

/** One shape for each source but the policy, however often control changes hands. */
function controlBands(decisions, x) {
  const paths = new Map();
  let start = 0;
  decisions.forEach(({ source }, index) => {
    if (decisions[index + 1]?.source === source) return;
    const [from, to] = [x[start], x[index + 1] ?? x[index]].map((moment) => moment.replace(" ", "_"));
    if (source !== "policy") paths.set(source, `${paths.get(source) ?? ""}M${from},0L${to},0L${to},1L${from},1Z`);
    start = index + 1;
  });
  return [...paths].map(([source, path]) => ({
    type: "path",
    path,
    yref: "paper",
    layer: "below",
    fillcolor: `${COLOURS[source]}38`,
    line: { width: 0 },
    name: `${source} in control`,
    showlegend: true,
    legend: "legend",
  }));
}

function versionMarks(decisions, x) {
  const changes = [...decisions.keys()].filter(
    (index) => index && decisions[index].version !== decisions[index - 1].version,
  );
  return changes.slice(-MOST_VERSION_MARKS).map((index) => ({
    type: "line",
    x0: x[index],
    x1: x[index],
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: INK, width: 1 },
    label: {
      text: plain(decisions[index].version ?? "no version"),
      textposition: "end",
      textangle: 0,
      xanchor: "left",
      yanchor: "top",
      font: { size: 11 },
    },
  }));
}

export function drawTraces(area, decisions, definition, shown, explain) {
  const x = timesOf(decisions);
  const actions = [...shown.actions].filter((name) => Object.hasOwn(definition.action, name));
  const panels = [
    ...signalPanels(decisions, definition, shown.signals),
    ...actions.map((name) => actionPanel(decisions, name, definition.action[name])),
    scorePanel(decisions),
  ].filter(Boolean);

  const heights = panels.map((panel) => (panel.height ?? 1) * PANEL_PX);
  const total = heights.reduce((sum, height) => sum + height + GAP_PX, -GAP_PX);
  const layout = {
    height: total + 80,
    hovermode: "x unified",
    showlegend: true,
    uirevision: "kept",
    xaxis: { type: "date", anchor: "free", position: 0, range: x.length > 1 ? [x[0], x.at(-1)] : undefined },
    shapes: [...controlBands(decisions, x), ...versionMarks(decisions, x)],
  };
  let top = total;
  const traces = panels.flatMap((panel, index) => {
    const suffix = index ? index + 1 : "";
    const domain = [(top - heights[index]) / total, top / total];
    top -= heights[index] + GAP_PX;
    layout[`yaxis${suffix}`] = {
      domain,
      fixedrange: true,
      hoverformat: ".4~g",
      ticklabelstandoff: 4,
      title: { text: plain(panel.unit ?? "") },
    };
    layout[`legend${suffix}`] = { orientation: "h", x: 0, y: domain[1], yanchor: "bottom", bgcolor: "transparent" };
    layout.shapes.push(...panel.limits.filter(([at]) => at != null).map((limit) => limitLine(limit, `y${suffix}`)));
    return panel.traces
      .filter(Boolean)
      .map((trace) => ({ ...trace, x, yaxis: `y${suffix}`, legend: `legend${suffix}` }));
  });
  return draw(area, traces, layout, (point) => explain(decisions[point.pointIndex].id));
}
