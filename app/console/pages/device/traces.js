// A device's decisions as panels over one time axis, with the limits and the handovers marked.

import { INK, LIMIT_COLOUR, draw, plain } from "../parts/plot.js";
import { COLOURS, localTime } from "../parts/words.js";
import { actionPanel, scorePanel, signalPanels } from "./panels.js";

const GAP_PX = 38; // holds each panel's legend
const MOST_VERSION_MARKS = 12;

/** By the clock that the decisions went by, unless that stepped back. One more time ends the latest decision. */
function timesOf(decisions) {
  const isOrdered = decisions.every((each, index) => !index || each.clock >= decisions[index - 1].clock);
  const times = decisions.map((each) => (isOrdered ? each.clock * 1000 : Date.parse(each.time)));
  const usualStep = (times.at(-1) - times[0]) / (times.length - 1) || 1000;
  return [...times, times.at(-1) + usualStep].map(localTime);
}

function markLimit(layout, [y, text], yref) {
  const line = { color: LIMIT_COLOUR, width: 1, dash: "dash" };
  layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line });
  const place = { xref: "paper", x: 0, xanchor: "left", yref, y, yanchor: "bottom", showarrow: false };
  if (text) layout.annotations.push({ ...place, text: plain(text), font: { size: 11, color: LIMIT_COLOUR } });
}

/** One shape for each source but the policy, however often control changes hands. */
function controlBands(decisions, x) {
  const paths = new Map();
  let start = 0;
  decisions.forEach(({ source }, index) => {
    if (decisions[index + 1]?.source === source) return;
    const [from, to] = [x[start], x[index + 1]].map((moment) => moment.replace(" ", "_"));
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
      xanchor: "right",
      yanchor: "top",
      font: { size: 11 },
    },
  }));
}

export function drawTraces(area, decisions, definition, shown, explain) {
  const x = timesOf(decisions);
  const actions = [...shown.actions].filter((name) => Object.hasOwn(definition.action, name));
  const panels = [
    ...actions.map((name) => actionPanel(decisions, name, definition.action[name])),
    ...signalPanels(decisions, definition, shown.signals),
    scorePanel(decisions),
  ].filter(Boolean);

  const heights = panels.map((panel) => panel.height);
  const total = heights.reduce((sum, height) => sum + height + GAP_PX, -GAP_PX);
  const layout = {
    height: total + 80,
    hovermode: "x unified",
    showlegend: true,
    uirevision: "kept", // a zoom outlasts a refresh
    annotations: [],
    xaxis: {
      type: "date",
      anchor: "free",
      position: 0,
      autorangeoptions: { clipmin: x[0], clipmax: x.at(-1), include: x.at(-1) },
    },
    shapes: [...controlBands(decisions, x), ...versionMarks(decisions, x)],
  };
  if (!panels.length) return draw(area, [], { height: 200 });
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
      ...panel.axis,
    };
    layout[`legend${suffix}`] = { orientation: "h", x: 0, y: domain[1], yanchor: "bottom", bgcolor: "transparent" };
    for (const limit of panel.limits) if (limit[0] != null) markLimit(layout, limit, `y${suffix}`);
    return panel.traces
      .filter(Boolean)
      .map((trace) => ({ ...trace, x, yaxis: `y${suffix}`, legend: `legend${suffix}` }));
  });
  return draw(area, traces, layout, (point) => explain(decisions[point.pointIndex].id));
}
