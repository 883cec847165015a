"""Writes a file for the operator to finish: YAML with a comment beside each guess."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

PLAIN = re.compile(r"(?!(true|false|null)$)([a-z_/]|\.\./)([\w./ -]*\w)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Line:
    """A value to be written on one line, however deep it is."""

    value: object
    note: str = ""


def guess(value: object, note: str) -> Line:
    return Line(value, f"GUESS: {note}")


def draft_text(heading: Sequence[str], document: Mapping[str, object], ending: Sequence[str] = ()) -> str:
    """`heading` and `ending` are lines of comment. A dict or a list gets a line for each entry, unless in a `Line`."""
    return "\n".join([*map(_comment, heading), *_block(document, ""), *map(_comment, ending)]) + "\n"


def _block(node: Mapping[str, object] | list[object], indent: str) -> Iterator[str]:
    entries = [("-", each) for each in node] if isinstance(node, list) else [(f"{_flow(k)}:", node[k]) for k in node]
    for start, value in entries:
        if isinstance(value, dict | list) and value:
            yield indent + start
            yield from _block(value, indent + "  ")
        else:
            line = value if isinstance(value, Line) else Line(value)
            yield f"{indent}{start} {_flow(line.value)}" + (f"  {_comment(line.note)}" if line.note else "")


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and PLAIN.fullmatch(value):
        return value
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return json.dumps(value).removesuffix(".0")


def _comment(text: str) -> str:
    """A name from the user's file must not start a line of its own."""
    return ("# " + "".join(each if each.isprintable() else " " for each in text)).rstrip()
