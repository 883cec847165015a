"""Which columns of different files are the same signal: by name, else by their values."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from bumpless.arrays import Floats
from bumpless.errors import listed
from bumpless.tables import Column
from bumpless.trainer.logs.drafting.fields import Field, sample_of
from bumpless.trainer.logs.sheet import ACTION, STATE, Sheet

# Costs. Two ranges that share nothing are about 1 apart, and equal ranges 0.
MOST_COST = 0.6
STANDS_STILL = 0.6  # a constant says little, so long as the other column's range holds it
SAME_NUMBER, SAME_INITIAL, SAME_PLACE, OTHER_NUMBER = -0.3, -0.3, -0.2, 1.0
TOO_CLOSE = 0.3  # two ways to match that differ by less are ambiguous


def match_columns(sheets: Sequence[Sheet], warnings: list[str]) -> list[Field]:
    """The commonest header gives the names. Files with no header come last, when most is known."""
    shared_by = Counter(frozenset(sheet.signals.names) for sheet in sheets)
    by_turn = sorted(sheets, key=lambda each: (not each.signals.has_header, -shared_by[frozenset(each.signals.names)]))
    fields: list[Field] = []
    for sheet in by_turn:
        names = _names(sheet, warnings)
        by_name = {} if by_turn[0].signals.has_header and not sheet.signals.has_header else _by_name(fields)
        for column, name in list(names.items()):
            same = by_name.get(name) or by_name.get(_key(name))
            if same and sheet not in same.columns:
                same.columns[sheet] = column
                del names[column]
        _match_by_values(sheet, names, [each for each in fields if sheet not in each.columns], warnings)
        taken = [each.columns.get(sheet) for each in fields]
        fields += [Field(name, {sheet: column}) for column, name in names.items() if column not in taken]
    return fields


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    known = {
        _key(column.label): each
        for each in fields
        for sheet, column in each.columns.items()
        if sheet.signals.has_header
    }
    return known | {_key(each.name): each for each in fields} | {each.name: each for each in fields}


def _key(name: str) -> str:
    return " " + re.sub(r"[\W_]", "", name.casefold())  # the space keeps it apart from every name


def _names(sheet: Sheet, warnings: list[str]) -> dict[Column, str]:
    """As a plant file would have them."""
    columns, names = sheet.signals.columns, {}
    labels, whole_names = Counter(each.label for each in columns), Counter(each.name for each in columns)
    for column in columns:
        name = column.label if labels[column.label] == 1 else column.name
        if sheet.is_decision_log:
            name = column.name.removeprefix(STATE).removeprefix(ACTION)
        if whole_names[column.name] == 1:
            names[column] = " ".join("".join(c if c.isprintable() else " " for c in name).split())[:128]
    if repeated := [name for name, count in whole_names.items() if count > 1]:
        warnings.append(f"{sheet.name}: several columns have one name, and are left out: {listed(repeated)}.")
    return names


def _match_by_values(sheet: Sheet, names: dict[Column, str], fields: Sequence[Field], warnings: list[str]) -> None:
    columns = [column for column in names if len(sample_of(column))]
    fields = [each for each in fields if all(len(sample_of(column)) for column in each.columns.values())]
    if not columns or not fields:
        return
    own = np.array([_ends([column]) for column in columns])
    costs = _apart(own[:, None], np.array([_ends(list(each.columns.values())) for each in fields])[None])
    if sheet.signals.has_header:
        costs += [[_name_cost(names[column], each.name) for each in fields] for column in columns]
    places = np.array([[_place(sheet, column) in _places(each) for each in fields] for column in columns])
    with_order = costs + SAME_PLACE * places * (1 if not sheet.signals.has_header else 0.1)

    chosen = zip(*linear_sum_assignment(np.minimum(with_order, MOST_COST)), strict=True)
    pairs = [(row, at) for row, at in chosen if with_order[row, at] < MOST_COST]
    for row, at in pairs:
        fields[at].columns[sheet] = columns[row]
        fields[at].doubts[sheet] = "values and name" if sheet.signals.has_header else "values"
    alike = [
        f"{columns[row].name} and {columns[other].name} as {fields[at].name} and {fields[there].name}"
        for (row, at), (other, there) in combinations(pairs, 2)
        if costs[row, there] + costs[other, at] < costs[row, at] + costs[other, there] + TOO_CLOSE
    ]
    if alike:
        warnings.append(
            f"{sheet.name} is ambiguous. These would also fit the other way round: {listed(alike, most=4)}."
        )


def _ends(columns: Sequence[Column]) -> Floats:
    return np.asarray(np.quantile(np.concatenate([sample_of(column) for column in columns]), [0.01, 0.99]))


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


def _place(sheet: Sheet, column: Column) -> int:
    return sheet.signals.columns.index(column)


def _places(field: Field) -> set[int]:
    return {_place(sheet, column) for sheet, column in field.columns.items()}
