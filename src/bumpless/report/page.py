"""Fills a report's template."""

import math
from importlib.metadata import version
from itertools import count
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from bumpless.report.figures import LOOK

PLOT_HEIGHT = 380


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
    environment.filters["number"] = _number
    page = environment.get_template(template)
    return page.render(title=title, plotly_js=Markup(get_plotlyjs()), release=version("bumpless"), **values)


def _plot(figure: go.Figure, element_id: str) -> Markup:
    content = figure.to_dict()  # plotly takes far longer to check a template than to write the plot
    content["layout"] = {"height": PLOT_HEIGHT, **content["layout"], "template": LOOK}
    config = {"displaylogo": False, "responsive": True}
    return Markup(to_html(content, config, full_html=False, include_plotlyjs=False, div_id=element_id, validate=False))


def _number(value: float | None, digits: int = 4) -> str:
    """So many significant digits, but never fewer than the whole part has."""
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
