// What a device's traces show. A panel is { unit, axis, height, traces, limits }, and a limit is [value, label].

import { GREY, INK, LIMIT_COLOUR, categoryAxis, plain, plotted } from "../parts/plot.js";
import { BAD_READING, ENVELOPE, having, inWords, namesIn } from "../parts/reasons.js";
import { COLOURS } from "../parts/words.js";

const GREEN = "#009e73";
const SIGNAL_COLOURS = [INK, GREEN, "#56b4e9", "#cc79a7", "#8c6d31", GREY];
const [TALL_PX, LOW_PX, STRIP_PX] = [170, 95, 70];

const line = (name, y, style) => ({ name: plain(name), y, mode: "lines", line: { width: 1.6, ...style } });

function marks(name, y, symbol) {
  const marker = { symbol, size: 6, color: LIMIT_COLOUR };
  return y.some((value) => value != null) && { name, y, mode: "markers", marker, hoverinfo: "skip" };
}

/**
 * Signals of one unit share a panel, so that a measurement is seen beside its target. Disturbances have their own,
 * since their range would flatten the error.
 */
export function signalPanels(decisions, definition, names) {
  const kind = ({ values, unit, role }) => (unit && !values ? `${role === "disturbance"} ${unit}` : Symbol());
  const groups = Map.groupBy(names, (name) => kind(definition.state[name]));
  const bad = decisions.map((each) => namesIn(each.reasons, BAD_READING));
  return [...groups.values()].map((group) => {
    const first = definition.state[group[0]];
    const column = (name) => decisions.map((each) => plotted(each.state[name]));
    const traces = group.map((name, index) =>
      line(name, column(name), {
        color: SIGNAL_COLOURS[index % SIGNAL_COLOURS.length],
        shape: first.values ? "hv" : "linear",
      }),
    );
    const refused = decisions.map((each, index) =>
      plotted(each.state[group.find((name) => bad[index].includes(name))]),
    );
    return {
      unit: first.unit,
      axis: categoryAxis(first),
      height: first.values ? STRIP_PX : group.length > 1 || groups.size <= 2 ? TALL_PX : LOW_PX,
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

const steps = (label, y, style) => y.some((value) => value != null) && line(label, y, { shape: "hv", ...style });

/** One action's part of what a caller sent for all: by name, in their order, or the only one. */
function sentFor(name, { action, request }, field) {
  const sent = request[field];
  const isNamed = typeof sent === "object" && !Array.isArray(sent);
  const value = parseFloat(isNamed ? sent?.[name] : [sent].flat()[Object.keys(action).indexOf(name)]);
  return Number.isFinite(value) ? value : null;
}

export function actionPanel(decisions, name, { unit, min, max }) {
  const column = (pick) => decisions.map(pick);
  const [sent, applied] = [column((each) => each.action[name]), column((each) => sentFor(name, each, "applied"))];
  const where = (values, holds) => values.map((value, index) => (holds(decisions[index].reasons) ? value : null));
  const isLimited = (reasons) =>
    having(reasons, ENVELOPE).some((reason) => reason.startsWith("interlock") || reason.endsWith(`:${name}`));
  const text = column((each) =>
    plain([each.source, inWords(each.reasons, undefined, each)].filter(Boolean).join(": ")),
  );
  return {
    unit,
    height: TALL_PX,
    traces: [
      steps(
        "the policy's proposal",
        column((each) => each.proposed?.[name]),
        { color: GREY, width: 1, dash: "dot" },
      ),
      steps(
        "in shadow",
        column((each) => each.shadow?.action?.[name]),
        { color: GREEN, width: 1 },
      ),
      steps(
        "your own controller",
        column((each) => sentFor(name, each, "baseline")),
        { color: COLOURS.fallback, width: 1 },
      ),
      steps("where the actuator is", applied, { color: INK, width: 1, shape: "vh" }), // it is read after its move
      {
        ...line(`${name} sent`, sent, { color: COLOURS.policy, shape: "hv" }),
        text,
        hovertemplate: "%{y:.4~g} · %{text}",
      },
      marks("limited by the envelope", where(sent, isLimited), "circle-open"),
      marks(
        "not following",
        where(applied, (reasons) => reasons.includes(`not_applied:${name}`)),
        "x",
      ),
    ],
    limits: [
      [min, ""],
      [max, "bound"],
    ],
  };
}

/** What was added to the fallback's output. Each decision tells the correction of the one before. */
export function additionPanel(decisions, name, { unit, max_correction: largest }) {
  const corrections = decisions.map((_, index) => decisions[index + 1]?.last_correction?.[name]);
  const traces = [
    steps(`correction of ${name}`, corrections, { color: COLOURS.policy }),
    steps(
      `test signal on ${name}`,
      decisions.map((each) => each.excitation?.[name]),
      { color: GREEN },
    ),
  ];
  const limits = largest
    ? [
        [-largest, ""],
        [largest, "largest correction"],
      ]
    : [];
  return (
    traces.some(Boolean) && { unit, height: LOW_PX, axis: { zeroline: true, zerolinecolor: GREY }, traces, limits }
  );
}

export function scorePanel(decisions) {
  const scores = decisions.map((each) => each.anomaly);
  const panel = {
    traces: [line("anomaly score", scores, { color: GREY })],
    limits: [[1, "unusual above this"]],
    height: STRIP_PX,
  };
  return scores.some((score) => score != null) && panel;
}
