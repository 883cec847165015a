"""A field is one signal of the logs. Its column in each file is found by name, or else by its values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from bumpless.arrays import Floats
from bumpless.errors import listed
from bumpless.plant import Signal
from bumpless.plant.limits import MAX_VALUES, NO_CONTROL_CHARACTERS, SWITCHES, meaning
from bumpless.tables import Column
from bumpless.tables.table import words_of
from bumpless.tables.wild import plausible_range, sample_of
from bumpless.trainer.logs.decision_log import ACTION, STATE
from bumpless.trainer.logs.read import LogTable

NO_VALUE = re.compile(r"bad.*|n/?a|nan|null|none|[-+]?inf|error|unknown|#.*|[-?]+", re.IGNORECASE)
WILD = 10  # times the width of the bulk, beyond it

# Costs. Two ranges that share nothing are about 1 apart, and equal ranges 0.
MOST_COST = 0.6
STANDS_STILL = 0.6  # a constant says little, so long as the other column's range holds it
SAME_NUMBER, SAME_INITIAL, SAME_PLACE, OTHER_NUMBER = -0.3, -0.3, -0.2, 1.0
TOO_CLOSE = 0.3  # two ways to match that differ by less are ambiguous


@dataclass(eq=False)
class Field:
    name: str
    columns: dict[LogTable, Column] = field(default_factory=dict)
    doubts: dict[LogTable, str] = field(default_factory=dict)  # where the column was found by a guess
    file_name: str = ""  # if it has a file to itself
    is_number: bool = False  # even if it is only ever 0 or 1

    @property
    def unit(self) -> str:
        return next((column.unit for column in self.columns.values() if column.unit), "")

    @property
    def names(self) -> list[str]:
        headers = (each for column in self.columns.values() for each in (column.name, column.label))
        return [self.name, *headers, *filter(None, [self.file_name])]

    def is_like(self, pattern: str) -> bool:
        """Whether these are whole words of its name, or of its file's."""
        return any(re.search(rf"\b({pattern})\b", words_of(name, "a-z")) for name in (self.name, self.file_name))

    @cached_property
    def is_text(self) -> bool:
        """On and Off are text."""
        columns = self.columns.values()
        numbers = sum(np.count_nonzero(~np.isnan(each.numbers)) for each in columns)
        words, switches = (sum(_count_words(each, switches) for each in columns) for switches in (False, True))
        return bool(words > numbers / 9 or switches > 0.9 * numbers)

    @cached_property
    def _labels(self) -> list[str] | None:
        is_flag = all(
            not log.is_decision_log and np.isin(sample_of(each.numbers), (0, 1)).all() and self.range == (0, 1)
            for log, each in self.columns.items()
        )
        if not (self.is_text or is_flag):
            return None
        cells = {meaning(cell): cell for column in self.columns.values() for cell in column.distinct()[0]}
        values = sorted(cell for cell in cells.values() if not NO_VALUE.fullmatch(cell))
        if [value.casefold() for value in values] == ["off", "on"]:
            values.reverse()  # as people list them
        is_fit = all(len(value) <= 128 and re.fullmatch(NO_CONTROL_CHARACTERS, value) for value in values)
        return values if is_fit and len(values) <= MAX_VALUES else None

    @property
    def values(self) -> list[str] | None:
        """Its few different cells, if it is categorical."""
        return None if self.is_number else self._labels

    @cached_property
    def range(self) -> tuple[float, float]:
        return plausible_range(list(self.columns.values()), WILD)

    @cached_property
    def wild(self) -> Floats:
        """The numbers outside its `range`."""
        low, high = (-np.inf, np.inf) if self.values else self.range
        return np.concatenate([c.numbers[(c.numbers < low) | (c.numbers > high)] for c in self.columns.values()])

    def why_useless(self) -> str | None:
        if self.values is not None:
            return None if len(self.values) > 1 else "constant"
        if not any(len(sample_of(column.numbers)) for column in self.columns.values()):
            texts = [each.text_example for each in self.columns.values() if each.text_example]
            return "free text" if not all(map(NO_VALUE.fullmatch, texts)) else "no good value" if texts else "empty"
        return "constant" if self.range[0] == self.range[1] else None

    @property
    def as_logged(self) -> Signal:
        return Signal(values=tuple(self.values)) if self.values else Signal(min=self.range[0], max=self.range[1])


def _count_words(column: Column, switches: bool) -> int:
    """Cells that are On or Off. Or else those of other text, which stands for neither a number nor the lack of one."""
    if column.words is None or column.unreadable:
        return 0
    words = column.words.distinct
    counts = [word.casefold() in SWITCHES if switches else not NO_VALUE.fullmatch(word) for word in words]
    is_word = np.array([*counts, False])[column.words.index]
    return int(np.count_nonzero(is_word & (switches | ~(np.abs(column.numbers) < 2**53))))


def match_columns(logs: Sequence[LogTable], warnings: list[str]) -> list[Field]:
    """The commonest header gives the names. Files with no header come last, when most is known."""
    shared_by = Counter(frozenset(log.signals.names) for log in logs)
    by_turn = sorted(logs, key=lambda each: (not each.signals.has_header, -shared_by[frozenset(each.signals.names)]))
    fields: list[Field] = []
    for log in by_turn:
        names = _names(log, warnings)
        by_name = {} if by_turn[0].signals.has_header and not log.signals.has_header else _by_name(fields)
        for column, name in list(names.items()):
            same = by_name.get(name) or by_name.get(name_key(name))
            if same and log not in same.columns:
                same.columns[log] = column
                del names[column]
        _match_by_values(log, names, [each for each in fields if log not in each.columns], warnings)
        taken = [each.columns.get(log) for each in fields]
        fields += [Field(name, {log: column}) for column, name in names.items() if column not in taken]
    return fields


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    known = {name_key(c.label): each for each in fields for log, c in each.columns.items() if log.signals.has_header}
    return known | {name_key(each.name): each for each in fields} | {each.name: each for each in fields}


def name_key(name: str) -> str:
    return " " + re.sub(r"[\W_]", "", name.casefold())  # the space keeps it apart from every name


def _names(log: LogTable, warnings: list[str]) -> dict[Column, str]:
    """As a plant file would have them."""
    columns, names = log.signals.columns, {}
    labels, whole_names = Counter(each.label for each in columns), Counter(each.name for each in columns)
    for column in columns:
        name = column.label if labels[column.label] == 1 else column.name
        if log.is_decision_log:
            name = column.name.removeprefix(STATE).removeprefix(ACTION)
        if whole_names[column.name] == 1:
            names[column] = re.sub(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+", " ", name).strip()[:128] or "unnamed"
    if repeated := [name for name, count in whole_names.items() if count > 1]:
        warnings.append(f"{log.name}: several columns have one name, and are left out: {listed(repeated)}.")
    return names


def _match_by_values(log: LogTable, names: dict[Column, str], fields: Sequence[Field], warnings: list[str]) -> None:
    columns = [column for column in names if len(sample_of(column.numbers))]
    fields = [each for each in fields if all(len(sample_of(column.numbers)) for column in each.columns.values())]
    if not columns or not fields:
        return
    own = np.array([_ends([column]) for column in columns])
    costs = _apart(own[:, None], np.array([_ends(list(each.columns.values())) for each in fields])[None])
    if log.signals.has_header:
        costs += [[_name_cost(names[column], each.name) for each in fields] for column in columns]
    taken = [{other.signals.columns.index(column) for other, column in each.columns.items()} for each in fields]
    places = np.array([[log.signals.columns.index(column) in each for each in taken] for column in columns])
    with_order = costs + SAME_PLACE * places * (1 if not log.signals.has_header else 0.1)

    chosen = zip(*linear_sum_assignment(np.minimum(with_order, MOST_COST)), strict=True)
    pairs = [(row, at) for row, at in chosen if with_order[row, at] < MOST_COST]
    for row, at in pairs:
        fields[at].columns[log] = columns[row]
        fields[at].doubts[log] = "values and name" if log.signals.has_header else "values"
    alike = [
        f"{columns[row].name} and {columns[other].name} as {fields[at].name} and {fields[there].name}"
        for (row, at), (other, there) in combinations(pairs, 2)
        if costs[row, there] + costs[other, at] < costs[row, at] + costs[other, there] + TOO_CLOSE
    ]
    if alike:
        warnings.append(f"{log.name} is ambiguous. These would also fit the other way round: {listed(alike, most=4)}.")


def _ends(columns: Sequence[Column]) -> Floats:
    return np.asarray(np.quantile(np.concatenate([sample_of(column.numbers) for column in columns]), [0.01, 0.99]))


def _apart(one: Floats, other: Floats) -> Floats:
    """How unlike two ranges are."""
    whole = np.maximum(one, other)[..., 1] - np.minimum(one, other)[..., 0]
    apart = np.abs(one - other).sum(axis=-1) / np.maximum(whole, 1e-300)
    one_is_constant = (one[..., 0] == one[..., 1]) | (other[..., 0] == other[..., 1])
    return np.asarray(np.where(one_is_constant & (apart < 1.01), np.minimum(apart, STANDS_STILL), apart))


def _name_cost(one: str, other: str) -> float:
    numbers = [re.findall(r"\d+", name) for name in (one, other)]
    if all(numbers) and numbers[0] != numbers[1]:
        return OTHER_NUMBER
    return SAME_NUMBER * all(numbers) + SAME_INITIAL * (one[0].casefold() == other[0].casefold())
