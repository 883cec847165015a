"""Puts any amount of news into one short message of plain text."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from bumpless.errors import listed

ITEMS_NAMED, LONGEST_ITEM = 8, 400
FULL_WIDTH = 0xFEE0  # from an ASCII sign to its wide twin, which reads the same and means nothing to any program

# What some chat or mail program takes for markup, a mention, an emoji or a link.
_ACTIVE = re.compile(r"[<>@&*~#|\\\[\]{}$^!]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.", re.IGNORECASE)


class Topic(NamedTuple):
    plant: str | None  # None for the service itself
    what: str


class Notice(NamedTuple):
    key: Hashable  # the same for as long as it is the same news
    topic: Topic
    item: str
    since: float  # by the wall clock


def inert(text: str) -> str:
    """Callers name devices and people give reasons. Wherever a message is shown, their words stay words on one line."""
    shortened = text if len(text) <= LONGEST_ITEM else text[:LONGEST_ITEM] + "..."
    printable = "".join(sign if sign.isprintable() else " " for sign in shortened.replace("`", "'"))
    return _ACTIVE.sub(lambda found: chr(ord(found[0]) + FULL_WIDTH), printable)


def lines(notices: Iterable[Notice]) -> list[str]:
    """One for each topic."""
    items = defaultdict(list)
    for notice in notices:
        items[notice.topic].append(notice.item)
    return [
        f"{inert(plant or 'The service')}: {inert(what)}: {listed(_named(own), ITEMS_NAMED)}"
        for (plant, what), own in items.items()
    ]


def title(notices: Iterable[Notice]) -> str:
    """It becomes a mail's header, so it holds only plants' names, which are plain."""
    return f"Bumpless: {listed(dict.fromkeys(inert(each.topic.plant or 'the service') for each in notices), 3)}"


def _named(items: list[str]) -> list[str]:
    return [*map(inert, items[:ITEMS_NAMED]), *items[ITEMS_NAMED:]]  # the rest are only counted
