// What a device's traces show. A panel is { unit, axis, height, traces, limits }, and a limit is [value, label].

import { GREY, INK, LIMIT_COLOUR, categoryAxis, plain, plotted } from "../parts/plot.js";
import { BAD_READING, ENVELOPE, having, inWords, namesIn } from "../parts/reasons.js";
import { COLOURS } from "../parts/words.js";

const SIGNAL_COLOURS = [INK, "#009e73", "#56b4e9", "#cc79a7", "#8c6d31", GREY];
const [TALL_PX, LOW_PX, SCORE_PX] = [170, 95, 70];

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
export function signalPanels(decisions, definition, chosen) {
  const names = [...chosen].filter((name) => Object.hasOwn(definition.state, name));
  const groups = Map.groupBy(
    names,
    (name) => (!definition.state[name].values && definition.state[name].unit) || Symbol(),
  );
  const bad = decisions.map((each) => namesIn(each.reasons, BAD_READING));
  return [...groups.values()].map((group) => {
    const column = (name) => decisions.map((each) => plotted(each.state[name]));
    const traces = group.map((name, index) =>
      line(name, column(name), { color: SIGNAL_COLOURS[index % SIGNAL_COLOURS.length] }),
    );
    const refused = decisions.map((each, index) =>
      plotted(each.state[group.find((name) => bad[index].includes(name))]),
    );
    return {
      unit: definition.state[group[0]].unit,
      axis: categoryAxis(definition.state[group[0]]),
      height: groups.size > 2 ? LOW_PX : TALL_PX,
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
          [min, `${name} min`],
          [max, `${name} max`],
        ]
      : []),
  ];
}

export function actionPanel(decisions, name, { unit, min, max }) {
  const sent = decisions.map((each) => each.action[name]);
  const isLimited = ({ reasons }) =>
    having(reasons, ENVELOPE).some((reason) => reason.startsWith("interlock") || reason.endsWith(`:${name}`));
  const optional = (label, y, style) => y.some((value) => value != null) && line(label, y, { shape: "hv", ...style });
  const text = decisions.map((each) => plain([each.source, inWords(each.reasons)].filter(Boolean).join(": ")));
  return {
    unit,
    height: TALL_PX,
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

export function scorePanel(decisions) {
  const scores = decisions.map((each) => each.anomaly);
  const panel = {
    traces: [line("anomaly score", scores, { color: GREY })],
    limits: [[1, "unusual above this"]],
    height: SCORE_PX,
  };
  return scores.some((score) => score != null) && panel;
}
