"""HTML reports that stand alone: one file, with its plots, that opens with no network.

A report's template starts with `{% extends "base.html" %}`, fills the block `content`, and draws a plotly figure
with `{{ figure | plot }}`. It may use the classes `good`, `warn` and `bad` on a `badge`, `facts` on a `dl`,
`number` on a table cell, `scroll` around a wide table, `plots` around figures side by side, and `note`.
"""

from bumpless.report.figures import COLOURS, LEGEND, new_figure, plain
from bumpless.report.page import render

__all__ = ["COLOURS", "LEGEND", "new_figure", "plain", "render"]
