// A device's decisions as panels over one time axis, with the limits and the handovers marked.

import { now } from "../parts/api.js";
import { INK, LIMIT_COLOUR, draw, plain } from "../parts/plot.js";
import { having } from "../parts/reasons.js";
import { COLOURS, localTime } from "../parts/words.js";
import { actionPanel, additionPanel, scorePanel, signalPanels } from "./panels.js";

const GAP_PX = 38; // holds each panel's legend
const LEGEND_LINE_PX = 19;
const MOST_VERSION_MARKS = 12;
const BANDS = {
  fallback: "fallback in control",
  safe: "safe in control",
  manual: "manual in control",
  local: "the panel in control",
  idle: "idle",
  silent: "silent: nobody in control",
};

/** A decision's source, but for a unit that is off or run from its panel. */
export const holderOf = ({ source, reasons }) => ["idle", "local"].find((code) => reasons.includes(code)) ?? source;

/** By the clock that the decisions went by, unless that stepped back. */
function timesOf(decisions) {
  const isOrdered = decisions.every((each, index) => !index || each.clock >= decisions[index - 1].clock);
  return decisions.map((each) => (isOrdered ? each.clock * 1000 : Date.parse(each.time)));
}

/** How far the axis goes on for a device that is silent now: not so far as to crowd out what it did before. */
export function silenceShown(decisions, validS) {
  if (!decisions.length) return 0;
  const times = timesOf(decisions);
  return Math.min(now() - Date.parse(decisions.at(-1).time), 2000 * validS + (times.at(-1) - times[0]) / 2);
}

/**
 * The points of the time axis: { time, index } for each decision and, where its answer expired before the next,
 * one that holds it until then and one with no index, at which every line breaks. A last point ends the axis.
 */
function timeline(decisions, validS, silentMs) {
  const times = timesOf(decisions);
  const validMs = 1000 * validS;
  const lastStep = Math.min(times.at(-1) - times.at(-2) || 1000, validMs);
  const ends = [...times.slice(1), times.at(-1) + Math.max(lastStep, silentMs)];
  const points = times.flatMap((time, index) => {
    const expiry = [{ time: time + validMs, index, isHeld: true }, { time: time + validMs }];
    return [{ time, index }, ...(ends[index] - time > validMs ? expiry : [])];
  });
  return [...points, { time: ends.at(-1) }].map((point) => ({ ...point, x: localTime(point.time) }));
}

/** A trace has a value for each decision, and this gives it one for each point. A value that stands alone gets a dot. */
function spread(trace, points) {
  const isHeldToo = trace.line?.shape === "hv";
  const along = (values) =>
    points.slice(0, -1).map(({ index, isHeld }) => (isHeld && !isHeldToo ? null : (values[index] ?? null)));
  const y = along(trace.y);
  const size = y.map((value, at) => (value != null && y[at - 1] == null && y[at + 1] == null ? 5 : 0));
  const dots = trace.line &&
    size.some(Boolean) && { mode: "lines+markers", marker: { size, opacity: 1, line: { width: 0 } } };
  return { ...trace, ...dots, x: points.map((point) => point.x), y, text: trace.text && along(trace.text) };
}

function markLimit(layout, [y, text], yref) {
  const line = { color: LIMIT_COLOUR, width: 1, dash: "dash" };
  layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line });
  const place = { xref: "paper", x: 0, xanchor: "left", yref, y, yanchor: "bottom", showarrow: false };
  if (text) layout.annotations.push({ ...place, text: plain(text), font: { size: 11, color: LIMIT_COLOUR } });
}

/** One shape for all the stretches that `holds`, however many. */
function band(points, holds, name, fillcolor, [low, high] = [0, 1]) {
  let [path, from] = ["", null];
  points.forEach((point, at) => {
    const [x, isIn] = [point.x.replace(" ", "_"), at < points.length - 1 && holds(point)];
    if (from && !isIn) path += `M${from},${low}L${x},${low}L${x},${high}L${from},${high}Z`;
    from = isIn ? (from ?? x) : null;
  });
  const legend = { name, showlegend: true, legend: "legend" };
  return path && { type: "path", path, yref: "paper", layer: "below", fillcolor, line: { width: 0 }, ...legend };
}

function bands(decisions, points) {
  const holders = decisions.map(holderOf);
  const isAlarmed = ({ index }) => having(decisions[index]?.reasons ?? [], ["alarm"]).length > 0;
  const heldBy = ([holder, name]) =>
    band(points, ({ index }) => (holders[index] ?? "silent") === holder, name, `${COLOURS[holder]}38`);
  return [...Object.entries(BANDS).map(heldBy), band(points, isAlarmed, "alarm", LIMIT_COLOUR, [1, 1.006])].filter(
    Boolean,
  );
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

/**
 * `validS` is how long an answer lasts, `silentMs` how much of a present silence is shown, and `zoom` two times or none.
 * `onPick` gets a decision's id, and `onZoom` two times, or null for the whole.
 */
export async function drawTraces(area, decisions, definition, options, { onPick, onZoom }) {
  const { signals, actions, validS, silentMs, zoom } = options;
  const points = timeline(decisions, validS, silentMs);
  const panels = [
    ...actions.flatMap((name) =>
      [actionPanel, additionPanel].map((panel) => panel(decisions, name, definition.action[name])),
    ),
    ...signalPanels(decisions, definition, signals),
    scorePanel(decisions),
  ].filter(Boolean);
  const shapes = bands(decisions, points);

  // A legend takes more lines on a narrow screen. The first also names the bands.
  const gaps = panels.map(({ traces }, index) => {
    const entries = [...traces.filter(Boolean), ...(index ? [] : shapes)].map(({ name }) => 50 + 6.5 * name.length);
    const [room, widest] = [area.clientWidth - 80, Math.max(...entries)];
    const isOneLine = entries.reduce((sum, width) => sum + width) < room;
    return (
      GAP_PX + LEGEND_LINE_PX * (isOneLine ? 0 : Math.ceil(entries.length / Math.max(Math.floor(room / widest), 1)) - 1)
    );
  });
  const total = panels.reduce((sum, { height }, index) => sum + height + gaps[index], -gaps[0]);
  const layout = {
    height: total + gaps[0] + 44,
    margin: { t: gaps[0], b: 44 },
    hovermode: "x unified",
    showlegend: true,
    uirevision: "kept", // a line that was switched off outlasts a refresh
    annotations: [],
    xaxis: {
      type: "date",
      anchor: "free",
      position: 0,
      uirevision: String(zoom),
      range: zoom.length === 2 ? zoom.map(localTime) : [points[0].x, points.at(-1).x],
    },
    shapes: [...shapes, ...versionMarks(decisions, timesOf(decisions).map(localTime))],
  };
  let top = total;
  const traces = panels.flatMap((panel, index) => {
    const suffix = index ? index + 1 : "";
    const domain = [(top - panel.height) / total, top / total];
    top -= panel.height + gaps[index + 1];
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
      .map((trace) => ({ ...spread(trace, points), yaxis: `y${suffix}`, legend: `legend${suffix}` }));
  });
  await draw(area, traces, layout, ({ pointIndex }) => onPick(decisions[points[pointIndex].index].id));
  area.removeAllListeners("plotly_relayout");
  area.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((name) => name.startsWith("xaxis"))) return;
    const { autorange, range } = area.layout.xaxis;
    onZoom(autorange ? null : range.map((end) => new Date(end.length > 10 ? end : `${end} 00:00`).toISOString()));
  });
}
