"""One look for every plot."""

import html
from typing import Any

import plotly.graph_objects as go

# Told apart with any common colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#6b7280")

_AXIS = {"gridcolor": "#e5e7eb", "linecolor": "#9ca3af", "zeroline": False, "automargin": True, "ticks": "outside"}
LOOK = {
    "layout": {
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2937"},
        "title": {"x": 0, "xref": "paper", "font": {"size": 15}},
        "margin": {"l": 60, "r": 20, "t": 45, "b": 50},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
LEGEND = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "font_size": 12}  # below the plot


def plain(text: str) -> str:
    """A user's text for a title or a legend, where plotly would read it as markup or as a hover template."""
    return html.escape(text, quote=False).replace("%{", "&#37;{")


def new_figure(title: str, x_title: str = "", y_title: str = "", **layout: Any) -> go.Figure:
    """The three titles are shown as they are written."""
    titles = {"title": plain(title), "xaxis_title": plain(x_title), "yaxis_title": plain(y_title)}
    return go.Figure(layout={**titles, "template": {}}).update_layout(layout)
