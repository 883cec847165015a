"""What an edit to a plant file amounts to: whether it is whole, and whether its numbers still mean the same."""

import fcntl
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bumpless.plant import PLANT_FILE, Plant
from bumpless.plant.limits import Action, Signal
from bumpless.yamlfile import parse_yaml

END_MARK = b"..."  # YAML's own
SAFEGUARDS = ("interlocks", "action", "state")


def is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Where it cannot tell, `cut_short` must."""
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # ignored, where SIGIO would end the process
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False


def cut_short(old: bytes, new: bytes) -> str | None:
    """The safeguard that the new content has lost off its end, if any. Half of a plant file is often valid."""
    if new.rstrip().endswith(b"\n" + END_MARK):
        return None
    before, after = (dict(_values(parse_yaml(content, PLANT_FILE), ())) for content in (old, new))
    last = next(reversed(after))
    if old.startswith(new) and before.get(last) != after[last]:
        return last[0]  # in the middle of a value
    if next(reversed(before)) in after:
        return None
    lost = Counter(place[0] for place in before) - Counter(place[0] for place in after)
    return next((section for section in SAFEGUARDS if lost[section]), None)


def _values(node: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """In the file's order. An item of a list goes by its name, where it has one."""
    if isinstance(node, list):
        node = {each.get("name", n) if isinstance(each, dict) else n: each for n, each in enumerate(node)}
    if isinstance(node, dict) and node:
        for key, child in node.items():
            yield from _values(child, (*place, str(key)))
    else:
        yield place, node


def rescaled_actions(old: Plant, new: Plant) -> dict[str, str]:
    """Those whose numbers now mean something else, each with its change in words."""
    pairs = ((name, old.action[name], new.action[name]) for name in new.action if name in old.action)
    return {name: _change(was, now) for name, was, now in pairs if _other_unit(was, now) or _other_scale(was, now)}


def rescaled_signals(old: Plant, new: Plant) -> dict[str, str]:
    """A signal's range only tells good readings from bad, so short of tenfold it may change freely."""
    found = {}
    for name in new.state.keys() & old.state.keys():
        was, now = old.state[name], new.state[name]
        bounded = None not in (was.min, was.max, now.min, now.max)
        if _other_unit(was, now) or (bounded and _fold(was.range, now.range) >= 10):
            found[name] = _change(was, now)
    return found


def _other_unit(was: Action | Signal, now: Action | Signal) -> bool:
    return bool(was.unit and now.unit) and was.unit != now.unit


def _other_scale(was: Action, now: Action) -> bool:
    """A limit that is only tightened or relaxed leaves `max_step` alone, while a new scale takes it along."""
    fold = _fold((was.min, was.max), (now.min, now.max))
    if now.min >= was.max or now.max <= was.min or fold >= 20:
        return True
    if not (was.max_step and now.max_step):
        return fold > 4
    share_kept = 0.75 < (now.max_step / (now.max - now.min)) / (was.max_step / (was.max - was.min)) < 1.33
    return (fold >= 2 and share_kept) or (fold > 4 and was.max_step != now.max_step)


def _fold(one: tuple[float, float], other: tuple[float, float]) -> float:
    """How many times wider the wider range is."""
    narrow, wide = sorted(high - low for low, high in (one, other))
    return wide / narrow if narrow else 1.0


def _change(was: Action | Signal, now: Action | Signal) -> str:
    def scale(each: Action | Signal) -> str:
        bounds = "" if each.min is None or each.max is None else f"{each.min:g}..{each.max:g}"
        return f"{bounds} {each.unit}".strip()

    return f"from {scale(was)} to {scale(now)}"
