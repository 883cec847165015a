"""A scorecard as one HTML file. It is drawn by `scores.js`, as the console's is."""

from typing import Any

from bumpless.report import render


def write_up(card: dict[str, Any]) -> str:
    """`card` is as the API gives it."""
    title = f"Scorecard of {card['plant']}"
    return render("bumpless.app.scorecard", "scorecard.html", title=title, card=card)
