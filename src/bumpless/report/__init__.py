"""HTML reports that stand alone: one file, with its plots, that opens with no network.

A report's template starts with `{% extends "base.html" %}`, fills the block `content`, and draws a plotly figure
with `{{ figure | plot }}`. It may use the classes `good`, `warn` and `bad` on a `badge` or a `verdict`, `facts` on
a `dl`, `number` or `group` on a table cell, `scroll` around a wide table, `plots` around figures side by side, and
`note`. `values.html` has the macros for many named values, and for a message.
"""

import html
import math
from importlib.metadata import version
from itertools import count
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.io import to_html
from plotly.offline import get_plotlyjs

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

PLOT_HEIGHT = 380


def plain(text: str) -> str:
    """A user's text for a title or a legend, where plotly would read it as markup or as a hover template."""
    return html.escape(text, quote=False).replace("%{", "&#37;{")


def new_figure(title: str, x_title: str = "", y_title: str = "", **layout: Any) -> go.Figure:
    """The three titles are shown as they are written."""
    titles = {"title": plain(title), "xaxis_title": plain(x_title), "yaxis_title": plain(y_title)}
    return go.Figure(layout={**titles, "template": {}}).update_layout(layout)


def render(package: str, template: str, *, title: str, **values: Any) -> str:
    """`template` is a file in the `templates` folder of `package`. Write the result as UTF-8."""
    loaders = [jinja2.PackageLoader(package), jinja2.PackageLoader("bumpless.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    plot_numbers = count(1)
    environment.filters["plot"] = lambda figure: _plot(figure, f"plot-{next(plot_numbers)}")
    environment.filters["number"] = number
    page = environment.get_template(template)
    return page.render(title=title, plotly_js=Markup(get_plotlyjs()), release=version("bumpless"), **values)


def _plot(figure: go.Figure, element_id: str) -> Markup:
    content = figure.to_dict()  # plotly takes far longer to check a template than to write the plot
    content["layout"] = {"height": PLOT_HEIGHT, **content["layout"], "template": LOOK}
    config = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
    return Markup(to_html(content, config, full_html=False, include_plotlyjs=False, div_id=element_id, validate=False))


def number(value: float | None, digits: int = 4) -> str:
    """So many significant digits, but never fewer than the whole part has."""
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
