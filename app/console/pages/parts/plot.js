// One look for every plot. plotly.js is large, so only pages that import this module load it.

import { INK } from "../figures.js";
import { h } from "./dom.js";

export { GREY, INK, categoryAxis, plain, plotted, titled } from "../figures.js";

await new Promise((resolve, reject) => {
  const failed = () => reject(new Error("The plotting library could not be loaded."));
  document.head.append(h("script", { src: "/console/pages/plotly.min.js", onload: resolve, onerror: failed }));
});

export const LIMIT_COLOUR = "#b3261e";

const AXIS = { gridcolor: "#edf0f3", linecolor: "#c3ccd5", zeroline: false, automargin: true, title: { standoff: 10 } };
const TEMPLATE = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    title: { x: 0, xref: "paper", font: { size: 14, weight: 600 } },
    margin: { l: 60, r: 16, t: 36, b: 40 },
    hoverlabel: { bgcolor: "white", bordercolor: "#c3ccd5", font: { color: INK } },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize", doubleClickDelay: 300 };

let pendingPick;

// plotly itself follows only the window, and an area also changes width with its neighbours.
const resizing = new ResizeObserver((entries) => {
  for (const { target: area } of entries) {
    const width = area.clientWidth;
    if (width && area.layout && width !== area.layout.width) Plotly.relayout(area, { width });
  }
});

export const plotArea = () => h("div", { class: "plot" });

/** The area must be on the page already. `onPick` gets the point that was clicked. */
export async function draw(area, traces, layout, onPick) {
  const size = { width: area.clientWidth, height: layout.height };
  await Plotly.react(area, traces, { template: TEMPLATE, ...layout, ...size }, CONFIG);
  resizing.observe(area);
  area.removeAllListeners("plotly_click");
  // A double click zooms out, and neither of its halves counts as a pick. After a redraw, plotly misses the second.
  area.onpointerdown = () => clearTimeout(pendingPick);
  area.on("plotly_click", ({ points, event }) => {
    if (event.detail < 2) pendingPick = setTimeout(() => onPick?.(points[0]), CONFIG.doubleClickDelay);
  });
}

export const forget = (area) => Plotly.purge(area);
