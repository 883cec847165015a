// Which figures an audit gets, and the pickers that change them with no new audit.

import { heatMap, layers, scatter, slice } from "../figures.js";
import { atRight, card, columns, field, fill, h, quiet, row, select, stack } from "../parts/dom.js";
import { draw, forget, plotArea } from "../parts/plot.js";
import { setView } from "../parts/view.js";
import { number } from "../parts/words.js";
import { bySignal } from "./address.js";

const MOST_POINTS = 4000;

const counting = (count, step = 1, start = 0) => Array.from({ length: count }, (_, index) => start + index * step);

/** A place for figures, which keeps its plots from one drawing to the next. */
class Gallery {
  element = columns();

  draw(figures, onPick) {
    const areas = this.element.children;
    this.element.classList.toggle("pairs", figures.length % 2 === 0);
    while (areas.length < figures.length) this.element.append(plotArea());
    for (const area of [...areas].slice(figures.length)) {
      forget(area);
      area.remove();
    }
    return Promise.all(figures.map(([traces, layout], index) => draw(areas[index], traces, layout, onPick)));
  }
}

const choose = (changes) => setView(changes, { replace: true });

/** The place on a grid's axis that is nearest to a value from the address, else the middle. */
function placeOn({ low, high, count, values }, text) {
  const place = values ? values.indexOf(text) : Math.round(((count - 1) * (parseFloat(text) - low)) / (high - low));
  return Number.isNaN(place) || (values && place < 0) ? count >> 1 : Math.min(Math.max(place, 0), count - 1);
}

function line(audit, action, definition) {
  const [{ signal, count }] = audit.layout.axes;
  const slices = [slice(audit, action, definition, signal, counting(count), `Along ${signal}`)];
  return { title: "Slice", outside: "Shaded outside the training data.", slices };
}

function plane(audit, action, definition, query) {
  const { axes } = audit.layout;
  const [across, up] = axes;
  const wanted = bySignal(query, "slice", definition);
  const [i, j] = axes.map((axis) => placeOn(axis, wanted.get(axis.signal)));
  const valueAt = (signal, place) => audit.grid.state[signal][place[0] * up.count + place[1]];
  const sliceAt = (place) => choose({ slice: axes.map(({ signal }) => `${signal}:${valueAt(signal, place)}`) });
  const at = ({ signal }) => `${signal} ${number(valueAt(signal, [i, j]))}`;
  const slider = ({ signal, count }, index) => {
    const onchange = (event) => sliceAt([i, j].with(index, event.target.valueAsNumber));
    return field(`Slice at ${signal}`, h("input", { type: "range", max: count - 1, value: [i, j][index], onchange }));
  };
  return {
    title: "Heat maps and slices",
    hint: "Click a map to slice through it.",
    outside: "A dashed line bounds the training data.",
    pickers: axes.map(slider),
    maps: layers(audit, action, definition.action[action]).map((layer) =>
      heatMap(audit, layer, definition.state, i * up.count + j),
    ),
    slices: [
      slice(audit, action, definition, across.signal, counting(across.count, up.count, j), `At ${at(up)}`),
      slice(audit, action, definition, up.signal, counting(up.count, 1, i * up.count), `At ${at(across)}`),
    ],
    onPick: ({ pointIndex }) => sliceAt(pointIndex.toReversed()),
  };
}

function points(audit, action, definition, query) {
  const varying = audit.layout.axes.map((axis) => axis.signal);
  const signals = varying.length > 1 ? varying : [...new Set([...varying, ...Object.keys(definition.state)])];
  const sides = Object.entries({ across: "Across", up: "Up" });
  const chosen = sides.map(
    ([side], index) => signals.find((name) => name === query.get(side)) ?? signals[index] ?? signals[0],
  );
  // A golden-ratio stride, since an even one could keep to a few lines of a grid.
  const spread = (index) => Math.floor(((index * 0.6180339887) % 1) * audit.count);
  const rows = audit.count > MOST_POINTS ? counting(MOST_POINTS).map(spread) : counting(audit.count);
  return {
    title: "The states",
    hint: rows.length < audit.count && `${number(rows.length)} of them.`,
    outside: "A cross is outside the training data.",
    pickers: sides.map(([side, label], index) =>
      field(label, select(signals, chosen[index], { onchange: (event) => choose({ [side]: event.target.value }) })),
    ),
    maps: layers(audit, action, definition.action[action]).map((layer) =>
      scatter(audit, layer, definition.state, chosen, rows),
    ),
  };
}

const unlisted = () => ({
  title: "No plots",
  hint: "These states were summarized but not listed. Ask for fewer to see them plotted.",
});

export class Plots {
  #controls = stack();
  #maps = new Gallery();
  #slices = new Gallery();
  card = card(null, this.#controls, this.#maps.element, this.#slices.element);

  show(audit, definition, query) {
    const { kind, axes } = audit.layout;
    const [actions, action] = [Object.keys(definition.action), query.get("action")];
    const figures = !audit.grid ? unlisted : (kind === "grid" && [points, line, plane][axes.length]) || points;
    const { title, hint, outside, pickers, maps = [], slices = [], onPick } = figures(audit, action, definition, query);
    const hints = quiet(hint, " ", audit.summary.outside_training != null && outside);
    const onchange = (event) => choose({ action: event.target.value });
    const actionPicker = audit.grid && actions.length > 1 && field("Action", select(actions, action, { onchange }));
    fill(this.#controls, row(h("div", {}, h("h2", {}, title), hints), atRight(actionPicker, pickers)));
    return Promise.all([this.#maps.draw(maps, onPick), this.#slices.draw(slices)]);
  }
}
