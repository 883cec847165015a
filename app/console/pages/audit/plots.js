// Which figures an audit gets, and the pickers that change them with no new audit.

import { heatMap, layers, scatter, slice } from "../figures.js";
import { atRight, card, columns, empty, field, h, quiet, row, select, stack } from "../parts/dom.js";
import { draw, forget, plotArea } from "../parts/plot.js";
import { number } from "../parts/words.js";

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

export class Plots {
  #controls = stack();
  #maps = new Gallery();
  #slices = new Gallery();
  #action;
  card = card(null, this.#controls, this.#maps.element, this.#slices.element);

  show(audit, definition) {
    const { kind, axes } = audit.layout;
    if (!Object.hasOwn(definition.action, this.#action)) this.#action = Object.keys(definition.action)[0];
    if (!audit.grid || !audit.count) return this.#showNothing(audit.count);
    if (kind === "grid" && axes.length === 2) return this.#showPlane(audit, definition);
    if (kind === "grid" && axes.length === 1) return this.#showLine(audit, definition);
    return this.#showPoints(audit, definition);
  }

  #head(definition, title, hint, redraw, ...pickers) {
    const actions = Object.keys(definition.action);
    const onchange = (event) => {
      this.#action = event.target.value;
      redraw();
    };
    const action = actions.length > 1 && field("Action", select(actions, this.#action, { onchange }));
    this.#controls.replaceChildren(row(h("div", {}, h("h2", {}, title), quiet(hint)), atRight(action, pickers)));
    return redraw();
  }

  #layers(audit, definition) {
    return layers(audit, this.#action, definition.action[this.#action]);
  }

  #draw(maps, slices, onPick) {
    return Promise.all([this.#maps.draw(maps, onPick), this.#slices.draw(slices)]);
  }

  #showNothing(count) {
    this.#controls.replaceChildren(
      empty(
        count
          ? "These states were summarized but not listed, so there is nothing to plot. Ask for fewer."
          : "There are no states to plot.",
      ),
    );
    return this.#draw([], []);
  }

  #showLine(audit, definition) {
    const [{ signal, count }] = audit.layout.axes;
    const redraw = () =>
      this.#draw([], [slice(audit, this.#action, definition, signal, counting(count), `Along ${signal}`)]);
    return this.#head(definition, "Slice", "Shaded outside the training data.", redraw);
  }

  #showPlane(audit, definition) {
    const [across, up] = audit.layout.axes;
    const redraw = () => {
      const [i, j] = sliders.map((slider) => slider.valueAsNumber);
      const picked = i * up.count + j;
      const at = ({ signal }) => `${signal} ${number(audit.grid.state[signal][picked])}`;
      const maps = this.#layers(audit, definition).map((layer) => heatMap(audit, layer, definition.state, picked));
      const slices = [
        slice(audit, this.#action, definition, across.signal, counting(across.count, up.count, j), `At ${at(up)}`),
        slice(audit, this.#action, definition, up.signal, counting(up.count, 1, i * up.count), `At ${at(across)}`),
      ];
      return this.#draw(maps, slices, ({ pointIndex: [clickedJ, clickedI] }) => {
        [sliders[0].value, sliders[1].value] = [clickedI, clickedJ];
        redraw();
      });
    };
    const sliders = [across, up].map(({ count }) =>
      h("input", { type: "range", max: count - 1, value: count >> 1, onchange: redraw }),
    );
    const pickers = [across, up].map(({ signal }, index) => field(`Slice at ${signal}`, sliders[index]));
    return this.#head(
      definition,
      "Heat maps and slices",
      "Click a map to slice through it. A dashed line bounds the training data.",
      redraw,
      pickers,
    );
  }

  #showPoints(audit, definition) {
    const varying = audit.layout.axes.map((axis) => axis.signal);
    const signals = varying.length > 1 ? varying : [...new Set([...varying, ...Object.keys(definition.state)])];
    // A golden-ratio stride, since an even one could keep to a few lines of a grid.
    const spread = (index) => Math.floor(((index * 0.6180339887) % 1) * audit.count);
    const rows = audit.count > MOST_POINTS ? counting(MOST_POINTS).map(spread) : counting(audit.count);
    const redraw = () => {
      const chosen = pickers.map((picker) => picker.value);
      return this.#draw(
        this.#layers(audit, definition).map((layer) => scatter(audit, layer, definition.state, chosen, rows)),
        [],
      );
    };
    const pickers = [signals[0], signals[1]].map((name) => select(signals, name, { onchange: redraw }));
    const hint = `${rows.length < audit.count ? `${number(rows.length)} of them. ` : ""}A cross is outside the training data.`;
    return this.#head(definition, "The states", hint, redraw, field("Across", pickers[0]), field("Up", pickers[1]));
  }
}
