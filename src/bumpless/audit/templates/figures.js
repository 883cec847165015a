// An audit's figures, for the console and the report alike. Each function gives the traces and the layout of one.
// It imports nothing, since the report holds it inline.

export const INK = "#1c2733";
export const GREY = "#7b8794";
const [BLUE, PALE_BLUE] = ["#0072b2", "#b9daee"];
const ACTORS = {
  policy: PALE_BLUE,
  "policy, limited": BLUE,
  fallback: "#f7d794",
  "fallback, limited": "#e69f00",
  idle: "#dde3e9",
  safe: "#d55e00",
};
const BAR = { thickness: 10, outlinewidth: 0 };

/** A user's text for a label, where plotly would read it as markup or as a hover template. */
export const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "&#37;{");
export const titled = (text) => ({ title: { text: plain(text) } });

/** A reading is a number, or the name of one of its signal's `values`. */
export const plotted = (reading) => (typeof reading === "string" ? plain(reading) : reading);
export const categoryAxis = ({ values }) =>
  values ? { type: "category", categoryarray: values.map(plain) } : { type: "linear" };

export const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);
export const named = (version) => (version == null || version === "fallback" ? "the fallback" : version);
const axisOf = (name, signals) => ({ ...titled(withUnit(name, signals[name].unit)), ...categoryAxis(signals[name]) });

/** What can be shown in colour over the states: { title, values, look }. One that `isShared` is every action's. */
export function layers({ grid, against, version }, name, { min, max, unit }) {
  const bounded = { min, max, colorscale: "Viridis", colorbar: BAR };
  const actors = grid.source.map((source, row) => {
    if (grid.reasons[row].includes("idle")) return "idle";
    return grid.envelope[row] && source !== "safe" ? `${source}, limited` : source;
  });
  const present = Object.keys(ACTORS).filter((actor) => actors.includes(actor));
  const steps = present.flatMap((actor, index) =>
    [index, index + 1].map((end) => [end / present.length, ACTORS[actor]]),
  );
  const key = { ...BAR, tickvals: [...present.keys()], ticktext: present.map((actor) => actor.replace(", ", ",<br>")) };
  const less = (one, other) =>
    one.map((value, row) => (value == null || other[row] == null ? null : value - other[row]));
  const signed = (title, values) => {
    // At least a hundredth of the range, or float32's rounding would fill the scale.
    const reach = values.reduce((most, each) => Math.max(most, Math.abs(each)), (max - min) / 100);
    return { title, values, look: { min: -reach, max: reach, colorscale: "RdBu", colorbar: BAR } };
  };
  return [
    version && { title: `Proposed ${withUnit(name, unit)}`, values: grid.proposed[name], look: bounded },
    { title: `Sent ${withUnit(name, unit)}`, values: grid.action[name], look: bounded },
    {
      title: "Who acts",
      isShared: true,
      values: actors.map((actor) => present.indexOf(actor)),
      words: actors,
      look: { min: -0.5, max: present.length - 0.5, colorscale: steps, colorbar: key },
    },
    against &&
      signed(`Sent ${name}, less that of ${named(against)}`, less(grid.action[name], grid.against.action[name])),
    grid.base && signed(`Correction of ${withUnit(name, unit)}`, less(grid.proposed[name], grid.base[name])),
  ].filter(Boolean);
}

const hover = (value) => `%{x:.4~g}, %{y:.4~g}: ${value}<extra></extra>`;

function plane(title, across, up, signals) {
  return {
    ...titled(title),
    height: 330,
    showlegend: false,
    xaxis: axisOf(across, signals),
    yaxis: axisOf(up, signals),
  };
}

/** Of a grid with two axes. A dashed line bounds the training data, and a cross marks the row `picked`, if any. */
export function heatMap({ grid, layout }, { title, values, words, look }, signals, picked) {
  const [across, up] = layout.axes;
  const square = (column) =>
    Array.from({ length: up.count }, (_, j) =>
      Array.from({ length: across.count }, (_, i) => column[i * up.count + j]),
    );
  const where = {
    x: square(grid.state[across.signal])[0].map(plotted),
    y: grid.state[up.signal].slice(0, up.count).map(plotted),
  };
  const { min: zmin, max: zmax, ...colours } = look;
  const map = {
    type: "heatmap",
    ...where,
    z: square(values),
    zmin,
    zmax,
    ...colours,
    text: words && square(words),
    hovertemplate: hover(words ? "%{text}" : "%{z:.4~g}"),
  };
  const edge = (line) => ({
    type: "contour",
    ...where,
    z: square(grid.anomaly),
    line,
    showscale: false,
    hoverinfo: "skip",
    contours: { start: 1, end: 1, size: 1, coloring: "none" },
  });
  const edges = grid.anomaly.some((score) => score > 1)
    ? [
        { color: "white", width: 3 },
        { color: INK, width: 1.2, dash: "dash" },
      ]
    : [];
  const cross = picked != null && {
    x: plotted(grid.state[across.signal][picked]),
    y: plotted(grid.state[up.signal][picked]),
    text: "✚",
    showarrow: false,
    font: { size: 18, color: "white", shadow: "0 0 3px black" },
  };
  return [
    [map, ...edges.map(edge)],
    { ...plane(title, across.signal, up.signal, signals), annotations: cross ? [cross] : [] },
  ];
}

/** Of states that form no plane. Those outside the training data are crosses. */
export function scatter({ grid }, { title, values, words, look }, signals, [across, up], rows) {
  const column = (all) => rows.map((row) => all[row]);
  const { min: cmin, max: cmax, ...colours } = look;
  const symbol = column(grid.anomaly).map((score) => (score > 1 ? "x" : "circle"));
  const points = {
    x: column(grid.state[across]).map(plotted),
    y: column(grid.state[up]).map(plotted),
    mode: "markers",
    text: words && column(words),
    marker: { size: 5, symbol, color: column(values), cmin, cmax, ...colours },
    hovertemplate: hover(words ? "%{text}" : "%{marker.color:.4~g}"),
  };
  return [[points], plane(title, across, up, signals)];
}

/** One action along one signal, through `rows`. Shaded outside the training data. */
export function slice({ grid, against }, name, definition, signal, rows, title) {
  const column = (all) => rows.map((row) => all[row]);
  const x = column(grid.state[signal]).map(plotted);
  const { min, max, unit } = definition.action[name];
  const curve = (label, all, line) => ({
    x,
    y: column(all),
    name: plain(label),
    mode: definition.state[signal].values ? "markers" : "lines", // nothing lies between two values
    line,
    marker: { color: line.color, size: 6 + 2 * line.width },
    yhoverformat: ".4~g",
  });
  const outside = column(grid.anomaly).map((score) => (score > 1 ? 1 : 0));
  const traces = [
    outside.includes(1) && {
      x,
      y: outside,
      yaxis: "y2",
      name: "outside training",
      mode: "lines",
      hoverinfo: "skip",
      fill: "tozeroy",
      fillcolor: `${GREY}26`,
      line: { width: 0, shape: "hvh" },
    },
    curve("sent", grid.action[name], { color: PALE_BLUE, width: 7 }),
    curve("proposed", grid.proposed[name], { color: BLUE, width: 1.6 }),
    grid.base && curve("base", grid.base[name], { color: ACTORS["fallback, limited"], width: 1.6, dash: "dash" }),
    against &&
      curve(`sent by ${named(against)}`, grid.against.action[name], { color: "#009e73", width: 1.6, dash: "dot" }),
  ];
  return [
    traces.filter(Boolean),
    {
      ...titled(title),
      height: 330,
      hovermode: "x unified",
      showlegend: true,
      xaxis: axisOf(signal, definition.state),
      yaxis: { ...titled(withUnit(name, unit)), autorangeoptions: { include: [min, max] } },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false },
      legend: { orientation: "h", y: -0.32 },
    },
  ];
}
