"""Writes a plant file for the operator to finish: YAML with a comment beside each guess."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bumpless.plant.limits import LARGEST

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
    entries = [("-", each) for each in node] if isinstance(node, list) else [(f"{as_yaml(k)}:", node[k]) for k in node]
    for start, value in entries:
        if isinstance(value, dict | list) and value:
            yield indent + start
            yield from _block(value, indent + "  ")
        else:
            line = value if isinstance(value, Line) else Line(value)
            yield f"{indent}{start} {as_yaml(line.value)}" + (f"  {_comment(line.note)}" if line.note else "")


def as_yaml(value: object) -> str:
    """On one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    if isinstance(value, str) and PLAIN.fullmatch(value):
        return value
    text = json.dumps(value, ensure_ascii=False).removesuffix(".0")
    # JSON would escape an emoji as two surrogates, which YAML does not put together again.
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _comment(text: str) -> str:
    """A name from the user's file must not start a line of its own."""
    return ("# " + "".join(each if each.isprintable() else " " for each in text)).rstrip()


Range = tuple[float, float]


def plant_name(origin: str) -> str:
    """`my.module:Vendor/Pendulum-v1` is `pendulum`: the versions of a plant are its bundles."""
    name = re.sub(r"-v\d+$", "", re.split(r"[:/]", origin)[-1])
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:50] or "plant"


def outline_plant(
    name: str,
    origin: str,
    signals: Sequence[Range],
    actions: Sequence[Range],
    signal_names: Sequence[str] | None = None,
    period_s: float = 1.0,
    notes: Sequence[str] = (),
    has_baseline: bool = False,
) -> str:
    """`origin` says what it was drafted from. `signal_names` serve where they are distinct."""
    if not signal_names or len(set(signal_names)) < len(signals):
        signal_names = [f"state_{index}" for index in range(len(signals))]
    bounds = {f"action_{index}": ends for index, ends in enumerate(actions)}
    safe = {action: 0.0 if low <= 0 <= high else (low + high) / 2 for action, (low, high) in bounds.items()}
    heading = [
        f"Drafted from {origin}. Confirm each GUESS before this controls anything real.",
        "The signals and actions are in the order that the policy has them.",
        "GUESS: a reading outside its range is bad, and there are no rate limits (`max_step`) and no interlocks.",
        *notes,
    ]
    document = {
        "plant": name,
        "period_s": guess(period_s, "the time between two decisions"),
        "state": {signal: Line(_ends(*ends)) for signal, ends in zip(signal_names, signals, strict=True)},
        "action": {each: guess({**_ends(*bounds[each]), "safe": safe[each]}, "the safe value") for each in bounds},
        "fallback": {each: guess({"constant": safe[each]}, "use your own controller") for each in bounds},
    }
    if has_baseline:
        document["fallback"] = dict.fromkeys(bounds, "external")
    return draft_text(heading, document)


def _ends(low: float, high: float) -> dict[str, float]:
    """Spaces spell "no limit" as infinity or as the largest float32."""
    return {key: end for key, end in (("min", low), ("max", high)) if abs(end) <= LARGEST}
